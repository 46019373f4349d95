"""Exports a run as a PEFT adapter."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from arpo.errors import ExportError
from arpo.inference._export.stock_model import StockModel, first_that_agrees
from arpo.inference._export.subject import CLASSIFIER, Subject
from arpo.inference._export.tokenizer import plain_tokenizer, templated_tokenizer
from arpo.models import REFUSALS, as_linear, body_of, can_pool, make_pooling_layer

_HEAD_FILE = "head.safetensors"
_BASE_FOLDER = "base"
_TASK_TYPES = {
    CLASSIFIER: "SEQ_CLS",
    "AutoModelForQuestionAnswering": "QUESTION_ANS",
    "AutoModelForCausalLM": "CAUSAL_LM",
    "AutoModelForSeq2SeqLM": "SEQ_2_SEQ_LM",
    "AutoModel": "FEATURE_EXTRACTION",
}


def write_adapter(subject: Subject, folder: Path) -> dict[str, Any]:
    """Saves the adapter and its tokenizer, and returns this format's entries of usage.json."""
    adapter, checks = to_peft(subject)
    backbone = subject.model.backbone
    # An export must not name a local folder, so it takes a copy of such a backbone along.
    holds_base = Path(backbone.name).is_absolute()
    if holds_base:
        base = subject.stock(adapter.auto_class)
        base.config.pad_token_id = adapter.network.config.pad_token_id
        if adapter.auto_class == CLASSIFIER:
            subject.describe_the_labels(base.config)
        base.save_pretrained(folder / _BASE_FOLDER)
        backbone.tokenizer.save_pretrained(folder / _BASE_FOLDER)
        adapter.network.peft_config["default"].base_model_name_or_path = f"./{_BASE_FOLDER}"
    adapter.network.save_pretrained(str(folder), save_embedding_layers=False)
    if adapter.separate_head:
        safetensors.torch.save_file(adapter.separate_head, folder / _HEAD_FILE)
    templated = templated_tokenizer(subject, adapter.padding_side)
    tokenizer = plain_tokenizer(subject, adapter.padding_side) if templated is None else templated
    tokenizer.save_pretrained(folder)
    return {
        "auto_class": adapter.auto_class,
        "head_file": _HEAD_FILE if adapter.separate_head else None,
        "pooling": backbone.pooling if adapter.separate_head else None,
        "base_folder": _BASE_FOLDER if holds_base else None,
        "has_tokenizer": templated is not None,
        "features": adapter.features,
        "feature_scale": adapter.feature_scale if adapter.features == "decoder" else None,
        "checks": checks,
    }


@torch.no_grad()
def to_peft(subject: Subject) -> tuple[StockModel, dict[str, Any]]:
    """Returns the adapter on its base, and the results of its checks."""
    try:
        with warnings.catch_warnings(action="ignore"):
            adapter = first_that_agrees(subject, _forms(subject))
            return adapter, adapter.checks()
    except (ExportError, *REFUSALS) as error:
        raise ExportError(f"This run cannot be exported to PEFT: {error}.") from error


def _forms(subject: Subject) -> Iterator[Callable[[], StockModel]]:
    """Yields a builder for each adapter that may equal the run, the most convenient first."""
    model = subject.model
    base = subject.stock(subject.auto_class)
    # PEFT can add a layer to a model, but not behind a prompt.
    has_layer_for_mean = model.skips_last_layer or (
        can_pool(base.config) and not model.tuning.length
    )
    is_causal_classifier = model.backbone.family == "causal" and subject.auto_class == CLASSIFIER
    if has_layer_for_mean or not subject.reads_the_mean:
        for head in subject.heads_for(base):
            if is_causal_classifier and model.tuning.length:
                yield functools.partial(_with_cached_prompt, subject, base, head)
            yield functools.partial(_with_stock_head, subject, base, head)
    elif is_causal_classifier and model.tuning.length:
        raise ExportError("its head reads the mean state of a causal model behind a prompt")
    is_encoder = model.backbone.family == "encoder"
    if subject.reads_the_mean or (is_encoder and model.readout(subject.index)):
        yield functools.partial(_with_separate_head, subject)


