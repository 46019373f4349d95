"""Writes a `Readout` into transformers' own classifier, which reads position 0 through its head."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models._layers import is_linear, layers_of
from arpo.models._readout import Readout

# A gain and an offset at which the activation between a head's two layers is linear: near 0 for
# tanh, and far above it for ReLU and GELU.
_LINEAR_RANGES = ((0.02, 0.0), (1.0, 8.0), (5e-4, 0.0))
_DROWNS_THE_RESIDUAL = 1e5


def can_pool(config: Any) -> bool:
    """Whether one of the model's layers can be made to give the mean state."""
    return config.model_type in ("bert", "roberta", "xlm-roberta") and getattr(
        config, "position_embedding_type", "absolute"
    ) in ("absolute", None)


@torch.no_grad()
def make_pooling_layer(layer: Any) -> None:
    """Makes a BERT layer give, at every position, the layer norm of the mean of its inputs.

    Zero queries attend evenly, the values pass unchanged, and the feed-forward adds nothing.
    """
    for weight in layer.parameters():
        weight.data = torch.zeros_like(weight)
    attention = layer.attention
    nn.init.eye_(attention.self.value.weight)
    nn.init.eye_(attention.output.dense.weight).mul_(_DROWNS_THE_RESIDUAL)
    for norm in (attention.output.LayerNorm, layer.output.LayerNorm):
        nn.init.ones_(norm.weight)


@torch.no_grad()
def as_linear(readout: Readout) -> tuple[Tensor, Tensor]:
    """The (outputs, width) weight and the bias that give the same logits."""
    weight = (readout.invariant.double() / readout.scale[:, None]) @ readout.weight.double()
    centre = readout.centre.double()
    bias = readout.bias - centre @ weight
    if not readout.has_bias:
        weight, bias = weight + torch.outer(centre / centre.square().sum(), bias), 0 * bias
    return weight.T.float().contiguous().cpu(), bias.float().cpu()


@torch.no_grad()
def head_weights(readout: Readout, base: Any) -> Iterator[dict[str, Tensor]]:
    """Each setting of the classifier's head that may give the readout's logits."""
    weight, bias = as_linear(readout)
    layers = _head_layers(base)
    if len(layers) == 1:
        (name,) = layers
        yield {f"{name}.weight": weight} | ({f"{name}.bias": bias} if readout.has_bias else {})
    centre, scale = readout.centre.cpu(), readout.scale.cpu()
    if len(layers) == 2 and base.get_submodule(layers[0]).weight.shape == 2 * scale.shape:
        for gain, offset in _LINEAR_RANGES:
            second = weight * scale / gain
            yield {
                f"{layers[0]}.weight": (gain / scale).diag(),
                f"{layers[0]}.bias": offset - gain * centre / scale,
                f"{layers[1]}.weight": second,
                f"{layers[1]}.bias": bias + weight @ centre - offset * second.sum(1),
            }


def _head_layers(base: Any) -> list[str]:
    """The names of the linear layers that run after the last block."""
    names = {part: name for name, part in base.named_modules()}
    called: list[nn.Module] = []
    last_block = list(layers_of(base))[-1]
    with ExitStack() as hooks:
        for part in (*filter(is_linear, names), last_block):
            hooks.enter_context(part.register_forward_hook(lambda own, *_: called.append(own)))
        base(input_ids=torch.tensor([[5, 6]]))
    after = called[len(called) - called[::-1].index(last_block) :]
    return [names[part] for part in after if not names[part].endswith("project_out")]
