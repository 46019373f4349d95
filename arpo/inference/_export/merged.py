"""Exports a run as one stock transformers model, with its tuning merged into the weights."""

import copy
import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ExportError
from arpo.inference._export.stock_model import StockModel, first_that_agrees
from arpo.inference._export.subject import CLASSIFIER, Subject
from arpo.inference._export.tokenizer import templated_tokenizer, with_tokens
from arpo.models import REFUSALS, body_of, can_pool, make_pooling_layer


@torch.no_grad()
def write_merged(subject: Subject, folder: Path) -> dict[str, Any]:
    """Saves the model and its tokenizer, and returns this format's entries of usage.json."""
    try:
        with warnings.catch_warnings(action="ignore"):
            merged = _merged(subject)
            tokenizer = templated_tokenizer(subject, merged.padding_side, _prompt_tokens(subject))
            if tokenizer is None:
                raise ExportError("this tokenizer cannot add the run's template by itself")
            checks = merged.checks()
    except (ExportError, *REFUSALS) as error:
        alternative = "onnx" if subject.model.backbone.family == "encoder" else "peft"
        raise ExportError(
            f"This run cannot be exported to transformers: {error}. Try --format {alternative}."
        ) from error
    merged.network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {
        "auto_class": merged.auto_class,
        "has_tokenizer": True,
        "prompt_token_ids": list(merged.prompt_ids) if merged.prompt_ids else None,
        "label_token_ids": None,
        "mean": None,
        "deviation": None,
        "features": merged.features,
        "checks": checks,
    }


def _merged(subject: Subject) -> StockModel:
    task = subject.task
    model = subject.model
    auto_class = subject.auto_class
    if task.labels:
        if model.backbone.family == "encoder_decoder":
            raise ExportError(
                "transformers has no classifier that reads an encoder-decoder's label words"
            )
        auto_class = CLASSIFIER
    network = subject.stock(auto_class)
    body_of(network).load_state_dict(merged_weights(model.body), strict=False)
    prompt_ids = _embed_the_prompt(subject, network) if model.tuning.length else ()
    if subject.reads_the_mean:
        _add_pooling_layer(network, replaces_last=model.skips_last_layer)
    if auto_class == CLASSIFIER:
        subject.describe_the_labels(network.config)

    head_names: list[str] = []  # of the head that was loaded last, which is the one that agrees

    def with_head(head: dict[str, Tensor]) -> StockModel:
        network.load_state_dict(head, strict=False)
        head_names[:] = head
        return StockModel(subject, network, auto_class, prompt_ids)

    forms = (functools.partial(with_head, head) for head in _heads(subject, network))
    merged = first_that_agrees(subject, forms)
    if task.layout == "regression":
        return _in_target_units(merged, head_names[-1])
    return merged


def merged_weights(body: Any) -> dict[str, Tensor]:
    """Returns the weights of a body that a tuning has changed, under their stock names."""
    weights = {name: weight for name, weight in body.named_parameters() if weight.requires_grad}
    for name, part in body.named_modules():
        if hasattr(part, "get_delta_weight"):  # a layer of PEFT's
            weights[f"{name}.weight"] = part.base_layer.weight + part.get_delta_weight("default")
    return weights


def _prompt_tokens(subject: Subject) -> list[str]:
    return [f"<|prompt_{index}|>" for index in range(subject.model.tuning.length)]


def _embed_the_prompt(subject: Subject, network: Any) -> tuple[int, ...]:
    """Adds each vector of the prompt to the vocabulary, and returns the new tokens' ids.

    The export's tokenizer puts them before every text.
    """
    tokens = _prompt_tokens(subject)
    tokenizer = with_tokens(subject.model.backbone.tokenizer, tokens)
    ids = tokenizer.convert_tokens_to_ids(tokens)
    if len(tokenizer) > len(network.get_input_embeddings().weight):
        network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.get_input_embeddings().weight[ids] = subject.model.tuning.prefix().cpu()
    if subject.task.head.kind == "tokens":  # the new tokens are in the output vocabulary too
        network.generation_config.suppress_tokens = ids
        network.generation_config.renormalize_logits = True
    return tuple(ids)


def _add_pooling_layer(network: Any, *, replaces_last: bool) -> None:
    """Gives the encoder a last layer that computes the mean state, for the stock head to read."""
    if not can_pool(network.config):
        raise ExportError(f"a {network.config.model_type} classifier cannot read the mean state")
    layers = body_of(network).encoder.layer
    if not replaces_last:
        layers.append(copy.deepcopy(layers[-1]))
        network.config.num_hidden_layers += 1
    make_pooling_layer(layers[-1], layers[-2].output.LayerNorm)


def _heads(subject: Subject, network: Any) -> Iterator[dict[str, Tensor]]:
    """Yields the sets of weights for the network's head that may equal the run's head."""
    head = subject.task.head
    if head.kind == "words":
        language_model: Any = subject.model.networks[subject.index]
        yield {"score.weight": language_model.get_output_embeddings().weight[list(head.words)]}
    else:
        yield from subject.heads_for(network)


def _in_target_units(merged: StockModel, last_weight: str) -> StockModel:
    """Rescales a regression's last layer from standard scores to the targets' units."""
    if not last_weight.endswith(".bias"):
        raise ExportError("this architecture's head has no bias to hold a regression's mean")
    mean = merged.subject.spec.facts["mean"]
    deviation = merged.subject.spec.facts["deviation"]
    layer = merged.network.get_submodule(last_weight.removesuffix(".bias"))
    layer.weight.mul_(deviation)
    layer.bias.mul_(deviation).add_(mean)
    return replace(merged, mean=mean, deviation=deviation)
