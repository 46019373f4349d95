"""Reads the text's pooled state after each layer."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models._layers import body_of, input_stack, layers_of
from arpo.models._passes import Passes, Sequences, halves, masked_mean
from arpo.types import ModelOutput


class _Enough(Exception):
    """Leaves a forward pass that has no other way out."""


def pooled_by_layer(
    body: Any,
    sequences: Sequences,
    first_token: bool,
    is_last: Callable[[Tensor], bool] | None = None,
) -> Tensor:
    """Returns (layers, sequences, width). The pass stops where `is_last` accepts a state."""
    stack = input_stack(body)
    states: list[Tensor] = []

    def read(_: nn.Module, args: Any, output: Any) -> None:
        hidden = (output if isinstance(output, Tensor) else output[0]).float()
        pooled = hidden[:, 0] if first_token else masked_mean(hidden, sequences.mask)
        states.append(nn.functional.layer_norm(pooled, pooled.shape[-1:]))
        if is_last and is_last(states[-1]):
            raise _Enough

    types = {} if sequences.types is None else {"token_type_ids": sequences.types}
    with contextlib.ExitStack() as hooks, contextlib.suppress(_Enough):
        for layer in layers_of(stack):
            hooks.enter_context(layer.register_forward_hook(read))
        stack(inputs_embeds=sequences.embeddings, attention_mask=sequences.mask, **types)
    return torch.stack(states)


@dataclass
class TuningHeadPasses(Passes):
    """For a tuning that `replaces_head`, and so gives the logits itself."""

    first_token: bool

    def run(self, sequences: Sequences) -> ModelOutput:
        body = body_of(self.network)
        read_layers = functools.partial(pooled_by_layer, body, sequences, self.first_token)
        logits, features = self.tuning.answer(read_layers, self.head)
        return ModelOutput(logits, features, *halves(features))
