"""Writes a linear head into transformers' own classifier, in weights that half precision holds."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models._layers import is_linear, layers_of
from arpo.models._readout import Readout

# In a pooling layer, the mean outweighs the residual by the product of these. Each fits in float16.
_VALUE_GAIN = 512.0
_OUTPUT_GAIN = 256.0
_LARGEST_ACTIVATION = 2.0**15  # float16 ends at 65,504
# Times this, a logit of 50 is where tanh is linear to within 0.02%.
_TANH_GAIN = 2.0**-11
# A gain and an offset at which an activation is linear in a standardised feature: near 0 for tanh,
# and far above it for ReLU and GELU.
_LINEAR_RANGES = ((0.02, 0.0), (1.0, 8.0), (5e-4, 0.0))

# The first layer's weight and bias, and then the second's.
_TwoLayers = tuple[Tensor, Tensor, Tensor, Tensor]


def can_pool(config: Any) -> bool:
    """Whether one of the model's layers can be made to give the mean state."""
    return config.model_type in ("bert", "roberta", "xlm-roberta") and getattr(
        config, "position_embedding_type", "absolute"
    ) in ("absolute", None)


@torch.no_grad()
def make_pooling_layer(layer: Any, norm_before: nn.LayerNorm) -> None:
    """Makes a BERT layer give, at every position, the layer norm of the mean of its inputs.

    Zero queries attend evenly, the values are magnified until they drown the residual, and the
    feed-forward adds nothing. `norm_before` gives the layer its inputs. It is scaled down so that
    the magnified mean cannot overflow in float16, which the layer's own norm undoes.
    """
    for weight in layer.parameters():
        weight.data = torch.zeros_like(weight)
    attention = layer.attention
    nn.init.eye_(attention.self.value.weight).mul_(_VALUE_GAIN)
    nn.init.eye_(attention.output.dense.weight).mul_(_OUTPUT_GAIN)
    for norm in (attention.output.LayerNorm, layer.output.LayerNorm):
        nn.init.ones_(norm.weight)

    # No entry of a normalised vector is larger than the root of its width.
    bounds = norm_before.weight.abs() * math.sqrt(len(norm_before.weight)) + norm_before.bias.abs()
    room = _LARGEST_ACTIVATION / (_VALUE_GAIN * _OUTPUT_GAIN * float(bounds.max()))
    shrink = 2.0 ** math.floor(math.log2(room))  # a power of two adds no rounding
    for weight in norm_before.parameters():
        weight.data = weight.data * shrink


@torch.no_grad()
def as_linear(head: Readout | nn.Linear) -> tuple[Tensor, Tensor]:
    """The (outputs, width) weight and the bias that give the same logits."""
    if isinstance(head, nn.Linear):
        offset = torch.zeros(head.out_features) if head.bias is None else head.bias
        return head.weight.float().cpu(), offset.float().cpu()
    invariant, mixing, scale, centre, bias = (
        part.cpu().double()
        for part in (head.invariant, head.weight, head.scale, head.centre, head.bias)
    )
    weight = (invariant / scale[:, None]) @ mixing
    bias = bias - centre @ weight
    if not head.has_bias:
        weight = weight + torch.outer(centre / centre.square().sum(), bias)
        bias = torch.zeros_like(bias)
    return weight.T.float().contiguous(), bias.float()


@torch.no_grad()
def head_weights(head: Readout | nn.Linear, base: Any) -> Iterator[dict[str, Tensor]]:
    """Each setting of the classifier's head that may give the same logits, the most exact first.

    A stock head is one linear layer, or two with an activation between them.
    """
    weight, bias = as_linear(head)
    layers = _head_layers(base)
    first = base.get_submodule(layers[0]) if layers else None
    if first is None or first.weight.shape[1] != weight.shape[1]:
        return
    if len(layers) == 1:
        setting = {f"{layers[0]}.weight": weight}
        if first.bias is not None:
            setting[f"{layers[0]}.bias"] = bias
        yield setting
    elif len(layers) == 2:
        units = len(first.weight)
        settings = list(_passing_logits(weight, bias, units))
        if isinstance(head, Readout) and units == weight.shape[1]:
            settings += _passing_features(weight, bias, head.centre.cpu(), head.scale.cpu())
        names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
        for values in settings:
            yield dict(zip(names, values, strict=True))


def _passing_logits(weight: Tensor, bias: Tensor, units: int) -> Iterator[_TwoLayers]:
    """The first layer computes the logits, and the second undoes what the activation does."""
    identity = torch.eye(len(weight))
    # The bias may be large. What half precision would round off it goes in the second layer.
    coarse_bias = bias.bfloat16().float()
    for_tanh = (_TANH_GAIN * identity, identity / _TANH_GAIN)
    # For ReLU and GELU, f(x) - f(-x) is exactly x.
    both_signs = torch.cat([identity, -identity])
    for spread, gather in (for_tanh, (both_signs, both_signs.T)):
        unused = units - len(spread)
        if unused >= 0:
            spread = nn.functional.pad(spread, (0, 0, 0, unused))
            gather = nn.functional.pad(gather, (0, unused))
            yield spread @ weight, spread @ coarse_bias, gather, bias - coarse_bias


def _passing_features(
    weight: Tensor, bias: Tensor, centre: Tensor, scale: Tensor
) -> Iterator[_TwoLayers]:
    """The first layer standardises the features. This takes any number of labels."""
    for gain, offset in _LINEAR_RANGES:
        second = weight * scale / gain
        second_bias = bias + weight @ centre - offset * second.sum(1)
        yield (gain / scale).diag(), offset - gain * centre / scale, second, second_bias


def _head_layers(base: Any) -> list[str]:
    """The names of the linear layers that run after the last block."""
    names = {part: name for name, part in base.named_modules()}
    called: list[nn.Module] = []
    last_block = list(layers_of(base))[-1]
    with ExitStack() as hooks:
        for part in (*filter(is_linear, names), last_block):
            hooks.enter_context(part.register_forward_hook(lambda ran, *_: called.append(ran)))
        base(input_ids=torch.tensor([[5, 6]]))
    after = called[len(called) - called[::-1].index(last_block) :]
    return [names[part] for part in after if not names[part].endswith("project_out")]