def _with_stock_head(subject: Subject, stock: Any, head: dict[str, Tensor]) -> StockModel:
    """Builds an adapter that holds transformers' head, with the weights `head`.

    Where the run reads the mean state, the adapter also holds a last layer that computes it.
    """
    model = subject.model
    base = copy.deepcopy(stock)
    base.load_state_dict(head, strict=False)
    options = _options(subject, subject.auto_class)
    saved = {_saved_module(name, base) for name in head}
    if subject.reads_the_mean:
        count = len(model.body.encoder.layer)
        saved |= {f"encoder.layer.{count}", f"encoder.layer.{count - 1}.output.LayerNorm"}
        if not model.skips_last_layer:
            options["layer_replication"] = [(0, count), (count - 1, count)]
    if saved:
        options["modules_to_save"] = sorted(saved)
    adapted = model.tuning.peft_adapter(model, base, **options)
    if subject.reads_the_mean:
        layers = body_of(base).encoder.layer
        make_pooling_layer(
            layers[-1].modules_to_save["default"],
            layers[-2].output.LayerNorm.modules_to_save["default"],
        )
    return StockModel(subject, adapted.eval(), subject.auto_class)


def _with_cached_prompt(subject: Subject, stock: Any, head: dict[str, Tensor]) -> StockModel:
    """Builds an adapter with a causal classifier's prompt as an equal prefix of keys and values.

    PEFT passes a prompt as embeddings, where transformers cannot see which token is the last before
    the padding. With a prefix it passes the tokens.
    """
    import peft

    prompted = _with_stock_head(subject, stock, head)
    config = prompted.network.peft_config["default"]
    if config.peft_type != peft.PeftType.PROMPT_TUNING:
        return prompted
    base = copy.deepcopy(stock)
    base.load_state_dict(head, strict=False)
    prompt = prompted.network.get_prompt(batch_size=1)
    cache = body_of(base)(inputs_embeds=prompt, use_cache=True).past_key_values
    keys_and_values = []
    for layer in cache.layers:
        keys_and_values += [layer.keys, layer.values]
    # From (2 * layers, heads, tokens, width) to PEFT's row for each token.
    prefix = torch.cat(keys_and_values).permute(2, 0, 1, 3).flatten(1)
    prefix_config = peft.PrefixTuningConfig(
        num_virtual_tokens=config.num_virtual_tokens,
        modules_to_save=config.modules_to_save,
        **_options(subject, CLASSIFIER),
    )
    adapted = peft.get_peft_model(base, prefix_config)
    adapted.prompt_encoder["default"].embedding.weight.copy_(prefix)
    return StockModel(subject, adapted.eval(), CLASSIFIER)


def _with_separate_head(subject: Subject) -> StockModel:
    """Builds an adapter on the bare backbone. The head is a linear layer, saved beside it."""
    model = subject.model
    readout = model.readout(subject.index)
    assert readout is not None
    weight, bias = as_linear(readout)
    base = subject.stock("AutoModel")
    adapted = model.tuning.peft_adapter(model, base, **_options(subject, "AutoModel"))
    head = {"weight": weight, "bias": bias}
    return StockModel(subject, adapted.eval(), "AutoModel", separate_head=head)


def _options(subject: Subject, auto_class: str) -> dict[str, Any]:
    return {"task_type": _TASK_TYPES[auto_class], "revision": subject.model.backbone.revision}


def _saved_module(name: str, base: Any) -> str:
    """Returns the module that PEFT must save for the weight `name`.

    That is a head as a whole, or a new layer of the body, such as a pooler that its files lacked.
    """
    is_in_body = name.startswith(f"{base.base_model_prefix}.")
    return name.rpartition(".")[0] if is_in_body else name.partition(".")[0]
