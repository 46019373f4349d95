import random

import pytest
import torch
import transformers
from PIL import Image
from pycocoevalcap.cider.cider import Cider

from arpo import compose_distillation, load_student
from arpo.distill import (
    FARE,
    PGD,
    Captioning,
    Distiller,
    Schedule,
    TeCoA,
    adversaries,
    evaluate,
    open_captioner,
    read_images,
)
from arpo.distill._cider import cider, words
from arpo.errors import ArpoError
from tests.cli.test_commands import arpo
from tests.distill.toys import SIZE

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
families = pytest.mark.parametrize("family", ["chat", "blip", "encoder-decoder"])


def opened(folder, pictures, **options):
    source = open_captioner(folder, **options)
    images = read_images(pictures / "captions.csv", size=source.image_size)
    return source.load(), Captioning(images.subset(range(0, 48, 6)), source)


def test_cider_is_the_reference_implementation_s():
    rng = random.Random(0)

    def sentence(least):
        return " ".join(rng.choices("abcdefghijkl", k=rng.randint(least, 14)))

    references = [[sentence(1) for _ in range(rng.randint(1, 5))] for _ in range(30)]
    captions = ["", references[1][0], *(sentence(1) for _ in range(28))]
    expected, _ = Cider().compute_score(
        dict(enumerate(references)), {row: [text] for row, text in enumerate(captions)}
    )
    assert expected > 0.1
    assert cider(captions, references) == pytest.approx(expected, rel=1e-9)


def test_words_are_split_as_in_the_penn_treebank():
    expected = "a dog 's t-shirt is n't 2.5 m"
    assert words("A dog's T-shirt, isn't 2.5 m.") == expected.split()


@families
def test_the_scored_tokens_are_those_that_the_model_generates(captioners, pictures, family):
    model, task = opened(captioners[family], pictures)
    images = task.images.load([0, 7])
    written = model.network.generate(
        **model._inputs(images),
        max_new_tokens=3,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = torch.stack(written.logits, 1)
    torch.testing.assert_close(model(images, logits.argmax(2)), logits, atol=1e-4, rtol=1e-4)


def test_the_pixels_are_the_processor_s(captioners):
    model = open_captioner(captioners["chat"]).load()
    pixels = torch.randint(256, (2 * SIZE, 2 * SIZE, 3), dtype=torch.uint8)
    theirs = model.source.image_processor([Image.fromarray(pixels.numpy())], return_tensors="pt")
    ours = model._inputs(pixels.permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(ours["pixel_values"], theirs["pixel_values"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["pgd", "moo", "moo_set"])
def test_an_attack_makes_the_caption_less_likely(captioners, pictures, name):
    model, task = opened(captioners["chat"], pictures)
    images = task.images.load(range(8))
    captions, tokens = task.question(range(8))
    scorer = task.classifier(model, captions)
    attacked = adversaries.create(name, radius=0.1, steps=4)(images, tokens, student=scorer)
    noisy = images + 0.1 * torch.randn_like(images).sign()
    losses = [task.loss(scorer(batch), tokens).mean() for batch in (attacked, images, noisy)]
    assert losses[0] > max(losses[1:])


@families
def test_training_raises_the_captions_likelihood_by_the_tower_alone(captioners, pictures, family):
    model, task = opened(captioners[family], pictures)
    images = task.images.load(range(8))
    captions, tokens = task.question(range(8))
    scorer = task.classifier(model, captions)
    published = model.source.load()
    before = task.loss(scorer(images), tokens).mean()
    Distiller(model, task, TeCoA(adversary=PGD(steps=1)), Schedule(steps=15, lr=0.02)).train()
    assert task.loss(scorer(images), tokens).mean() < before - 0.2
    tower = set(model.tower.parameters())
    for now, then in zip(model.parameters(), published.parameters(), strict=True):
        assert now in tower or torch.equal(now, then)
    Distiller(model, task, FARE(), Schedule(steps=1), teacher=published).check()


def test_scores_are_the_cider_of_the_clean_and_of_the_attacked_captions(captioners, pictures):
    model, task = opened(captioners["chat"], pictures, image_size=SIZE)
    assert model.caption(task.images.load([0]), max_tokens=2)[0].count(" ") <= 1
    model.caption = lambda images: ["red" if image.any() else "" for image in images]
    scores = evaluate(model, task, lambda images, *_, **__: 0 * images)
    assert scores == {"cider": cider(["red"] * 8, task.images.texts), "robust_cider": 0}
    assert scores["cider"] > 0


def test_the_command_distils_a_captioner_and_exports_it(captioners, pictures, tmp_path):
    result = arpo(
        *("distill", "--source", pictures / "captions.csv", "--model", captioners["chat"]),
        *("--out", tmp_path / "run", "--export", tmp_path / "student", "train.lr=0.01"),
        *("train.steps=2", "train.batch_size=8", "adversary.steps=1", "evaluation.steps=1"),
    )
    assert result.exit_code == 0, result.output
    assert "CIDEr" in result.stdout
    exported = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "student")
    tuned = load_student(tmp_path / "run").network.state_dict()
    torch.testing.assert_close(exported.state_dict(), tuned, rtol=0, atol=0)
    published = open_captioner(captioners["chat"]).load().network.state_dict()
    assert not all(torch.equal(tuned[key], value) for key, value in published.items())
    processor = transformers.AutoProcessor.from_pretrained(tmp_path / "student")
    assert not processor.image_processor.do_image_splitting


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.tuning=prompt", "tuned in full"),
        ("model.image_size=12", "multiple of 8"),
        ("evaluation.attack=autoattack", "needs classes"),
    ],
)
def test_what_a_captioner_cannot_do_is_named(config, captioners, pictures, override, message):
    config |= {"model.name": captioners["chat"], "data.source": pictures / "captions.csv"}
    with pytest.raises(ArpoError, match=message):
        compose_distillation(config, [override])
