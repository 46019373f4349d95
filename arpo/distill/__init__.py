"""MOO-AD: distils a robust image-text model on adversaries spread over its decision boundaries."""

from arpo.distill._adversaries import PGD, Adversary, MultiObjective, adversaries
from arpo.distill._adversaries import Mixture as Mixture
from arpo.distill._adversaries import ParetoSet as ParetoSet
from arpo.distill._adversaries import TargetedPGD as TargetedPGD
from arpo.distill._alignment import align
from arpo.distill._auto_attack import AutoAttack
from arpo.distill._backbone import BackboneTower
from arpo.distill._captioning import Captioning
from arpo.distill._datasets import ImageTasks as ImageTasks
from arpo.distill._datasets import read_image_tasks as read_image_tasks
from arpo.distill._evaluation import evaluate
from arpo.distill._image_reader import read_images
from arpo.distill._images import ImageSet
from arpo.distill._learning_rates import LearningRates as LearningRates
from arpo.distill._model import ImageTextModel
from arpo.distill._objectives import FARE as FARE
from arpo.distill._objectives import Distillation, Lesson, Objective, TeCoA, objectives
from arpo.distill._open_captioner import open_captioner
from arpo.distill._pretrained import open_pretrained
from arpo.distill._run import DistillRun as DistillRun
from arpo.distill._schedule import Schedule
from arpo.distill._student import Student as Student
from arpo.distill._student import StudentSpec as StudentSpec
from arpo.distill._student import find_student as find_student
from arpo.distill._student import load_student as load_student
from arpo.distill._survey import AttackBudget as AttackBudget
from arpo.distill._tasks import image_task
from arpo.distill._teacher import find_teacher as find_teacher
from arpo.distill._towers import ConvTower as ConvTower
from arpo.distill._trainer import Distiller

__all__ = [
    "PGD",
    "Adversary",
    "AutoAttack",
    "BackboneTower",
    "Captioning",
    "Distillation",
    "Distiller",
    "ImageSet",
    "ImageTextModel",
    "Lesson",
    "MultiObjective",
    "Objective",
    "Schedule",
    "TeCoA",
    "adversaries",
    "align",
    "evaluate",
    "image_task",
    "objectives",
    "open_captioner",
    "open_pretrained",
    "read_images",
]
