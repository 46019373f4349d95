"""One training within a run folder: the student's, or before it the teacher's."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from arpo.distill._adversaries import PGD
from arpo.distill._best import BestState
from arpo.distill._tasks import ImageTask
from arpo.distill._trainer import Distiller
from arpo.optim import ProcessGroup
from arpo.runs import HISTORY, WEIGHTS, Checkpoint, RunFolder
from arpo.types import Progress


class Phase(NamedTuple):
    """The names under which a training is shown and stored."""

    title: str
    checkpoint_key: str
    weights_file: str
    history_file: str
    kept_key: str  # in the manifest


TEACHER = Phase(
    "Training the teacher", "teacher", "teacher.safetensors", "teacher_history.json", "teacher_kept"
)
STUDENT = Phase("Training", "distill", WEIGHTS, HISTORY, "kept")


@dataclass(frozen=True, kw_only=True)
class PhaseRunner:
    """Trains in every process. Only the one that has claimed the folder checks and writes.

    Attributes:
        validation: The images that choose the step to keep. With None, it is the last.
        attack: The attack of those checks.
        save_every: The seconds between checkpoints.
    """

    folder: RunFolder
    validation: ImageTask | None
    attack: PGD
    save_every: float
    progress: Progress

    def run(self, phase: Phase, trainer: Distiller) -> None:
        """Leaves the trainer's model with the phase's final weights, training them if need be."""
        folder = self.folder
        processes = ProcessGroup()
        if not processes.broadcast(folder.is_claimed and folder.reads(phase.weights_file)):
            self._train(phase, trainer)
        weights = folder.read_weights(phase.weights_file) if folder.is_claimed else None
        trainer.student.load_tuned_state(processes.broadcast(weights))
        # The phases share one checkpoint file, so the teacher's must not remove the student's.
        if phase is STUDENT:
            self._checkpoint(phase).clear()

    def _checkpoint(self, phase: Phase) -> Checkpoint:
        folder = self.folder if self.folder.is_claimed else None
        return Checkpoint(folder, phase.checkpoint_key, self.save_every)

    def _train(self, phase: Phase, trainer: Distiller) -> None:
        best = None
        if self.validation is not None and self.folder.is_claimed:
            best = BestState(trainer, self.validation, self.attack)
        checkpoint = self._checkpoint(phase)
        saved = ProcessGroup().broadcast(checkpoint.restore())
        if saved:
            trainer.load_state_dict(saved)
            if best:
                best.state = saved["best"]

        def state() -> dict[str, Any]:
            return trainer.state_dict() | {"best": best.state if best else None}

        with checkpoint.keeping(state) as save_if_due:

            def on_step(done: int) -> None:
                if best:
                    best.check()
                save_if_due()
                self.progress(phase.title, done, trainer.schedule.steps)

            on_step(trainer.step)
            trainer.train(on_step)

        if best:
            self.folder.update_manifest({phase.kept_key: best.restore()})
        if self.folder.is_claimed:
            self.folder.write_json(phase.history_file, trainer.history)
            self.folder.write_weights(phase.weights_file, trainer.student.tuned_state())
