"""For methods that train in phases. The trainer's own tuning is always the last."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from arpo.data import Corpus
from arpo.errors import ConfigError, require
from arpo.models import PromptedModel, Tuning
from arpo.optim import ProcessGroup
from arpo.training._callbacks import ProgressCallback
from arpo.training._prior import is_given_shares
from arpo.training._stages.base import Stage
from arpo.training._stages.head import ClosedFormHead
from arpo.training._trainer import Trainer

T = TypeVar("T", bound=Tuning)


class EarlierTraining(Stage):
    """A stage that runs trainers of its own first. Its `name` is also that of its tuning."""

    def __init__(self, steps: int | None = None) -> None:
        is_count = steps is None or (isinstance(steps, int) and steps >= 0)
        require(is_count, f"steps must be a whole number, 0 or more, got {steps!r}.")
        self.steps = steps

    def _tuning(self, trainer: Trainer, kind: type[T]) -> T:
        tuning, own = trainer.model.tuning, type(self).__name__
        if not isinstance(tuning, kind):
            raise ConfigError(f"{own} needs the tuning {self.name!r} (model.tuning={self.name}).")
        before = trainer.stages[: trainer.stages.index(self)]
        if any(isinstance(stage, ClosedFormHead) for stage in before):
            raise ConfigError(f"{own} changes the features, so put it before ClosedFormHead.")
        return tuning

    def _require_unlabelled(self, trainer: Trainer) -> None:
        own, fewest = type(self).__name__, 4 * ProcessGroup().size
        if not all(corpus.unlabelled for corpus in trainer.corpora.values()):
            raise ConfigError(f"{own} adapts to texts of the new domain. Set data.unlabelled.")
        if trainer.args.batch_size < fewest:
            raise ConfigError(f"{own} compares rows, so train.batch_size must be {fewest} or more.")

    def _budget(self, trainer: Trainer) -> int:
        return trainer._steps if self.steps is None else self.steps

    def _train(
        self,
        trainer: Trainer,
        phase: str,
        model: PromptedModel,
        stages: Sequence[Stage],
        corpora: Mapping[str, Corpus] | None = None,
        **changes: Any,
    ) -> dict[str, Any]:
        """Trains `model` on clean rows, in a folder within the trainer's, so that it resumes."""
        corpora = corpora or trainer.corpora
        if not any(stage.reads_unlabelled for stage in stages):
            corpora = {task: replace(own, unlabelled=[]) for task, own in corpora.items()}
        title = phase.replace("_", " ").capitalize()
        shown = ProgressCallback(lambda stage, *done: trainer.progress(f"{title}: {stage}", *done))
        changes.setdefault("steps", self._budget(trainer))
        if not any(is_given_shares(corpus, trainer.args) for corpus in corpora.values()):
            changes["shares"] = None  # they are for a task that this phase lacks
        args = replace(trainer.args, **changes)
        inner = Trainer(model, corpora, args, stages=stages, callbacks=[shown])
        inner.train(trainer.folder and trainer.folder.path / "phases" / phase)
        assert inner._outcome is not None
        return {"steps": inner.step, "tokens": inner._outcome["training_tokens"]}
