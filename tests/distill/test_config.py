"""The config's defaults repeat those of the objects, which the schema cannot import."""

import inspect
import operator

import pytest

from arpo.composer import DISTILL
from arpo.distill import Adversary, AutoAttack, ConvTower, Schedule, align, image_task
from arpo.optim import PRECISIONS
from arpo.runs import Checkpoint


def default_of(function, parameter):
    return inspect.signature(function).parameters[parameter].default


# Two keys differ from their objects: the command trains on batches of 32 where `Schedule` has 64,
# and scores with 20 steps of either attack.
@pytest.mark.parametrize(
    ("key", "function", "parameter"),
    [
        ("seed", Schedule, "seed"),
        ("model.width", ConvTower, "width"),
        ("data.template", image_task, "template"),
        ("data.absent", image_task, "absent"),
        ("train.align_steps", align, "steps"),
        ("train.weight_decay", Schedule, "weight_decay"),
        ("train.warmup", Schedule, "warmup"),
        ("train.augment", Schedule, "augment"),
        ("train.mixed_precision", Schedule, "mixed_precision"),
        ("train.save_every", Checkpoint, "seconds"),
        ("adversary.radius", Adversary, "radius"),
        ("adversary.steps", Adversary, "steps"),
        ("evaluation.targets", AutoAttack, "targets"),
        ("evaluation.queries", AutoAttack, "queries"),
    ],
)
def test_a_key_has_the_default_of_its_object(key, function, parameter):
    assert operator.attrgetter(key)(DISTILL.root()) == default_of(function, parameter)


def test_the_config_allows_only_known_precisions():
    assert set(DISTILL.keys["train.mixed_precision"].metadata["within"]) <= set(PRECISIONS)
