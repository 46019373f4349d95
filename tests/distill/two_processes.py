"""The part of `tests.training.two_processes` that distils."""

import torch

from arpo import compose_distillation
from arpo.distill import Adversary, Distillation
from tests.distill.toys import SIZE, linear


class Brighter(Adversary):
    """Draws nothing at random, so the way that a batch is shared cannot matter."""

    def _attack(self, images, labels, student, teacher):
        return (images + self.radius).clamp(0, 1)


def distilled(clip, pictures, out):
    """Returns the run of a distillation whose student has no batch statistics."""
    torch.manual_seed(0)
    config = {
        "out": out,
        "model": {"name": clip, "tower": linear()},
        "teacher.steps": 0,
        "objective.name": Distillation(adversary=Brighter()),
        "data": {"source": pictures, "size": SIZE, "validation": 0.3},
        "train": {"steps": 6, "batch_size": 8, "lr": 0.01},
        "evaluation.steps": 1,
    }
    return compose_distillation(config).fit()


def distilled_from_a_new_teacher(clip, pictures, out):
    config = {"out": out, "method": "moo_ad", "model.name": clip, "data.source": pictures}
    return compose_distillation(config, ["train.steps=2", "train.batch_size=8"]).fit()
