"""Every config key of `arpo distill`, and its methods.

Where a key is passed to an argument, its default is that argument's.
"""

# ruff: noqa: RUF009 (key() returns a dataclasses.field)

import contextlib
import os
from dataclasses import dataclass, field
from typing import Any

from arpo.composer._config import Schema, Settings
from arpo.composer._defaults import DefaultsOf
from arpo.composer._schema import key
from arpo.runs import CONFIG, DISTILL_VALUES_BEFORE, MANIFEST, RunFolder, earlier_distill_defaults

_ANY = float("inf")
_ADVERSARY = DefaultsOf("arpo.distill:Adversary")
_ALIGN = DefaultsOf("arpo.distill:align")
_AUTO_ATTACK = DefaultsOf("arpo.distill:AutoAttack")
_CHECKPOINT = DefaultsOf("arpo.runs:Checkpoint")
_CONV_TOWER = DefaultsOf("arpo.distill:ConvTower")
_SCHEDULE = DefaultsOf("arpo.distill:Schedule")
_TASK = DefaultsOf("arpo.distill:image_task")


@dataclass
class StudentConfig:
    name: str = key("google/siglip-base-patch16-224", "A CLIP, SigLIP or image-to-text model")
    revision: str | None = key(None, "The model's branch, tag or commit")
    tower: str = key(
        "pretrained",
        "The image tower: the model's `pretrained` one, a small new `conv`, or an image model",
        built=True,
    )
    width: int = key(
        _CONV_TOWER.width, "The channels in the first layer of a `conv` tower", (1, _ANY)
    )
    tuning: str = key(
        "full", "What is trained: the `full` tower, or only `prompt` tokens", ("full", "prompt")
    )
    prefix_length: int = key(100, "The number of visual prompt tokens", (1, _ANY))
    image_size: int = key(
        0, "The side in pixels that the model's tower runs at. 0 is as published", (0, _ANY)
    )
    prompt: str | None = key(None, "What an image-to-text model is asked")


@dataclass
class TeacherConfig:
    name: str | None = key(None, "A model or a finished run. By default `model.name`")
    steps: int | None = key(
        None,
        "The steps of TeCoA that first make the default teacher robust. By default `train.steps`",
        (0, _ANY),
    )
    revision: str | None = key(None, "The teacher's branch, tag or commit")
    tower: str | None = key(
        None, "A module that replaces the teacher's image tower. Only from Python", built=True
    )


@dataclass
class ImagesConfig:
    source: str | None = key(None, "A folder of class folders, or a table of images, to train on")
    target: list[str] = key([], "Folders or tables that are only scored")
    hold_out: list[str] = key([], "Classes of the source that are scored but never trained on")
    image: str | None = key(None, "A table's column of paths")
    label: str | None = key(None, "A table's column of classes or labels")
    caption: str | None = key(None, "A table's column of captions")
    size: int = key(
        0, "The side in pixels that images are read at. 0 is the student's size", (0, _ANY)
    )
    template: str = key(_TASK.template, "The prompt for a class or label")
    absent: str = key(_TASK.absent, "The prompt for a label's absence")
    validation: float = key(0.1, "The share of the source that is held out and scored", (0, 0.9))


@dataclass
class StepsConfig:
    steps: int = key(300, "The number of optimiser steps", (1, _ANY))
    batch_size: int = key(32, "The number of images in each step", (1, _ANY))
    lr: float | None = key(
        None, "The peak learning rate. By default 0.01 for `conv`, 1e-3 for a ResNet, or else 1e-5"
    )
    prompt_lr: float | None = key(
        None, "The peak rate of visual prompts. By default `train.lr` if it is set, or else 0.003"
    )
    align_steps: int = key(
        _ALIGN.steps,
        "The steps that fit an image model's new projection before training",
        (0, _ANY),
    )
    weight_decay: float = key(_SCHEDULE.weight_decay, "AdamW's weight decay", (0, _ANY))
    warmup: float = key(
        _SCHEDULE.warmup, "The share of the steps over which the rate rises", (0, 1)
    )
    augment: bool = key(_SCHEDULE.augment, "Whether the images are mirrored and shifted at random")
    mixed_precision: str = key(
        _SCHEDULE.mixed_precision,
        "The autocast type of the training: `none`, `bfloat16` or `float16`",
        ("none", "bfloat16", "float16"),
    )
    keep_best: bool = key(True, "Whether validation images choose the step that is kept")
    save_every: float = key(_CHECKPOINT.seconds, "The seconds between checkpoints", (0, _ANY))


@dataclass
class ObjectiveConfig:
    name: str = key(
        "distillation", "The objective that is minimised", built=True, options="objective.options"
    )
    options: dict[str, Any] = key({}, "The objective's options, such as `attacked_weight`")


