"""`Subject`: what the writers of all formats need to know about the model that they export."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arpo.data import RowReader
from arpo.errors import ConfigError, ExportError
from arpo.evaluation import Predictor
from arpo.inference._export.samples import Sample, demo_texts
from arpo.models import PromptedModel, TaskSpec, head_weights
from arpo.tasks import Task
from arpo.trust import Limits
from arpo.types import Example

_PROBES = (
    "It works well.",
    "No.",
    "The second one came late, and I would not order it again for that price.",
    "A lovely, quiet place near the station",
)
SECOND_TEXT = _PROBES[0]  # of each pair, and the one choice of each question
_ROWS_IN_A_SAMPLE = 8
_MAX_PROBE_WORDS = 128
_DEMO_STRIDE = 5  # a fifth of the demo's rows is enough for a format that does not round
CLASSIFIER = "AutoModelForSequenceClassification"
# transformers' class for each family and kind of head that it has.
_CLASSES = {
    ("encoder", "sequence"): CLASSIFIER,
    ("encoder", "span"): "AutoModelForQuestionAnswering",
    ("causal", "sequence"): CLASSIFIER,
    ("causal", "words"): "AutoModelForCausalLM",
    ("causal", "tokens"): "AutoModelForCausalLM",
    ("encoder_decoder", "words"): "AutoModelForSeq2SeqLM",
    ("encoder_decoder", "tokens"): "AutoModelForSeq2SeqLM",
}
# Why a family's other kinds of head have none.
_NO_CLASS = {
    "encoder": "label words need a masked language model, which no loader takes as a classifier",
    "causal": "transformers has no span head that loads on every causal model",
    "encoder_decoder": "this head reads the encoder, and transformers' own reads the decoder",
}


@dataclass(frozen=True)
class Subject:
    """One task of a model, with the rows that its export is checked on.

    Attributes:
        model: The trained model.
        name: The name of the task.
        int8: Whether the weights will be quantised.
        rows: The caller's rows. Without them, the demo's texts are used.
    """

    model: PromptedModel
    name: str
    int8: bool = False
    rows: Sequence[Example] | None = None

    @property
    def task(self) -> Task:
        return self.model.tasks[self.name]

    @property
    def spec(self) -> TaskSpec:
        return self.model.specs[self.name]

    @property
    def reader(self) -> RowReader:
        return self.spec.row_reader(self.task)

    @property
    def index(self) -> int:
        """The task's position among those of the model."""
        return list(self.model.tasks).index(self.name)

    @property
    def tolerance(self) -> float:
        """The largest relative gap in the logits that counts as rounding."""
        return max(1e-3, 16 * torch.finfo(self.model.body.dtype).eps)

    @property
    def thresholds(self) -> list[float] | None:
        thresholds = getattr(self.task, "thresholds", None)
        return None if thresholds is None else list(map(float, thresholds))

    @functools.cached_property
    def limits(self) -> Limits | None:
        """The run's cut-offs and novelty statistics, if its `Trust` stage has stored any."""
        tensors = self.model.limits.get(self.name)
        return None if tensors is None else Limits.from_tensors(tensors)

    @property
    def takes_pairs(self) -> bool:
        return bool(self.reader.pairs) or self.task.head.kind == "span"

    @functools.cached_property
    def probe_rows(self) -> list[Example]:
        """A few rows of very different lengths. The last may be cut."""
        texts = list(_PROBES)
        if self.task.head.kind != "span":
            words = " ".join(demo_texts()).split()
            texts.append(" ".join(words[: min(self.task.tokeniser.max_length, _MAX_PROBE_WORDS)]))
        return self._examples(texts)

    @functools.cached_property
    def demo_rows(self) -> list[Example]:
        texts = demo_texts()
        return self._examples(texts if self.int8 else texts[::_DEMO_STRIDE])

    @functools.cached_property
    def probes(self) -> Sample:
        """The `probe_rows` in one batch, for a quick check of each form of an export."""
        return self._sample(self.probe_rows)

    @functools.cached_property
    def samples(self) -> list[Sample]:
        """The rows on which changed answers are counted, respelt as the run would."""
        rows = self.demo_rows if self.rows is None else self.reader.templated(self.rows)
        return self.samples_of(rows)

    def samples_of(self, rows: Sequence[Example]) -> list[Sample]:
        """Returns the rows, respelt, in small batches with the run's logits."""
        respelt = Predictor.of(self.model, self.name).respelt(rows)
        return [
            self._sample(respelt[start : start + _ROWS_IN_A_SAMPLE])
            for start in range(0, len(respelt), _ROWS_IN_A_SAMPLE)
        ]

    @property
    def auto_class(self) -> str:
        """The name of the class of transformers that has this kind of head."""
        family = self.model.backbone.family
        if (family, self.task.head.kind) not in _CLASSES:
            raise ExportError(_NO_CLASS[family])
        return _CLASSES[family, self.task.head.kind]

    @property
    def reads_the_mean(self) -> bool:
        """Whether the head reads the mean state, which no stock classifier does by itself."""
        backbone = self.model.backbone
        if self.model.readout(self.index) is None:
            return False
        return backbone.family != "encoder_decoder" and backbone.pooling == "mean"

    def stock(self, auto_class: str) -> Any:
        """Loads an untuned copy of the backbone, with a head of this task's size."""
        outputs = len(self.task.labels) if self.task.labels else self.task.head.outputs
        try:
            return self.model.backbone.read(auto_class, "float32", outputs)[0]
        except ConfigError as error:
            raise ExportError(f"the model does not load as {auto_class}") from error

    def describe_the_labels(self, config: Any) -> None:
        """Writes the labels, thresholds and problem type into a config of transformers."""
        if self.task.labels:
            config.id2label = dict(enumerate(self.task.labels))
            config.label2id = {label: index for index, label in config.id2label.items()}
        if self.thresholds:
            config.thresholds = self.thresholds
        kinds = {"multi_label": "multi_label_classification", "regression": "regression"}
        config.problem_type = kinds.get(self.task.layout)

    def heads_for(self, base: Any) -> Iterator[dict[str, Tensor]]:
        """Yields each state dict for the head of `base` that may equal the trained head."""
        model = self.model
        linear = model.readout(self.index)
        if linear is None:
            linear = getattr(model.linears, str(self.index), None)
        if linear is not None:
            yield from head_weights(linear, base)
            return
        trained = set(model.head_parameters)
        weights = model.networks[self.index].named_parameters()
        yield {name: weight for name, weight in weights if weight in trained}

    def _examples(self, texts: Sequence[str]) -> list[Example]:
        pair = SECOND_TEXT if self.takes_pairs else None
        rows = (Example(text, pair=pair, choices=(SECOND_TEXT,)) for text in texts)
        return self.reader.templated(rows)

    @torch.no_grad()
    def _sample(self, rows: Sequence[Example]) -> Sample:
        batch = self.task.encode(rows)
        out = Predictor.of(self.model, self.name)(batch)
        return Sample.of(batch, out.logits, None if self.limits is None else out.z_head)
