"""The model that is being exported, and the checks that an export must pass."""

import copy
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.data import RowReader
from arpo.errors import ConfigError, ExportError
from arpo.evaluation import Predictor
from arpo.models import PromptedModel, TaskSpec
from arpo.tasks import Task
from arpo.types import Batch, Example

_TEXTS = (
    "It works well.",
    "No.",
    "The second one came late, and I would not order it again for that price.",
    "A lovely, quiet place near the station",
)
# transformers' class for each family and kind of head that it has.
_SEQUENCE = "AutoModelForSequenceClassification"
_CLASSES = {
    ("encoder", "sequence"): _SEQUENCE,
    ("encoder", "span"): "AutoModelForQuestionAnswering",
    ("causal", "sequence"): _SEQUENCE,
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
    model: PromptedModel
    name: str  # of the task
    destination: Path = Path()
    int8: bool = False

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

    @functools.cached_property
    def rows(self) -> list[Example]:
        pair = self.reader.pairs or self.task.head.kind == "span"
        rows = (Example(t, pair=_TEXTS[0] if pair else None, choices=_TEXTS[:1]) for t in _TEXTS)
        return self.reader.templated(rows)

    @functools.cached_property
    def batch(self) -> Batch:
        return self.task.encode(self.rows)

    @functools.cached_property
    def logits(self) -> Tensor:
        """The run's own for `batch`."""
        with torch.no_grad():
            return Predictor.of(self.model, self.name)(self.batch).logits.cpu()

    @property
    def auto_class(self) -> str:
        family = self.model.backbone.family
        if (family, self.task.head.kind) not in _CLASSES:
            raise ExportError(_NO_CLASS[family])
        return _CLASSES[family, self.task.head.kind]

    def stock(self, auto_class: str) -> Any:
        """An untuned copy of the backbone, with a head of this task's size."""
        try:
            outputs = len(self.task.labels) or self.task.head.outputs
            return self.model.backbone.read(auto_class, "float32", outputs)[0]
        except ConfigError as error:
            raise ExportError(f"the model does not load as {auto_class}") from error

    def name_the_labels(self, config: Any) -> None:
        if self.task.labels:
            config.id2label = dict(enumerate(self.task.labels))
            config.label2id = {label: index for index, label in config.id2label.items()}
        kinds = {"multi_label": "multi_label_classification", "regression": "regression"}
        config.problem_type = kinds.get(self.task.layout)

    def own_head(self, base: Any) -> dict[str, Tensor]:
        """A trained head that is no readout, under `base`'s names."""
        model, index = self.model, self.index
        if str(index) in model.linears:
            body = set(base.base_model.parameters())
            names = [name for name, weight in base.named_parameters() if weight not in body]
            return dict(zip(names, model.linears[str(index)].parameters(), strict=False))
        own = set(model.head_parameters)
        return {name: w for name, w in model.networks[index].named_parameters() if w in own}

    def inputs(self, row: int, before: tuple[int, ...] = ()) -> dict[str, Tensor]:
        """That sequence of `batch` alone, after any tokens `before` it."""
        batch, length = self.batch, int(self.batch.attention_mask[row].sum())
        ids = torch.tensor([[*before, *batch.input_ids[row, :length].tolist()]])
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if batch.token_type_ids is not None and self.task.head.is_trained:
            types = batch.token_type_ids[row : row + 1, :length].cpu()
            inputs["token_type_ids"] = torch.nn.functional.pad(types, (len(before), 0))
        return inputs

    @torch.no_grad()
    def gap(self, network: Any, before: tuple[int, ...] = ()) -> float:
        """How far a stock network's logits are from the run's, relative to their size."""
        head, gaps = self.task.head, []
        for row, ours in enumerate(self.logits[:2]):
            inputs, length = self.inputs(row, before), int(self.batch.attention_mask[row].sum())
            if network.config.is_encoder_decoder:
                inputs["decoder_input_ids"] = torch.tensor(
                    [[network.config.decoder_start_token_id]]
                )
            out = network(**inputs)
            if head.kind == "span":
                ours = ours[:length]
                theirs = torch.stack([out.start_logits, out.end_logits], -1)[0, -length:]
            elif out.logits.ndim == 2:
                theirs = out.logits[0]
            elif self.batch.answers is None:
                theirs = out.logits[0, -1, list(head.words)]
            else:
                first = int(self.batch.answers[row, 0])
                ours, theirs = ours[0], out.logits[0, -1].log_softmax(-1)[first]
            gaps.append(relative_gap(ours, theirs))
        return max(gaps)

    def tokenizer(self, before: tuple[int, ...] = (), tokenizer: Any = None) -> Any:
        """One that adds the template, and any tokens `before` it, if that can be exact."""
        import transformers
        from tokenizers.processors import TemplateProcessing

        stock = copy.deepcopy(tokenizer or self.model.backbone.tokenizer)
        pairs = [None, "b"] if self.task.head.kind != "words" or self.reader.pairs else [None]
        rows = self.reader.templated(Example("a", pair=own) for own in pairs)
        templates, fixed = [], dict[str, list[int]]()
        for (tokens,) in map(self._whole_sequence, rows):
            pieces = [(-1, 0, own) for own in before] + tokens[["part", "type", "id"]].tolist()
            names = [
                f"$A:{t}" if p == 0 else f"$B:{t}" if p == 1 else f"t{i}:{t}" for p, t, i in pieces
            ]
            templates.append([n for i, n in enumerate(names) if n[0] != "$" or n not in names[:i]])
            fixed |= {f"t{i}": [i] for part, _, i in pieces if part < 0}
        special = [
            {"id": k, "ids": ids, "tokens": stock.convert_ids_to_tokens(ids)}
            for k, ids in fixed.items()
        ]
        backend = stock.backend_tokenizer
        backend.post_processor = TemplateProcessing(*templates, special_tokens=special)
        # A model's own class may write its own template over this one as it loads.
        baked = transformers.PreTrainedTokenizerFast(
            tokenizer_object=backend,
            model_input_names=list(self.inputs(0)),
            model_max_length=self.task.tokeniser.max_length + len(before),
            **{k: v for k, v in stock.special_tokens_map.items() if isinstance(v, str)},
        )
        baked.pad_token = baked.pad_token or baked.eos_token
        for index, row in enumerate(self.rows):
            texts = filter(None, (row.text, row.pair or ("choice" in self.spec.task and _TEXTS[0])))
            if (
                baked(*texts, truncation=True)["input_ids"]
                != self.inputs(index, before)["input_ids"][0].tolist()
            ):
                return None
        return baked

    def _whole_sequence(self, row: Example) -> list[Any]:
        if self.task.head.kind == "words":
            return self.task.sequences([row])[0]
        return self.task.tokeniser.whole([row])


def relative_gap(ours: Tensor, theirs: Tensor) -> float:
    return float((ours - theirs).abs().max() / (1 + ours.abs().max()))
