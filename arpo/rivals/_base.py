"""What the rivals share: their registry, and a first phase of training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from arpo.data import Corpus
from arpo.errors import ConfigError, require
from arpo.models import PromptedModel, Tuning
from arpo.optim import ProcessGroup
from arpo.registry import Registry
from arpo.training import (
    ClosedFormHead,
    ProgressCallback,
    Records,
    Stage,
    StageContext,
    Trainer,
    is_given_shares,
)

T = TypeVar("T", bound=Tuning)


class Rival(Stage):
    """The stage of a method. A config adds it where its name is the `method` or the tuning.

    Attributes:
        options: The arguments that a config passes to it, from the `rival` keys of those names.
        makes_the_start: Whether it sets the weights that the tuning starts from.

    Example:
        >>> class SmallLogits(Rival):  # register it in `rivals`, beside a tuning of its name
        ...     name = "small_logits"
        ...     def loss(self, context, task):
        ...         return lambda step: {"size": step.output.logits.square().mean()}
        >>> stages = [SmallLogits(), ClosedFormHead()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=2), stages=stages)
        >>> trainer.train()
        >>> list(trainer.history[0])[:2]
        ['task', 'size']
    """

    options: ClassVar[tuple[str, ...]] = ()
    makes_the_start: ClassVar[bool] = False


rivals: Registry[Rival] = Registry("rival", "arpo.rivals")


class TwoPhaseRival(Rival):
    """Runs trainers of its own, before the tuning. Its `name` is also that of its tuning.

    Args:
        steps: For that first phase. None is as many as the tuning has.
    """

    options: ClassVar[tuple[str, ...]] = ("steps",)
    makes_the_start = True

    def __init__(self, steps: int | None = None) -> None:
        is_count = steps is None or (isinstance(steps, int) and steps >= 0)
        require(is_count, f"steps must be a whole number, 0 or more, got {steps!r}.")
        self.steps = steps

    def _tuning(self, context: StageContext, kind: type[T]) -> T:
        """Returns the model's tuning, once it is known to suit this stage."""
        tuning = context.model.tuning
        method = type(self).__name__
        if not isinstance(tuning, kind):
            raise ConfigError(
                f"{method} needs the tuning {self.name!r} (model.tuning={self.name})."
            )
        earlier_stages = context.stages[: context.stages.index(self)]
        if any(isinstance(stage, ClosedFormHead) for stage in earlier_stages):
            raise ConfigError(f"{method} changes the features, so put it before ClosedFormHead.")
        return tuning

    def _require_unlabelled(self, context: StageContext) -> None:
        method = type(self).__name__
        if not all(corpus.unlabelled for corpus in context.corpora.values()):
            raise ConfigError(f"{method} adapts to texts of the new domain. Set data.unlabelled.")
        fewest = 4 * ProcessGroup().size
        if context.args.batch_size < fewest:
            raise ConfigError(
                f"{method} compares rows, so train.batch_size must be {fewest} or more."
            )

    def _first_phase_steps(self, context: StageContext) -> int:
        return context.steps if self.steps is None else self.steps

    def _train(
        self,
        context: StageContext,
        phase: str,
        model: PromptedModel,
        stages: Sequence[Stage],
        corpora: Mapping[str, Corpus] | None = None,
        **changes: Any,
    ) -> dict[str, Any]:
        """Trains `model` on clean rows, and returns the "steps" and "tokens" that it took.

        It works in a folder within the run's, so that it resumes. `changes` are to the arguments.
        """
        corpora = corpora or context.corpora
        if not any(stage.reads_unlabelled for stage in stages):
            corpora = {task: replace(corpus, unlabelled=[]) for task, corpus in corpora.items()}
        changes.setdefault("steps", self._first_phase_steps(context))
        if not any(is_given_shares(corpus, context.args) for corpus in corpora.values()):
            changes["shares"] = None  # they are for a task that this phase lacks
        title = phase.replace("_", " ").capitalize()

        def progress(stage: str, done: int, total: int) -> None:
            context.progress(f"{title}: {stage}", done, total)

        trainer = Trainer(
            model,
            corpora,
            replace(context.args, **changes),
            stages=stages,
            callbacks=[ProgressCallback(progress)],
        )
        trainer.train(context.folder.path / "phases" / phase if context.folder else None)
        assert trainer.record is not None
        return {"steps": trainer.step, "tokens": trainer.record["training_tokens"]}


def first_phase_tokens(stage_records: Mapping[str, Records]) -> float:
    """Returns what any rival's first phase cost. Every task's record has the whole of it."""
    records = next(iter(stage_records.values()))
    return sum(record.get("tokens", 0) for name, record in records.items() if name in rivals)
