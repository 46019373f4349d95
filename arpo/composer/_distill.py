"""The public calls that a config of `arpo distill` stands for."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from arpo.composer._components import built
from arpo.composer._distill_schema import DISTILL, DistillConfig
from arpo.distill import (
    PGD,
    Distillation,
    Distiller,
    Objective,
    Schedule,
    Teacher,
    adversaries,
    build_student,
    check_student,
    objectives,
    open_pretrained,
    read_image_tasks,
    reopen_pretrained,
    require_unused,
    score_run,
    train_in_folder,
)
from arpo.errors import ConfigError, ExportError, InputError, notify
from arpo.gate import policies
from arpo.models import identity
from arpo.optim import ProcessGroup
from arpo.report import write_report
from arpo.runs import MANIFEST, METRICS, REPORT, WEIGHTS, Run
from arpo.types import Progress, no_progress

_CONV_SIZE = 32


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
        self._objective, self._schedule = self._build_objective(), self._build_schedule()
        self._gate = built("gate", policies, config.gate.name, config.gate.options, objects)
        scoring, trained = config.evaluation, (self._objective.adversary or config.adversary).radius
        try:
            self._attack = PGD(
                radius=trained if scoring.radius is None else scoring.radius, steps=scoring.steps
            )
        except InputError as error:
            raise ConfigError(f"evaluation.{error}") from None
        self._source = source = open_pretrained(model.name, revision=model.revision)
        self._teacher = self._find_teacher()
        size = config.data.size or (_CONV_SIZE if model.tower == "conv" else source.image_size)
        data: dict[str, Any] = vars(config.data) | {"size": size, "crop": source.crops}
        self._tasks = read_image_tasks(**data, rows=scoring.rows, seed=config.seed)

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
                notify(f"{folder.path} holds this run, finished. Nothing was trained.")
            else:
                trainer = self._trainer(stored, progress)
                if (
                    folder.is_claimed
                ):  # only now, so that a tower that does not fit leaves it unused
                    student = identity(self._source.name, self._source.revision)
                    DISTILL.begin(
                        folder,
                        config,
                        {"student": student, "teacher": teacher and teacher.identity},
                    )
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

    def _check_export(self, folder: Path) -> None:
        """Refuses before the training, and not after it."""
        if (self._config.model.tower, self._config.model.tuning) != ("pretrained", "full"):
            raise ExportError(
                "--export needs the model's own tower, tuned in full: transformers has no class "
                "for the others. Open the run with arpo.load_student instead."
            )
        if folder.resolve() == DISTILL.folder(self._config).path.resolve():
            raise ExportError("--export needs a folder other than --out.")
        require_unused(folder)

    def _trainer(self, stored: Mapping[str, Any] | None, progress: Progress) -> Distiller:
        if not stored:
            self._tasks.check_files(progress)
        progress("Loading", 0, 1)
        source = reopen_pretrained(stored["student"]) if stored else self._source
        tower = copy.deepcopy(self._objects.get("model.tower"))
        trainer = Distiller(
            build_student(source, vars(self._config.model), tower, self._config.seed),
            *(self._tasks.train, self._objective, self._schedule),
            teacher=self._teacher.load() if self._teacher else None,
            gate=copy.deepcopy(self._gate),
        )
        trainer.check()
        progress("Loading", 1, 1)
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
        usual_lr = 1e-2 if model.tower == "conv" or model.tuning == "prompt" else 1e-5
        del train["save_every"]
        train["lr"] = usual_lr if train["lr"] is None else train["lr"]
        return Schedule(**train, seed=self._config.seed)

    def _find_teacher(self) -> Teacher | None:
        settings, tower = self._config.teacher, self._objects.get("teacher.tower")
        given = bool(settings.name) or tower is not None
        if not self._objective.needs_teacher:
            if given:
                notify(f"{type(self._objective).__name__} uses no teacher, so none is loaded.")
            return None
        if not given and isinstance(self._objective, Distillation):
            notify(
                f"The teacher is {self._config.model.name} as published. For a robust one, train "
                "it with --method tecoa, and pass that run as --teacher."
            )
        if settings.name:
            return Teacher(settings.name, settings.revision, tower)
        return Teacher(self._source.name, settings.revision or self._source.revision, tower)
