"""The model that is being exported."""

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
from arpo.types import Example

_PROBES = (
    "It works well.",
    "No.",
    "The second one came late, and I would not order it again for that price.",
    "A lovely, quiet place near the station",
)
SECOND_TEXT = _PROBES[0]  # of each pair, and the one choice of each question
_ROWS_IN_A_SAMPLE = 8
_MOST_PROBE_WORDS = 128
_DEMO_STRIDE = 5  # a fifth of the demo's rows is enough for a format that does not round
# transformers' class for each family and kind of head that it has.
CLASSIFIER = "AutoModelForSequenceClassification"
_CLASSES = {
    ("encoder", "sequence"): CLASSIFIER,
    ("encoder", "span"): "AutoModelForQuestionAnswering",
    ("causal", "sequence"): CLASSIFIER,
    ("causal", "words"): "AutoModelForCausalLM",
    ("causal", "tokens"): "AutoModelForCausalLM",
    ("encoder_decoder", "words"): "AutoModelForSeq2SeqLM",
    ("encoder_decoder", "tokens"): "AutoModelForSeq2SeqLM",
}
_NO_CLASS = {
    "encoder": "label words need a masked language model, which no loader takes as a classifier",
    "causal": "transformers has no span head that loads on every causal model",
    "encoder_decoder": "this head reads the encoder, and transformers' own reads the decoder",
}


@dataclass(frozen=True)
class Subject:
    """One task of a model, with the rows that its export is checked on.

    Attributes:
        name: Of the task.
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
        return list(self.model.tasks).index(self.name)

    @property
    def tolerance(self) -> float:
        return max(1e-3, 16 * torch.finfo(self.model.body.dtype).eps)

    @property
    def thresholds(self) -> list[float] | None:
        thresholds = getattr(self.task, "thresholds", None)
        return None if thresholds is None else list(map(float, thresholds))

    @property
    def takes_pairs(self) -> bool:
        return bool(self.reader.pairs) or self.task.head.kind == "span"

    @functools.cached_property
    def probe_rows(self) -> list[Example]:
        """A few rows of very different lengths. The last may be cut."""
        texts = list(_PROBES)
        if self.task.head.kind != "span":
            words = " ".join(demo_texts()).split()
            texts.append(" ".join(words[: min(self.task.tokeniser.max_length, _MOST_PROBE_WORDS)]))
        return self._examples(texts)

    @functools.cached_property
    def demo_rows(self) -> list[Example]:
        return self._examples(demo_texts()[:: 1 if self.int8 else _DEMO_STRIDE])

    @functools.cached_property
    def probes(self) -> Sample:
        return self._sample(self.probe_rows)

    @functools.cached_property
    def samples(self) -> list[Sample]:
        """The rows on which changed answers are counted, respelt as the run would."""
        rows = self.demo_rows if self.rows is None else self.reader.templated(self.rows)
        return self.samples_of(rows)

    def samples_of(self, rows: Sequence[Example]) -> list[Sample]:
        respelt = Predictor.of(self.model, self.name).respelt(rows)
        return [
            self._sample(respelt[start : start + _ROWS_IN_A_SAMPLE])
            for start in range(0, len(respelt), _ROWS_IN_A_SAMPLE)
        ]

    @property
    def auto_class(self) -> str:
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
        """An untuned copy of the backbone, with a head of this task's size."""
        try:
            outputs = len(self.task.labels) or self.task.head.outputs
            return self.model.backbone.read(auto_class, "float32", outputs)[0]
        except ConfigError as error:
            raise ExportError(f"the model does not load as {auto_class}") from error

    def describe_the_labels(self, config: Any) -> None:
        if self.task.labels:
            config.id2label = dict(enumerate(self.task.labels))
            config.label2id = {label: index for index, label in config.id2label.items()}
        if self.thresholds:
            config.thresholds = self.thresholds
        kinds = {"multi_label": "multi_label_classification", "regression": "regression"}
        config.problem_type = kinds.get(self.task.layout)

    def heads_for(self, base: Any) -> Iterator[dict[str, Tensor]]:
        """Each setting of `base`'s head that may equal the trained one, under `base`'s names."""
        model = self.model
        linear = model.readout(self.index) or getattr(model.linears, str(self.index), None)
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
        return Sample.of(batch, Predictor.of(self.model, self.name)(batch).logits)
