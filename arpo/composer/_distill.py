"""`compose_distillation`: a checked config and its images, ready to fit."""

import copy
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch

from arpo._seeding import seeded
from arpo.composer._claim import begin, claim
from arpo.composer._distill_data import read_tasks
from arpo.composer._distill_models import (
    Teacher,
    build_student,
    check_towers,
    load_student,
    reopen,
)
from arpo.composer._distill_schema import DISTILL
from arpo.composer._job import Run
from arpo.composer._yaml import Settings, read_settings
from arpo.distill import (
    PGD,
    Distillation,
    Distiller,
    MultiObjective,
    Objective,
    Schedule,
    adversaries,
    evaluate,
    objectives,
    open_pretrained,
)
from arpo.distill._survey import survey
from arpo.errors import ConfigError, InputError, RunError, notify
from arpo.gate import policies
from arpo.models._hub import identity
from arpo.registry import Registry
from arpo.report import write_report
from arpo.report._distill import HISTORY
from arpo.runs._checkpoint import Checkpoint
from arpo.runs._folder import METRICS, REPORT, WEIGHTS, RunFolder
from arpo.types import Progress, no_progress

__all__ = ["compose_distillation", "load_student"]

T = TypeVar("T")
_KIND = "distill"
_CONV_SIZE = 32


def compose_distillation(
    config: Settings | str | os.PathLike[str], overrides: Iterable[str] = ()
) -> "DistillJob":
    """Checks a config and lists its images. No weights are loaded until `fit`.

    Args:
        config: Nested or dotted keys, or the path of a YAML file. `model.tower` and
            `teacher.tower` take any `nn.Module`, of which the run uses a copy.
        overrides: "KEY=VALUE" strings, as on the command line.
    """
    settings = config if isinstance(config, Mapping) else read_settings(config)
    return DistillJob(settings, DISTILL.parse_overrides(overrides))


