"""A distillation in a run folder: training with checkpoints, scoring, and the export."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from arpo._exporting import require_unused
from arpo.distill._adversaries import PGD
from arpo.distill._alignment import align
from arpo.distill._auto_attack import AutoAttack
from arpo.distill._captioning import Captioning
from arpo.distill._datasets import ImageTasks
from arpo.distill._evaluation import evaluate
from arpo.distill._export import require_onnx
from arpo.distill._learning_rates import LearningRates
from arpo.distill._model import TunedModel
from arpo.distill._objectives import Objective, TeCoA
from arpo.distill._phases import STUDENT, TEACHER, PhaseRunner
from arpo.distill._schedule import Schedule
from arpo.distill._student import PRETRAINED, Student, load_student, recorded_student
from arpo.distill._survey import AttackBudget, survey
from arpo.distill._teacher import Teacher
from arpo.distill._trainer import Distiller
from arpo.errors import ConfigError, ExportError, RunWarning, notify
from arpo.gate import Gate
from arpo.optim import ProcessGroup
from arpo.report import write_report
from arpo.runs import MANIFEST, METRICS, REPORT, WEIGHTS, Run, RunFolder, current_distill_manifest
from arpo.types import Progress

Manifest = Mapping[str, Any]
_CHECK_STEPS = 5  # of PGD. The checks only rank states, so a short attack serves.


@dataclass(frozen=True, kw_only=True)
class DistillRun:
    """All the parts of one distillation, which `fit` carries out in a run folder.

    Attributes:
        method: The name under which the metrics and the report show the run.
        student: The model to train.
        teacher: The model to learn from, if the objective needs one.
        tasks: The images to train on and to score.
        objective: What the training minimises.
        gate: The policy that weights the attack. Each `fit` uses a copy.
        schedule: The settings of the training, except for its learning rates.
        rates: The learning rates, which may be left to the kind of student.
        align_steps: The steps of `align`, for a tower that is a named image model.
        keep_best: Whether validation images choose the step whose weights are kept.
        save_every: The seconds between checkpoints.
        scoring_attack: The attack behind the robust scores.
        survey_budget: The budget of the report's survey, if the objective has no adversary.
    """

    method: str
    student: Student
    teacher: Teacher | None
    tasks: ImageTasks
    objective: Objective
    gate: Gate
    schedule: Schedule
    rates: LearningRates
    align_steps: int
    keep_best: bool
    save_every: float
    scoring_attack: PGD | AutoAttack
    survey_budget: AttackBudget

    def __post_init__(self) -> None:
        if isinstance(self.scoring_attack, AutoAttack):
            for name, task in self.tasks.scored.items():
                kind = task.images.kind
                if kind != "classes":
                    raise ConfigError(f"autoattack needs classes, but {name} has {kind}.")

    def fit(self, folder: RunFolder, begin: Callable[[Manifest], None], progress: Progress) -> Run:
        """Trains, scores and writes the report, or does whichever of those the folder still lacks.

        Every process trains, but only the one that has claimed the folder writes to it and gets
        the metrics.

        Args:
            folder: A folder that is unused, or that holds an earlier start of this run.
            begin: Marks the folder as this run's, given the entries for its manifest. It leaves
                alone any file that is there already.
            progress: Is called with the name of a stage, how much of it is done, and its total.
        """
        self._require_same_teacher(folder)
        is_finished = _was_begun(folder) and folder.has(METRICS) and folder.reads(WEIGHTS)
        if ProcessGroup().broadcast(is_finished):
            notify(f"{folder.path} holds this run, finished. Nothing was trained.", RunWarning)
        else:
            trainer = self._start(folder, begin, progress)
            start_weights = trainer.student.tuned_state()
            self._train(trainer, folder, progress)
            if folder.is_claimed:
                metrics = self._metrics(trainer, start_weights, folder.manifest(), progress)
                folder.remove(REPORT)
                folder.write_json(METRICS, metrics)

        if not folder.is_claimed:
            return Run(folder.path, {})
        if not folder.has(REPORT):
            write_report(folder)
        return Run(folder.path, folder.read_json(METRICS))

    def check_export(self, folder: RunFolder, destination: Path) -> None:
        """Raises the errors of `export` that can be known before the training."""
        if not self.student.has_transformers_class:
            require_onnx()
        if destination.resolve() == folder.path.resolve():
            raise ExportError("--export needs a folder other than --out.")
        require_unused(destination)

    def export(self, run: Run, destination: Path) -> None:
        """Saves the finished run's student for `from_pretrained` if it can, or else as ONNX."""
        model = load_student(run)
        if self.student.has_transformers_class:
            model.save_pretrained(destination)
            return
        task = self.tasks.train
        size = task.images.size
        if self.student.spec.tower == PRETRAINED:
            size = self.student.source.image_size
        names = sorted({*task.names, *self.tasks.held_out})
        model.export_onnx(destination, names, size=size, template=task.template, absent=task.absent)

    def _require_same_teacher(self, folder: RunFolder) -> None:
        if self.teacher is None or not _was_begun(folder):
            return
        if not self.teacher.is_same_as(folder.manifest()["teacher"]):
            folder.refuse("a run whose teacher had other weights")

    def _start(
        self, folder: RunFolder, begin: Callable[[Manifest], None], progress: Progress
    ) -> Distiller:
        """Returns a trainer at step 0. A resumed run gets the models and rate that it recorded."""
        manifest = None
        if _was_begun(folder):
            begin(self._manifest_entries())  # in case the earlier start was killed halfway
            manifest = current_distill_manifest(folder)
        manifest = ProcessGroup().broadcast(manifest)
        if manifest:
            student = recorded_student(manifest, self.student.tower)
            recorded = {name: manifest[name] for name in ("prompt_lr", "batch_norm_lr")}
            return self._build_trainer(
                student, dataclasses.replace(self.rates, **recorded), progress
            )

        self.tasks.check_files(progress)
        trainer = self._build_trainer(self.student, self.rates, progress)
        # This comes last, so that a tower that does not fit leaves the folder unused.
        if folder.is_claimed:
            begin(self._manifest_entries())
        return trainer

    def _manifest_entries(self) -> dict[str, Any]:
        return self.student.manifest_entries() | {
            "teacher": self.teacher.identity if self.teacher else None,
            "teacher_steps": self.teacher.tecoa_steps if self.teacher else 0,
            "prompt_lr": self.rates.for_prompts(self.student),
            "batch_norm_lr": self.rates.batch_norm_lr,
        }

    def _build_trainer(
        self, student: Student, rates: LearningRates, progress: Progress
    ) -> Distiller:
        progress("Loading", 0, 1)
        # A tower that the user passed in must not be trained in place.
        student = dataclasses.replace(student, tower=copy.deepcopy(student.tower))
        model = student.load(self.schedule.seed)
        teacher = self.teacher.load() if self.teacher else None
        progress("Loading", 1, 1)

        if student.backbone and self.align_steps:
            progress("Aligning", 0, 1)
            align(model, self.tasks.train, steps=self.align_steps, seed=self.schedule.seed)
            progress("Aligning", 1, 1)

        lr = rates.for_tower(student, model.tower)
        schedule = dataclasses.replace(self.schedule, lr=lr, prompt_lr=rates.for_prompts(student))
        gate = copy.deepcopy(self.gate)
        trainer = Distiller(
            model, self.tasks.train, self.objective, schedule, teacher=teacher, gate=gate
        )
        trainer.check()
        return trainer

    def _train(self, trainer: Distiller, folder: RunFolder, progress: Progress) -> None:
        """Trains the teacher if it needs that, and then the student. Saved weights are reused."""
        attack = self.scoring_attack
        phases = PhaseRunner(
            folder=folder,
            validation=self.tasks.validation if self.keep_best else None,
            attack=PGD(radius=attack.radius, steps=min(attack.steps, _CHECK_STEPS)),
            save_every=self.save_every,
            progress=progress,
        )
        if self.teacher and trainer.teacher is not None:
            if self.teacher.tecoa_steps:
                phases.run(
                    TEACHER, self._teachers_trainer(trainer.teacher, self.teacher.tecoa_steps)
                )
            trainer.teacher.zero_grad()
            trainer.teacher.requires_grad_(False)
        phases.run(STUDENT, trainer)

    def _teachers_trainer(self, teacher: TunedModel, steps: int) -> Distiller:
        """Returns a trainer of TeCoA, with the budget of the student's attack."""
        adversary = self.objective.adversary
        assert adversary is not None
        objective = TeCoA(adversary=PGD(radius=adversary.radius, steps=adversary.steps))
        lr = self.rates.for_teacher(self.student)
        schedule = dataclasses.replace(self.schedule, steps=steps, lr=lr)
        return Distiller(teacher, self.tasks.train, objective, schedule)

    def _metrics(
        self,
        trainer: Distiller,
        start_weights: Mapping[str, Tensor],
        manifest: Manifest,
        progress: Progress,
    ) -> dict[str, Any]:
        """Returns the contents of metrics.json. It leaves the student at its start."""
        is_captioning = isinstance(self.tasks.train, Captioning)
        metrics = {
            "method": self.method,
            "attack": _attack_settings(self.scoring_attack),
            "scores": self._scores(trainer.student, "Scoring", progress),
            "survey": None if is_captioning else survey(trainer, self.survey_budget),
            "kept": manifest.get(STUDENT.kept_key),
            "teacher_kept": manifest.get(TEACHER.kept_key),
        }
        trainer.student.load_tuned_state(start_weights)
        return metrics | {"start": self._scores(trainer.student, "Scoring the start", progress)}

    def _scores(self, model: TunedModel, title: str, progress: Progress) -> dict[str, Any]:
        scores = {}
        total = len(self.tasks.scored)
        for done, (name, task) in enumerate(self.tasks.scored.items()):
            progress(title, done, total)
            task_scores = evaluate(
                model,
                task,
                self.scoring_attack,
                seen=self.tasks.train.names,
                batch_size=self.schedule.batch_size,
                seed=self.schedule.seed,
            )
            scores[name] = {"rows": len(task.images), **task_scores}
            progress(title, done + 1, total)
        return scores


def _was_begun(folder: RunFolder) -> bool:
    """Returns whether this process has claimed the folder, and finds an earlier start in it."""
    return folder.is_claimed and folder.has(MANIFEST)


def _attack_settings(attack: PGD | AutoAttack) -> dict[str, float]:
    settings = {"radius": attack.radius, "steps": attack.steps}
    if isinstance(attack, AutoAttack):
        settings |= {"targets": attack.targets, "queries": attack.queries}
    return settings
