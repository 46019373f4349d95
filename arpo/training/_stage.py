"""What a stage is, and what it is given."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from torch import Tensor

from arpo._component import Component
from arpo.data import Corpus
from arpo.evaluation import Predictor
from arpo.heads import Rows
from arpo.models import PromptedModel
from arpo.runs import RunFolder
from arpo.training._arguments import TrainingArguments
from arpo.training._feature_cache import FeatureCache
from arpo.training._held_out import HeldOut
from arpo.training._readouts import readout_of
from arpo.trust import Suspects
from arpo.types import Batch, Example, ModelOutput, Progress

Records = dict[str, dict[str, Any]]  # JSON, by the name of a task
Terms = dict[str, Tensor]  # the parts of a loss, by name


@dataclass
class HeadState:
    """What the stages pass on to each other about one task's head.

    Attributes:
        out_of_fold: The training rows, as the closed-form head's cross-validation scored them.
        suspects: The training rows whose labels that cross-validation disputes.
        is_tuned: Whether tuning or self-training has since changed the model.
        before_refit: The readout's weights from before it saw the validation rows, once it has.
    """

    out_of_fold: Rows | None = None
    suspects: Suspects | None = None
    is_tuned: bool = False
    before_refit: dict[str, Tensor] | None = None


@dataclass
class StageContext:
    """What a `Stage` is given of a training.

    Attributes:
        model: The model, which a stage changes in place.
        corpora: The rows of each task, by its name.
        args: The training's settings.
        stages: All the stages, in order.
        steps: How many steps the tuning has.
        progress: Call it with a title, how much is done, and the total.
        log: Call it with a group's name, a dict of figures and a step, to reach the callbacks.
        folder: Where the work is saved. None in memory, and in every process but the first.
        step: How many steps are done.
        history: Each of those steps' terms, and the gate's weight.
        stage_records: What the earlier stages returned, by task and then by stage.

    Example:
        >>> class Peek(Stage):
        ...     def after_tuning(self, context):
        ...         rows = context.corpora["main"].validation
        ...         print(context.step, len(context.predictor("main").predict(rows)) == len(rows))
        ...         return {}
        >>> stages = [ClosedFormHead(), Peek()]
        >>> Trainer(model, corpus, TrainingArguments(steps=2), stages=stages).train()
        2 True
    """

    model: PromptedModel
    corpora: dict[str, Corpus]
    args: TrainingArguments
    stages: Sequence["Stage"]
    steps: int
    progress: Progress
    log: Callable[[str, Mapping[str, Any], int], None]
    features: FeatureCache
    folder: RunFolder | None = None
    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    stage_records: dict[str, Records] = field(init=False)
    heads: dict[str, HeadState] = field(init=False)

    def __post_init__(self) -> None:
        self.stage_records = {task: {} for task in self.corpora}
        self.heads = {task: HeadState() for task in self.corpora}

    def predictor(self, task: str) -> Predictor:
        """Returns the model as it is now, for one task. See `Trainer.predictor`."""
        return self.features.predictor(task)

    def held_out(self, task: str) -> HeldOut:
        """Scores source rows that the model was not fitted on. Call it after the tuning."""
        head = self.heads[task]
        return HeldOut.of(
            self.predictor(task),
            self.corpora[task],
            head.out_of_fold,
            is_tuned=head.is_tuned,
            balanced=self.args.balanced,
        )

    @contextlib.contextmanager
    def before_refit(self, task: str) -> Iterator[None]:
        """Within this block, the task's head is one that has not seen the validation rows."""
        earlier = self.heads[task].before_refit
        if earlier is None:
            yield
            return
        readout = readout_of(self.predictor(task))
        refitted = copy.deepcopy(readout.state_dict())
        readout.load(earlier)
        try:
            yield
        finally:
            readout.load(refitted)


@dataclass
class StepBatch:
    """What a stage's loss is given for each batch. The model runs only if `output` is read."""

    rows: list[Example]
    unlabelled: list[Example]
    batch: Batch
    embeddings: Tensor
    _forward: Callable[[Batch, Tensor], ModelOutput]

    @functools.cached_property
    def output(self) -> ModelOutput:
        return self._forward(self.batch, self.embeddings)


StageLoss = Callable[[StepBatch], Terms]


class Stage(Component):
    """Changes the model before the tuning or after it. Override any of the methods.

    Each method is given a `StageContext`. What `before_tuning` or `after_tuning` returns for each
    task is kept in `trainer.stage_records` and in the run's metrics, under the stage's `name`.

    Attributes:
        reads_unlabelled: Whether it uses the corpus's unlabelled rows, which are otherwise noted
            as unused.
        replaces_task_loss: Whether its `loss` has a term named "task". A trainer with operators
            or disentanglement terms then refuses it at once.

    Example:
        >>> class Count(Stage):
        ...     name = "count"
        ...     def after_tuning(self, context):
        ...         return {"main": {"rows": len(context.corpora["main"].train)}}
        >>> stages = [ClosedFormHead(), Count()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> trainer.stage_records["main"]["count"]
        {'rows': 72}
    """

    name: ClassVar[str] = "stage"
    reads_unlabelled: ClassVar[bool] = False
    replaces_task_loss: ClassVar[bool] = False

    def setup(self, context: StageContext) -> None:
        """Called as each trainer is built, a trial's too. Check the settings here."""

    def before_tuning(self, context: StageContext) -> Records:
        """Called once, in every process. A search's trials all start from the result."""
        return {}

    def loss(self, context: StageContext, task: str) -> StageLoss | None:
        """Called before the first step. It may return a function that gives more terms, by name.

        For each batch, that function gets an object with the `rows`, their `batch` and
        `embeddings`, the model's `output`, and some `unlabelled` rows. A term named "task" replaces
        the task's loss. If the function is an `nn.Module`, its parameters are trained at a peak
        rate of 0.001 and checkpointed, and are no part of the model.
        """
        return None

    def after_step(self, context: StageContext) -> None:
        """Called after each update of the weights."""

    def after_tuning(self, context: StageContext) -> Records:
        """Called once, in the first process, on the model that was kept."""
        return {}
