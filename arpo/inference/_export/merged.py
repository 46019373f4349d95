"""The run as one stock transformers model, with its tuning merged into the weights."""

import copy
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ExportError
from arpo.inference._export.subject import Subject
from arpo.models import REFUSALS, body_of, can_pool, head_weights, make_pooling_layer

_CLASSIFIER = "AutoModelForSequenceClassification"


@torch.no_grad()
def write_merged(subject: Subject, folder: Path) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            network, tokenizer, auto_class = _checked(subject)
    except (ExportError, *REFUSALS) as error:
        other = "onnx" if subject.model.backbone.family == "encoder" else "peft"
        raise ExportError(
            f"This run cannot be exported to transformers: {error}. Try --format {other}."
        ) from error
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return {"auto_class": auto_class, "label_token_ids": None, "mean": None, "deviation": None}


def _checked(subject: Subject) -> tuple[Any, Any, str]:
    task, model = subject.task, subject.model
    auto_class = subject.auto_class
    if task.labels and model.backbone.family == "encoder_decoder":
        raise ExportError(
            "transformers has no classifier that reads an encoder-decoder's label words"
        )
    auto_class = _CLASSIFIER if task.labels else auto_class
    network, tokenizer = subject.stock(auto_class), copy.deepcopy(model.backbone.tokenizer)
    body_of(network).load_state_dict(merged_weights(model.body), strict=False)
    prompt = _add_prompt_tokens(subject, network, tokenizer) if model.tuning.length else ()
    if (
        model.readout(subject.index)
        and model.backbone.family == "encoder"
        and model.backbone.pooling == "mean"
    ):
        _add_pooling_layer(network, replaces_last=model.skips_last_layer)
    if (tokenizer := subject.tokenizer(prompt, tokenizer)) is None:
        raise ExportError("this tokenizer cannot add the run's template by itself")
    network.config.pad_token_id = tokenizer.pad_token_id
    gap = math.inf
    for head in _heads(subject, network):
        network.load_state_dict(head, strict=False)
        if (gap := subject.gap(network, prompt)) <= subject.tolerance:
            if task.layout == "regression":
                _scale_the_output(network, list(head), **subject.spec.facts)
            if auto_class == _CLASSIFIER:
                subject.name_the_labels(network.config)
            return network, tokenizer, auto_class
    raise ExportError(
        f"with {type(model.tuning).__name__} on this architecture, its logits would differ from "
        f"the run's by {gap:.1%}"
    )


def merged_weights(body: Any) -> dict[str, Tensor]:
    """The weights of a body that a tuning has changed, under their stock names."""
    weights = {name: own for name, own in body.named_parameters() if own.requires_grad}
    for name, part in body.named_modules():
        if hasattr(part, "get_delta_weight"):  # a layer of PEFT's
            weights[f"{name}.weight"] = part.base_layer.weight + part.get_delta_weight("default")
    return weights


def _add_prompt_tokens(subject: Subject, network: Any, tokenizer: Any) -> tuple[int, ...]:
    """Each vector of the prompt becomes a token, which the tokenizer puts before every text."""
    prefix = subject.model.tuning.prefix()
    names = [f"<|prompt_{index}|>" for index in range(len(prefix))]
    tokenizer.add_tokens(names, special_tokens=True)
    ids = tokenizer.convert_tokens_to_ids(names)
    if len(tokenizer) > len(network.get_input_embeddings().weight):
        network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.get_input_embeddings().weight[ids] = prefix.cpu()
    return tuple(ids)


def _add_pooling_layer(network: Any, *, replaces_last: bool) -> None:
    if not can_pool(network.config):
        raise ExportError(f"a {network.config.model_type} classifier cannot read the mean state")
    layers = body_of(network).encoder.layer
    if not replaces_last:
        layers.append(copy.deepcopy(layers[-1]))
        network.config.num_hidden_layers += 1
    make_pooling_layer(layers[-1])


def _heads(subject: Subject, network: Any) -> Iterator[dict[str, Tensor]]:
    model, head = subject.model, subject.task.head
    if readout := model.readout(subject.index):
        yield from head_weights(readout, network)
    elif head.kind == "words":
        vocabulary: Any = model.networks[subject.index]
        yield {"score.weight": vocabulary.get_output_embeddings().weight[list(head.words)]}
    else:
        yield subject.own_head(network)


def _scale_the_output(network: Any, head: list[str], *, mean: float, deviation: float) -> None:
    """The run's head gives standard deviations from the mean."""
    if not head[-1].endswith(".bias"):
        raise ExportError("this architecture's head has no bias to hold a regression's mean")
    last = network.get_submodule(head[-1].removesuffix(".bias"))
    last.weight.mul_(deviation)
    last.bias.mul_(deviation).add_(mean)