class DistillJob:
    def __init__(self, *layers: Settings) -> None:
        config, self._objects = DISTILL.resolve(*layers)
        self._config = config
        if not config.out:
            raise ConfigError("The run needs a folder. Pass --out DIR, or set out.")
        self._folder = RunFolder(config.out)
        check_towers(config, self._objects)
        self._objective, self._schedule = self._build_objective(), self._build_schedule()
        self._gate = self._part("gate", policies, config.gate.name, config.gate.options)
        self._scoring = self._build_scoring_attack()
        self._source = open_pretrained(config.model.name, revision=config.model.revision)
        self._teacher = self._find_teacher()
        own_size = _CONV_SIZE if config.model.tower == "conv" else self._source.image_size
        self._tasks = read_tasks(config, size=config.data.size or own_size, crop=self._source.crops)

    def fit(self, progress: Progress = no_progress) -> Run:
        """Trains and scores. In a folder that holds this run already, it resumes.

        `progress` is called with the name of a stage, how much of it is done, and its total.
        """
        folder = self._folder
        with claim(folder, DISTILL, self._config, self._tasks.fingerprints, _KIND) as saved:
            if saved and self._teacher and saved["teacher"] != self._teacher.identity:
                raise RunError(
                    f"{folder.path} holds a run whose teacher had other weights. Choose another "
                    "folder with --out, or remove this one."
                )
            if folder.has(METRICS):
                notify(f"{folder.path} holds this run, finished. Nothing was trained.")
            else:
                trainer = self._start(saved, progress)
                self._train(trainer, progress)
                folder.write_json(METRICS, self._metrics(trainer, progress))
            if not folder.has(REPORT):
                write_report(folder)
            return Run(folder.path, folder.read_json(METRICS))

    def _start(self, saved: Mapping[str, Any] | None, progress: Progress) -> Distiller:
        config = self._config
        if not saved:
            self._tasks.check_files(progress)
        progress("Loading", 0, 1)
        source = reopen(saved["student"]) if saved else self._source
        tower = copy.deepcopy(self._objects.get("model.tower"))
        trainer = Distiller(
            build_student(source, config.model, tower, config.seed),
            self._tasks.train,
            self._objective,
            self._schedule,
            teacher=self._teacher.load() if self._teacher else None,
            gate=copy.deepcopy(self._gate),
        )
        # A tower that does not fit must not leave a claim on the folder.
        trainer.check()
        if not saved:
            facts = {
                "student": identity(source.name, source.revision),
                "teacher": self._teacher and self._teacher.identity,
            }
            begin(self._folder, config, self._tasks.fingerprints, _KIND, facts)
        progress("Loading", 1, 1)
        return trainer

    def _train(self, trainer: Distiller, progress: Progress) -> None:
        folder, steps = self._folder, self._schedule.steps
        checkpoint = Checkpoint(folder, _KIND, self._config.train.save_every)
        if folder.has(WEIGHTS):
            trainer.student.load_tuned_state(folder.read_weights(WEIGHTS))
        else:
            if state := checkpoint.restore():
                trainer.load_state_dict(state)
            with checkpoint.keeping(trainer.state_dict) as tick:

                def on_step(done: int) -> None:
                    tick()
                    progress("Training", done, steps)

                progress("Training", len(trainer.history), steps)
                trainer.train(on_step)
            folder.write_json(HISTORY, trainer.history)
            folder.write_weights(WEIGHTS, trainer.student.tuned_state())
        checkpoint.clear()

    def _metrics(self, trainer: Distiller, progress: Progress) -> dict[str, Any]:
        config, scored, scores = self._config, self._tasks.scored, dict[str, Any]()
        for name, task in scored.items():
            progress("Scoring", len(scores), len(scored))
            scores[name] = {"rows": len(task.images)} | evaluate(
                trainer.student,
                task,
                self._scoring,
                seen=trainer.task.names,
                batch_size=config.train.batch_size,
                seed=config.seed,
            )
            progress("Scoring", len(scores), len(scored))
        return {
            "method": config.method,
            "attack": {"radius": self._scoring.radius, "steps": self._scoring.steps},
            "scores": scores,
            "survey": self._survey(trainer),
        }

    def _survey(self, trainer: Distiller) -> dict[str, Any]:
        """One training batch under the run's adversary, and under the usual two at its budget."""
        settings, own = self._config.adversary, self._objective.adversary
        radius, steps = (own.radius, own.steps) if own else (settings.radius, settings.steps)
        usual = [kind(radius=radius, steps=steps) for kind in (MultiObjective, PGD)]
        compared = {type(one).__name__: one for one in (*usual, own) if one}
        space = own if isinstance(own, MultiObjective) else MultiObjective()
        with seeded(self._config.seed):
            rows = torch.randperm(len(trainer.task.images))[: self._schedule.batch_size].tolist()
            lesson = trainer.lesson(rows)
            found = {name: survey(adversary, lesson, space) for name, adversary in compared.items()}
        return {"names": list(lesson.names), "adversaries": found}

    def _build_objective(self) -> Objective:
        own, settings = self._config.objective, self._config.adversary
        given = {}
        if settings.name is not None:
            budget = {"radius": settings.radius, "steps": settings.steps}
            given["adversary"] = self._part(
                "adversary", adversaries, settings.name, settings.options, budget
            )
        objective = self._part("objective", objectives, own.name, own.options, given)
        if objective.adversary and not given and "objective.name" not in self._objects:
            raise ConfigError(f"The objective {own.name!r} needs an adversary.name.")
        return objective

    def _build_schedule(self) -> Schedule:
        model, train = self._config.model, self._config.train
        starts_new = model.tower == "conv" or model.tuning == "prompt"
        usual_lr = 1e-2 if starts_new else 1e-5
        return Schedule(
            steps=train.steps,
            batch_size=train.batch_size,
            lr=usual_lr if train.lr is None else train.lr,
            weight_decay=train.weight_decay,
            warmup=train.warmup,
            augment=train.augment,
            bfloat16=train.mixed_precision == "bfloat16",
            seed=self._config.seed,
        )

    def _build_scoring_attack(self) -> PGD:
        settings = self._config.evaluation
        trained = (self._objective.adversary or self._config.adversary).radius
        radius = trained if settings.radius is None else settings.radius
        try:
            return PGD(radius=radius, steps=settings.steps)
        except InputError as error:
            raise ConfigError(f"evaluation.{error}") from None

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

    def _part(
        self,
        section: str,
        registry: Registry[T],
        name: str,
        options: Mapping[str, Any],
        from_other_keys: Mapping[str, Any] | None = None,
    ) -> T:
        """The object that the caller built for this section, or the one that it names."""
        if (built := self._objects.get(f"{section}.name")) is not None:
            if options:
                raise ConfigError(f"{section}.options cannot change an object that is built.")
            return built
        try:
            return registry.create(name, **{**(from_other_keys or {}), **options})
        except (InputError, TypeError) as error:
            raise ConfigError(f"{section}.options: {error}") from error
