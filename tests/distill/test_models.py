import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from arpo.distill import ConvTower, ImageTextModel, open_pretrained, read_images
from arpo.errors import ConfigError, ExportError, InputError
from tests.distill.toys import COLOURS, SIZE, hashed, linear, noise, toy_model

families = pytest.mark.parametrize("family", ["clip", "siglip"])
NAMES = [*COLOURS, "no red"]


def logits_by_transformers(folder, image):
    network = transformers.AutoModel.from_pretrained(folder)
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        [f"This is a photo of {name}." for name in NAMES],
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    return network(**pixels, **tokens).logits_per_image


@families
def test_logits_match_transformers_before_and_after_tuning(tiny, family, tmp_path):
    (tmp_path / "wide").mkdir()
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(13, 22, 3), dtype="uint8"))
    image.save(tmp_path / "wide" / "1.png")
    source = open_pretrained(tiny[family])
    pixels = read_images(tmp_path, size=source.image_size, crop=source.crops).load([0])
    model = source.load()
    before = model.classifier(NAMES)(pixels)
    torch.testing.assert_close(
        before, logits_by_transformers(tiny[family], image), atol=1e-4, rtol=0
    )
    assert model.embed_texts(NAMES).shape == (5, source.dimension)

    before[0, 0].backward()
    torch.optim.Adam(model.parameters(), lr=0.01).step()
    model.save_pretrained(tmp_path / "tuned")
    after = logits_by_transformers(tmp_path / "tuned", image)
    torch.testing.assert_close(model.classifier(NAMES)(pixels), after, atol=1e-4, rtol=0)
    assert (after - before).abs().max() > 0.1
    with pytest.raises(ExportError, match="not empty"):
        model.save_pretrained(tmp_path / "tuned")


@families
def test_visual_prompts_are_all_that_is_tuned(tiny, family, tmp_path):
    model = open_pretrained(tiny[family]).load(prompts=3)
    model.classifier(NAMES)(torch.rand(2, 3, 2 * SIZE, SIZE))[:, 0].sum().backward()
    moved = [name for name, w in model.tower.named_parameters() if w.grad is not None]
    assert moved == list(model.tuned_state()) == ["prompts"]
    assert model.tower.prompts.grad.abs().sum(1).gt(0).tolist() == [True] * 3
    with pytest.raises(ExportError, match="visual prompts"):
        model.save_pretrained(tmp_path)


def test_each_text_is_embedded_once():
    asked = []

    def encode(texts):
        asked.extend(texts)
        return hashed(texts)

    model = ImageTextModel(linear(), encode)
    model.classifier(["a", "b"], template="{x} {}")
    model.classifier(["b", "c", "c"], template="{x} {}")
    assert asked == ["{x} a", "{x} b", "{x} c"]


def test_a_label_s_logit_is_the_lead_of_present_over_absent():
    model = toy_model()
    images = noise(3)
    pair = model.classifier(["a cat", "no cat"], template="{}")(images)
    alone = model.classifier(["cat"], template="a {}", absent="no {}")(images)
    torch.testing.assert_close(alone[:, 0], pair[:, 0] - pair[:, 1])


@pytest.mark.parametrize("size", [4, 32, 50])
def test_the_conv_tower_takes_any_size(size):
    assert ConvTower(7, width=4)(torch.rand(2, 3, size, size)).shape == (2, 7)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"shape \(2, 12\).*got \(2, 5\)"):
        toy_model(linear(5)).classifier(["a"])(noise(2))
    with pytest.raises(InputError, match="where the name goes"):
        toy_model().classifier(["a"], template="a photo")
    with pytest.raises(InputError, match="another tower's"):
        toy_model().load_tuned_state(toy_model(linear(5)).tuned_state())
    with pytest.raises(ConfigError, match="did not load"):
        open_pretrained(str(tmp_path))
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="a bert model, not a CLIP"):
        open_pretrained(str(tmp_path))
