"""Finds a transformer's parts by its structure, so that no model needs a table."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"  # GPT-2's linear


def stacks_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.ModuleList]]:
    """Yields each outermost list that holds linear layers, with its dotted path."""
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList) and any(map(is_linear, child.modules())):
            yield prefix + name, child
        else:
            yield from stacks_of(child, f"{prefix}{name}.")


def layers_of(module: nn.Module) -> Iterator[nn.Module]:
    """Yields the repeated blocks of every stack."""
    for _, stack in stacks_of(module):
        yield from stack


def body_of(network: Any) -> Any:
    """Returns the network without its head. For an encoder-decoder that may be all of it."""
    if network.base_model is network and not network.config.is_encoder_decoder:
        return network.get_decoder()
    return network.base_model


def input_stack(body: Any) -> nn.Module:
    """Returns the part that reads the prefix and the text."""
    return body.get_encoder() if body.config.is_encoder_decoder else body


def recompute_layers(body: nn.Module) -> None:
    """Gradient checkpointing. transformers' own needs training mode, which turns dropout on."""
    for layer in layers_of(body):
        if getattr(layer.forward, "func", None) is not _recomputed:
            layer.forward = functools.partial(_recomputed, layer.forward)


def _recomputed(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    return checkpoint(functools.partial(forward, **kwargs), *args, use_reentrant=False)
