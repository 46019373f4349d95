"""MOO-AD: distils a robust image-text model on adversaries spread over its decision boundaries."""

from arpo.data._image_reader import read_images
from arpo.data._images import ImageSet
from arpo.distill._adversaries import (
    PGD,
    Adversary,
    Mixture,
    MultiObjective,
    TargetedPGD,
    adversaries,
)
from arpo.distill._evaluation import evaluate
from arpo.distill._model import ImageTextModel
from arpo.distill._objectives import FARE, Distillation, Lesson, Objective, TeCoA, objectives
from arpo.distill._pretrained import open_pretrained
from arpo.distill._tasks import image_task
from arpo.distill._towers import ConvTower
from arpo.distill._trainer import Distiller, Schedule

__all__ = [
    "FARE",
    "PGD",
    "Adversary",
    "ConvTower",
    "Distillation",
    "Distiller",
    "ImageSet",
    "ImageTextModel",
    "Lesson",
    "Mixture",
    "MultiObjective",
    "Objective",
    "Schedule",
    "TargetedPGD",
    "TeCoA",
    "adversaries",
    "evaluate",
    "image_task",
    "objectives",
    "open_pretrained",
    "read_images",
]
