"""Turns a config of `arpo distill` into calls to `arpo.distill`."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arpo.composer._components import built
from arpo.composer._distill_schema import DISTILL, DistillConfig
from arpo.distill import (
    PGD,
    AttackBudget,
    AutoAttack,
    DistillRun,
    ImageTasks,
    LearningRates,
    Objective,
    Schedule,
    Student,
    StudentSpec,
    adversaries,
    find_student,
    find_teacher,
    objectives,
    read_image_tasks,
    read_images,
)
from arpo.errors import ConfigError, InputError
from arpo.gate import policies
from arpo.runs import Run
from arpo.types import Progress, no_progress

Objects = Mapping[str, Any]  # the objects that the caller built, by their config keys


class DistillJob:
    """A checked config of `arpo distill`. No weights are loaded until `fit`."""

    def __init__(self, config: DistillConfig, objects: Objects) -> None:
        self._config = config
        self._objects = objects
        self._folder = DISTILL.folder(config)
        _check_built_objects(config, objects)
        self._run = _build_run(config, objects)

    def fit(self, progress: Progress = no_progress) -> Run:
        """Trains and scores. In a folder that holds this run already, it resumes.

        `progress` is called with the name of a stage, how much of it is done, and its total.
        Under `accelerate launch`, only the first process gets the metrics.
        """
        fingerprints = self._run.tasks.fingerprints
        with DISTILL.claim(self._config, "distill", self._objects, fingerprints) as folder:
            begin = functools.partial(DISTILL.begin, folder, self._config)
            return self._run.fit(folder, begin, progress)

    def check_export(self, destination: Path) -> None:
        """Raises the errors of `export` that can be known before the training."""
        self._run.check_export(self._folder, destination)

    def export(self, run: Run, destination: Path) -> None:
        """Saves the student that `fit` has trained, in a form that runs without arpo."""
        self._run.export(run, destination)


def _check_built_objects(config: DistillConfig, objects: Objects) -> None:
    for section in ("adversary", "objective", "gate"):
        if f"{section}.name" in objects and getattr(config, section).options:
            raise ConfigError(f"{section}.options cannot change an object that is built.")
    if config.teacher.tower and "teacher.tower" not in objects:
        raise ConfigError(
            "teacher.tower takes a module, from Python. For a trained `conv` tower, set "
            "teacher.name to its run folder."
        )


def _build_run(config: DistillConfig, objects: Objects) -> DistillRun:
    # What needs no download comes first, so that a mistake there is named at once.
    objective = _build_objective(config, objects)
    schedule = _build_schedule(config)
    rates = LearningRates(lr=config.train.lr, prompt_lr=config.train.prompt_lr)
    gate = built("gate", policies, config.gate.name, config.gate.options, objects)
    scoring_attack = _build_scoring_attack(config, objective)

    student = _find_student(config, objects)
    teacher = find_teacher(
        objective,
        student,
        name=config.teacher.name,
        revision=config.teacher.revision,
        tower=objects.get("teacher.tower"),
        tecoa_steps=config.train.steps if config.teacher.steps is None else config.teacher.steps,
    )
    return DistillRun(
        method=config.method,
        student=student,
        teacher=teacher,
        tasks=_read_tasks(config, student),
        objective=objective,
        gate=gate,
        schedule=schedule,
        rates=rates,
        align_steps=config.train.align_steps,
        keep_best=config.train.keep_best,
        save_every=config.train.save_every,
        scoring_attack=scoring_attack,
        survey_budget=AttackBudget(radius=config.adversary.radius, steps=config.adversary.steps),
    )


def _build_objective(config: DistillConfig, objects: Objects) -> Objective:
    adversary = config.adversary
    options = dict(config.objective.options)
    if adversary.name is not None:
        settings = {"radius": adversary.radius, "steps": adversary.steps} | adversary.options
        attack = built("adversary", adversaries, adversary.name, settings, objects)
        options.setdefault("adversary", attack)

    objective = built("objective", objectives, config.objective.name, options, objects)
    if objective.adversary and adversary.name is None and "objective.name" not in objects:
        raise ConfigError(f"The objective {config.objective.name!r} needs an adversary.name.")
    return objective


def _build_schedule(config: DistillConfig) -> Schedule:
    train = config.train
    return Schedule(
        steps=train.steps,
        batch_size=train.batch_size,
        weight_decay=train.weight_decay,
        warmup=train.warmup,
        augment=train.augment,
        mixed_precision=train.mixed_precision,
        seed=config.seed,
    )


def _build_scoring_attack(config: DistillConfig, objective: Objective) -> PGD | AutoAttack:
    evaluation = config.evaluation
    radius = evaluation.radius
    if radius is None:
        radius = objective.adversary.radius if objective.adversary else config.adversary.radius
    try:
        if evaluation.attack == "pgd":
            return PGD(radius=radius, steps=evaluation.steps)
        return AutoAttack(
            radius=radius,
            steps=evaluation.steps,
            targets=evaluation.targets,
            queries=evaluation.queries,
        )
    except InputError as error:
        raise ConfigError(f"evaluation.{error}") from None


def _find_student(config: DistillConfig, objects: Objects) -> Student:
    model = config.model
    spec = StudentSpec(
        tower=model.tower,
        width=model.width,
        visual_prompts=model.prefix_length if model.tuning == "prompt" else 0,
        image_size=model.image_size,
        prompt=model.prompt,
    )
    return find_student(model.name, model.revision, spec, objects.get("model.tower"))


def _read_tasks(config: DistillConfig, student: Student) -> ImageTasks:
    data = config.data
    read = functools.partial(
        read_images,
        size=data.size or student.image_size,
        crop=student.source.crops,
        image=data.image,
        label=data.label,
        caption=data.caption,
    )
    return read_image_tasks(
        data.source,
        data.target,
        read=read,
        model=student.source,
        hold_out=data.hold_out,
        validation=data.validation,
        template=data.template,
        absent=data.absent,
        max_scored_rows=config.evaluation.rows,
        seed=config.seed,
    )