@dataclass
class AdversaryConfig:
    name: str | None = key(
        "moo",
        "The adversary that attacks the training images",
        built=True,
        options="adversary.options",
    )
    radius: float = key(
        _ADVERSARY.radius, "The most that a pixel may change. `4/255` is understood", (0, 1)
    )
    steps: int = key(_ADVERSARY.steps, "The number of gradient steps in each attack", (1, _ANY))
    options: dict[str, Any] = key({}, "The adversary's other options, such as `repulsion`")


@dataclass
class AttackGateConfig:
    name: str = key(
        "always", "The policy that turns the attack on", built=True, options="gate.options"
    )
    options: dict[str, Any] = key({}, "The policy's options")


@dataclass
class ScoringConfig:
    rows: int = key(1000, "The most images of each set that are scored. 0 is all", (0, _ANY))
    radius: float | None = key(None, "The scoring attack's radius. By default the adversary's")
    steps: int = key(20, "The scoring attack's number of steps", (1, _ANY))
    attack: str = key("pgd", "The scoring attack: `pgd` or `autoattack`", ("pgd", "autoattack"))
    targets: int = key(
        _AUTO_ATTACK.targets, "The number of wrong classes that `autoattack` aims at", (0, _ANY)
    )
    queries: int = key(
        _AUTO_ATTACK.queries, "The number of queries of Square, in `autoattack`", (0, _ANY)
    )


@dataclass
class DistillConfig:
    seed: int = key(_SCHEDULE.seed, "The seed of every random choice", (0, 2**31 - 1))
    out: str | None = key(None, "The run folder")
    method: str = key(
        "moo_ad", "A preset, which any other key overrides. With no teacher, the default is `tecoa`"
    )
    model: StudentConfig = field(default_factory=StudentConfig)
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    data: ImagesConfig = field(default_factory=ImagesConfig)
    train: StepsConfig = field(default_factory=StepsConfig)
    objective: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    adversary: AdversaryConfig = field(default_factory=AdversaryConfig)
    gate: AttackGateConfig = field(default_factory=AttackGateConfig)
    evaluation: ScoringConfig = field(default_factory=ScoringConfig)


class _DistillSchema(Schema[DistillConfig]):
    """A schema that reads a radius such as 4/255, and points to `--keys` for an unknown key."""

    def _stored(self, name: str, value: Any, objects: dict[str, Any]) -> Any:
        if name.endswith(".radius") and isinstance(value, str):
            numerator, _, denominator = value.partition("/")
            # Any other text is passed on, and is parsed or refused as a plain number.
            with contextlib.suppress(ValueError, ZeroDivisionError):
                return float(numerator) / float(denominator)
        return super()._stored(name, value, objects)

    def _unknown_key(self, name: str) -> str:
        return super()._unknown_key(name).replace("`arpo list`", "`arpo distill --keys`")


_METHODS: dict[str, Settings] = {
    "moo_ad": {},
    "moo_set": {"adversary.name": "moo_set"},
    "pgd_distillation": {"adversary.name": "pgd"},
    "distillation": {"adversary.name": None},
    "tecoa": {"objective.name": "tecoa", "adversary.name": "pgd"},
    "fare": {"objective.name": "fare", "adversary.name": "pgd"},
}

DISTILL = _DistillSchema(DistillConfig, _METHODS, DISTILL_VALUES_BEFORE)
# A config with one of these keys asks for distillation, even if it names no method.
_DISTILLATION_KEYS = ("teacher.", "objective.", "adversary.name", "adversary.options")


def resolve_distillation(*layers: Settings) -> tuple[DistillConfig, dict[str, Any]]:
    """As `DISTILL.resolve`. In a folder that holds a run, a key not given keeps its value."""
    given = DISTILL.flatten_layers(layers)
    is_distillation = any(
        name.startswith(_DISTILLATION_KEYS) and value is not None for name, value in given.items()
    )
    defaults = {} if is_distillation else {"method": "tecoa"}
    folder = _begun_folder(given.get("out"))
    if folder is None:
        return DISTILL.resolve(defaults, given)
    if not folder.has(CONFIG):
        return DISTILL.resolve(defaults, earlier_distill_defaults(folder), given)
    kept = DISTILL.kept_on_resuming(DISTILL.stored(folder))
    return DISTILL.resolve(kept, given, preset=False)


def _begun_folder(path: object) -> RunFolder | None:
    if not (path and isinstance(path, str | os.PathLike)):
        return None
    folder = RunFolder(path)
    if folder.has(MANIFEST) and folder.manifest().get("kind") == "distill":
        return folder
    return None
