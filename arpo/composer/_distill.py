"""The public calls that a config of `arpo distill` stands for."""

import copy
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from arpo.composer._components import built
from arpo.composer._distill_schema import DISTILL, DistillConfig
from arpo.distill import (
    PGD,
    AutoAttack,
    CaptionerSource,
    Distillation,
    Distiller,
    Objective,
    Schedule,
    Teacher,
    adversaries,
    align,
    build_student,
    check_student,
    find_backbone,
    load_student,
    objectives,
    open_source,
    read_image_tasks,
    reopen_pretrained,
    require_onnx,
    require_unused,
    score_run,
    train_in_folder,
)
from arpo.errors import ConfigError, ConfigWarning, ExportError, InputError, RunWarning, notify
from arpo.gate import policies
from arpo.models import identity
from arpo.optim import ProcessGroup
from arpo.report import write_report
from arpo.runs import MANIFEST, METRICS, REPORT, WEIGHTS, Run
from arpo.types import Progress, no_progress

_CONV_SIZE = 32
_RATES = {"conv": 1e-2, "batch_normed": 1e-4, "prompts": 3e-3, "other": 1e-5}
_UNRECORDED_PROMPT_LR = 1e-2  # the default of the runs whose manifest names none


class DistillJob:
    def __init__(self, config: DistillConfig, objects: Mapping[str, Any]) -> None:
        self._config, self._objects, model = config, objects, config.model
        DISTILL.folder(config)
        for section in ("adversary", "objective", "gate"):
            if f"{section}.name" in objects and getattr(config, section).options:
                raise ConfigError(f"{section}.options cannot change an object that is built.")
        if "teacher.tower" not in objects and config.teacher.tower:
            raise ConfigError(
                "teacher.tower takes a module, from Python. For a trained `conv` tower, set "
                "teacher.name to its run folder."
            )
        check_student(vars(model), objects.get("model.tower"))
        self._backbone = find_backbone(vars(model), objects.get("model.tower"))
        self._objective, self._schedule = self._build_objective(), self._build_schedule()
        self._gate = built("gate", policies, config.gate.name, config.gate.options, objects)
        self._attack = self._build_attack()
        self._source = source = open_source(model.name, model.revision, vars(model))
        self._teacher = self._find_teacher()
        size = config.data.size or (_CONV_SIZE if model.tower == "conv" else source.image_size)
        data: dict[str, Any] = vars(config.data) | {"size": size, "crop": source.crops}
        data["captioner"] = source if isinstance(source, CaptionerSource) else None
        self._tasks = read_image_tasks(**data, rows=config.evaluation.rows, seed=config.seed)
        for name, task in self._tasks.scored.items():
            if isinstance(self._attack, AutoAttack) and (kind := task.images.kind) != "classes":
                raise ConfigError(f"autoattack needs classes, but {name} has {kind}.")

    def fit(self, progress: Progress = no_progress) -> Run:
        """Trains and scores. In a folder that holds this run already, it resumes.

        `progress` is called with the name of a stage, how much of it is done, and its total.
        Under `accelerate launch`, only the first process gets the metrics.
        """
        config, teacher = self._config, self._teacher
        with DISTILL.claim(config, "distill", self._objects, self._tasks.fingerprints) as folder:
            stored = folder.manifest() if folder.is_claimed and folder.has(MANIFEST) else None
            if stored and teacher and not teacher.is_same_as(stored["teacher"]):
                folder.refuse("a run whose teacher had other weights")
            finished = bool(stored) and folder.has(METRICS) and folder.reads(WEIGHTS)
            stored, finished = ProcessGroup().broadcast((stored, finished))
            if finished:
                notify(f"{folder.path} holds this run, finished. Nothing was trained.", RunWarning)
            else:
                trainer = self._trainer(stored, progress)
                # Only now, so that a tower that does not fit leaves the folder unused.
                if folder.is_claimed:
                    DISTILL.begin(folder, config, self._facts())
                train_in_folder(trainer, folder, config.train.save_every, progress)
            if not folder.is_claimed:
                return Run(folder.path, {})
            if not finished:
                budget = config.adversary.radius, config.adversary.steps
                scores = score_run(trainer, self._tasks.scored, self._attack, budget, progress)
                folder.remove(REPORT)
                folder.write_json(METRICS, {"method": config.method} | scores)
            folder.has(REPORT) or write_report(folder)
            return Run(folder.path, folder.read_json(METRICS))

    def _facts(self) -> dict[str, Any]:
        return {
            "student": identity(self._source.name, self._source.revision),
            "teacher": self._teacher and self._teacher.identity,
            "tower": self._backbone,
            "prompt_lr": self._schedule.prompt_lr,
        }

    def _fits_transformers(self) -> bool:
        model = self._config.model
        as_published = (model.tower, model.tuning, model.image_size) == ("pretrained", "full", 0)
        return as_published or isinstance(self._source, CaptionerSource)

    def _export(self, run: Run, folder: Path) -> None:
        student, task, data = load_student(run), self._tasks.train, self._config.data
        if self._fits_transformers():
            return student.save_pretrained(folder)
        kind, own_tower = task.images.kind, self._config.model.tower == "pretrained"
        return student.export_onnx(
            folder,
            sorted({*task.names, *data.hold_out}),
            size=self._source.image_size if own_tower else task.images.size,
            template="{}" if kind == "captions" else data.template,
            absent=data.absent if kind == "labels" else None,
        )

    def _check_export(self, folder: Path) -> None:
        """Refuses before the training, and not after it."""
        if not self._fits_transformers():
            require_onnx()
        if folder.resolve() == DISTILL.folder(self._config).path.resolve():
            raise ExportError("--export needs a folder other than --out.")
        require_unused(folder)

    def _trainer(self, stored: Mapping[str, Any] | None, progress: Progress) -> Distiller:
        if not stored:
            self._tasks.check_files(progress)
        progress("Loading", 0, 1)
        config, source, backbone, schedule = (
            self._config,
            self._source,
            self._backbone,
            self._schedule,
        )
        if stored:
            source = reopen_pretrained(stored["student"], vars(config.model))
            backbone = stored.get("tower")
            earlier = _UNRECORDED_PROMPT_LR if config.train.lr is None else config.train.lr
            schedule = dataclasses.replace(schedule, prompt_lr=stored.get("prompt_lr", earlier))
        tower = copy.deepcopy(self._objects.get("model.tower"))
        student = build_student(source, vars(config.model), tower, config.seed, backbone)
        teacher = self._teacher.load() if self._teacher else None
        progress("Loading", 1, 1)
        # A ResNet needs this rate, and DINOv2 falls to chance under it.
        batch_normed = any(isinstance(part, nn.BatchNorm2d) for part in student.modules())
        if backbone and batch_normed and config.train.lr is None:
            schedule = dataclasses.replace(schedule, lr=_RATES["batch_normed"])
        if backbone and config.train.align_steps:
            progress("Aligning", 0, 1)
            align(student, self._tasks.train, steps=config.train.align_steps, seed=config.seed)
            progress("Aligning", 1, 1)
        trainer = Distiller(
            *(student, self._tasks.train, self._objective, schedule),
            teacher=teacher,
            gate=copy.deepcopy(self._gate),
        )
        trainer.check()
        return trainer

    def _build_objective(self) -> Objective:
        own, attack, given = self._config.objective, self._config.adversary, {}
        if attack.name is not None:
            options = {"radius": attack.radius, "steps": attack.steps} | attack.options
            given["adversary"] = built(
                "adversary", adversaries, attack.name, options, self._objects
            )
        objective = built("objective", objectives, own.name, given | own.options, self._objects)
        if objective.adversary and not given and "objective.name" not in self._objects:
            raise ConfigError(f"The objective {own.name!r} needs an adversary.name.")
        return objective

    def _build_schedule(self) -> Schedule:
        model, train = self._config.model, dict(vars(self._config.train))
        usual = "conv" if model.tower == "conv" else "other"
        del train["save_every"], train["align_steps"]
        if train["prompt_lr"] is None and model.tuning == "prompt":
            train["prompt_lr"] = _RATES["prompts"] if train["lr"] is None else train["lr"]
        train["lr"] = _RATES[usual] if train["lr"] is None else train["lr"]
        return Schedule(**train, seed=self._config.seed)

    def _build_attack(self) -> PGD | AutoAttack:
        own, trained = self._config.evaluation, self._objective.adversary or self._config.adversary
        radius = trained.radius if own.radius is None else own.radius
        try:
            if own.attack == "pgd":
                return PGD(radius=radius, steps=own.steps)
            return AutoAttack(
                radius=radius, steps=own.steps, targets=own.targets, queries=own.queries
            )
        except InputError as error:
            raise ConfigError(f"evaluation.{error}") from None

    def _find_teacher(self) -> Teacher | None:
        settings, tower = self._config.teacher, self._objects.get("teacher.tower")
        given = bool(settings.name) or tower is not None
        if not self._objective.needs_teacher:
            if given:
                notify(
                    f"{type(self._objective).__name__} uses no teacher, so none is loaded.",
                    ConfigWarning,
                )
            return None
        if not given and isinstance(self._objective, Distillation):
            notify(
                f"The teacher is {self._config.model.name} as published. For a robust one, train "
                "it with --method tecoa, and pass that run as --teacher.",
                ConfigWarning,
            )
        model, source = self._config.model, self._source
        if settings.name:
            return Teacher(settings.name, settings.revision, tower, {"prompt": model.prompt})
        alike = {"prompt": model.prompt, "image_size": model.image_size}
        return Teacher(source.name, settings.revision or source.revision, tower, alike)
