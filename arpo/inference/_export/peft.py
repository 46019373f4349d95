"""The run as a PEFT adapter."""

import copy
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from arpo.errors import ExportError
from arpo.inference._export.subject import Subject, relative_gap
from arpo.models import REFUSALS, as_linear, body_of, can_pool, head_weights, make_pooling_layer

_HEAD_FILE, _BASE_FOLDER = "head.safetensors", "base"
_TASK_TYPES = {
    "AutoModelForSequenceClassification": "SEQ_CLS",
    "AutoModelForQuestionAnswering": "QUESTION_ANS",
    "AutoModelForCausalLM": "CAUSAL_LM",
    "AutoModelForSeq2SeqLM": "SEQ_2_SEQ_LM",
    "AutoModel": "FEATURE_EXTRACTION",
}


class Adapter(NamedTuple):
    model: Any  # PEFT's
    auto_class: str  # the name of the class that its base loads with
    # Where that class cannot hold the head: the "weight" and "bias" that read the pooled state.
    separate_head: dict[str, Tensor] | None = None


def write_adapter(subject: Subject, folder: Path) -> dict[str, Any]:
    adapted, auto_class, separate_head = to_peft(subject)
    backbone, config = subject.model.backbone, adapted.peft_config["default"]
    # PEFT's automatic loader reads the number of labels from the base, and from nowhere else.
    if (
        needs_base := "Sequence" in auto_class
        and backbone.config.num_labels != subject.task.head.outputs
    ):
        base = subject.stock(auto_class)
        subject.name_the_labels(base.config)
        base.save_pretrained(folder / _BASE_FOLDER)
        config.base_model_name_or_path, config.revision = (
            str(subject.destination / _BASE_FOLDER),
            None,
        )
    adapted.save_pretrained(str(folder), save_embedding_layers=False)
    if separate_head:
        safetensors.torch.save_file(separate_head, folder / _HEAD_FILE)
    if tokenizer := subject.tokenizer():
        tokenizer.save_pretrained(folder)
    return {
        "auto_class": auto_class,
        "head_file": _HEAD_FILE if separate_head else None,
        "pooling": backbone.pooling if separate_head else None,
        "base_folder": _BASE_FOLDER if needs_base else None,
        "has_tokenizer": tokenizer is not None,
    }


@torch.no_grad()
def to_peft(subject: Subject) -> Adapter:
    gap = math.inf
    try:
        with warnings.catch_warnings(action="ignore"):
            for adapter in _candidates(subject):
                if (gap := _gap(subject, adapter)) <= subject.tolerance:
                    return adapter
        cause = f"on this architecture, PEFT's logits differ from the run's by {gap:.1%}"
    except ExportError as error:
        cause = str(error)
    except REFUSALS as error:
        cause = f"PEFT does not run it on this architecture ({error})"
    raise ExportError(f"This run cannot be exported to PEFT: {cause}.")


def _candidates(subject: Subject) -> Iterator[Adapter]:
    """The forms that may be equal to the run, the most convenient first."""
    model, auto_class = subject.model, subject.auto_class
    base, readout = subject.stock(auto_class), model.readout(subject.index)
    if readout is None:
        yield Adapter(_adapted(subject, base, auto_class, subject.own_head(base)), auto_class)
        return
    pools = model.backbone.family == "encoder" and model.backbone.pooling == "mean"
    if not pools or model.skips_last_layer or (can_pool(base.config) and not model.tuning.length):
        for head in head_weights(readout, base):
            yield Adapter(
                _adapted(subject, copy.deepcopy(base), auto_class, head, pools), auto_class
            )
    if model.backbone.family == "encoder":
        separate = dict(zip(("weight", "bias"), as_linear(readout), strict=True))
        yield Adapter(
            _adapted(subject, subject.stock("AutoModel"), "AutoModel", {}), "AutoModel", separate
        )


def _adapted(
    subject: Subject, base: Any, auto_class: str, head: dict[str, Tensor], pools: bool = False
) -> Any:
    """With `pools`, the last layer gives the mean state. It is new, unless the run skips it."""
    model, saved = subject.model, {_saved_module(name, base) for name in head}
    base.load_state_dict(head, strict=False)
    options: dict[str, Any] = {
        "task_type": _TASK_TYPES[auto_class],
        "revision": model.backbone.revision,
    }
    if pools:
        count = len(model.body.encoder.layer)
        saved.add(f"encoder.layer.{count}")
        if not model.skips_last_layer:
            options["layer_replication"] = [(0, count), (count - 1, count)]
    if saved:
        options["modules_to_save"] = sorted(saved)
    adapted = model.tuning.peft_adapter(model, base, **options)
    if pools:
        make_pooling_layer(body_of(base).encoder.layer[-1].modules_to_save["default"])
    return adapted.eval()


def _saved_module(name: str, base: Any) -> str:
    """A head as a whole, or a new layer of the body, such as a pooler that its files lacked."""
    inside = name.startswith(f"{base.base_model_prefix}.")
    return name.rpartition(".")[0] if inside else name.partition(".")[0]


def _gap(subject: Subject, adapter: Adapter) -> float:
    if not adapter.separate_head:
        return subject.gap(adapter.model)
    states = adapter.model(**subject.inputs(0)).last_hidden_state[0]
    mean = torch.nn.functional.layer_norm(states.mean(0), states.shape[1:], eps=1e-12)
    pooled = mean if subject.model.backbone.pooling == "mean" else states[0]
    return relative_gap(
        subject.logits[0], torch.nn.functional.linear(pooled, **adapter.separate_head)
    )
