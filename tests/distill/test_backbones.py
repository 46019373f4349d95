import copy
import json

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from arpo import compose_distillation, load_student
from arpo.distill import (
    PGD,
    BackboneTower,
    align,
    evaluate,
    image_task,
    open_pretrained,
    read_images,
)
from arpo.errors import ConfigError, InputError
from tests.distill.toys import SIZE, WIDTH, toy_model

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


@pytest.mark.parametrize("name", ["resnet", "dinov2"])
def test_alignment_learns_the_classes_by_the_projection_alone(backbones, pictures, name):
    train, test = map(image_task, read_images(pictures / "classes", size=SIZE).split(0.25))
    model = toy_model(BackboneTower(backbones[name], WIDTH))
    before = copy.deepcopy(dict(model.tower.backbone.named_parameters()))
    assert evaluate(model, test, PGD(steps=1))["accuracy"] <= 0.5
    align(model, train, steps=100)
    assert evaluate(model, test, PGD(steps=1))["accuracy"] > 0.8
    torch.testing.assert_close(
        dict(model.tower.backbone.named_parameters()), before, rtol=0, atol=0
    )


def test_a_run_aligns_a_named_tower_and_opens_again(config, backbones):
    config |= {"model.tower": backbones["resnet"], "train.lr": 0, "train.steps": 1}
    config |= {"train.align_steps": 5, "evaluation.attack": "autoattack", "evaluation.queries": 2}
    config |= {"data.validation": 0, "data.target": config["data.source"], "evaluation.rows": 4}
    run = compose_distillation(config).fit()
    assert "2 queries of Square" in (run.path / "report.html").read_text()
    task = image_task(read_images(config["data.source"], size=SIZE))
    source = open_pretrained(config["model.name"])
    expected = source.load(tower=BackboneTower(backbones["resnet"], source.dimension))
    align(expected, task, steps=5)
    projection = load_student(run).tower.projection
    torch.testing.assert_close(projection.state_dict(), expected.tower.projection.state_dict())


@pytest.mark.parametrize(("name", "rate"), [("resnet", 1e-3), ("dinov2", 1e-5)])
def test_a_tower_takes_the_rate_of_its_kind(config, backbones, name, rate):
    """Adam's first step moves a weight by the rate."""
    config |= {"model.tower": backbones[name], "train.lr": None, "train.steps": 1}
    run = compose_distillation(config | {"train.align_steps": 5, "train.weight_decay": 0}).fit()
    tuned = load_student(run).tower.backbone
    start = BackboneTower(backbones[name], WIDTH).backbone
    pairs = zip(tuned.parameters(), start.parameters(), strict=True)
    assert max((a - b).abs().max().item() for a, b in pairs) == pytest.approx(rate, rel=0.05)


def test_a_timm_resnet_computes_what_its_weights_say(tmp_path):
    weights = {}
    images = torch.rand(2, 3, 32, 32)

    def layer(x, convolution, norm, width, kernel, stride):
        filters = 0.3 * torch.randn(width, x.shape[1], kernel, kernel)
        weights[f"{convolution}.weight"] = filters
        keys = ("running_mean", "running_var", "weight", "bias")
        values = {f"{norm}.{key}": 0.5 + torch.rand(width) for key in keys}
        weights.update(values | {f"{norm}.num_batches_tracked": torch.tensor(0)})
        x = functional.conv2d(x, filters, stride=stride, padding=kernel // 2)
        return functional.batch_norm(x, *values.values())

    x = functional.max_pool2d(layer((images - 0.4) / 0.2, "conv1", "bn1", 4, 7, 2).relu(), 3, 2, 1)
    for stage in range(1, 5):
        block = f"layer{stage}.0"
        width = 3 + stage
        stride = min(stage, 2)
        inner = layer(x, f"{block}.conv1", f"{block}.bn1", width, 3, stride).relu()
        if stage > 1:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", width, 1, stride)
        x = (x + layer(inner, f"{block}.conv2", f"{block}.bn2", width, 3, 1)).relu()
    save_file(weights | {"fc.bias": torch.zeros(2)}, tmp_path / "model.safetensors")
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.4] * 3, "std": [0.2] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    features = BackboneTower(str(tmp_path), WIDTH).features(images)
    torch.testing.assert_close(features, x.mean((2, 3)), rtol=1e-3, atol=1e-3)

    (tmp_path / "config.json").write_text(json.dumps(config | {"architecture": "vgg16"}))
    with pytest.raises(ConfigError, match="only the plain ResNets"):
        BackboneTower(str(tmp_path), WIDTH)


def test_what_is_no_image_model_is_refused(tiny, pictures):
    with pytest.raises(ConfigError, match="not one of images alone"):
        BackboneTower(tiny["clip"], WIDTH)
    with pytest.raises(InputError, match="needs a BackboneTower"):
        align(toy_model(), image_task(read_images(pictures / "classes", size=SIZE)))
