"""The learning rate of each trained weight."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models import PromptedModel
from arpo.training._arguments import TrainingArguments

_STAGE_LR = 1e-3
_READOUT_FACTOR = 0.3  # a readout is fitted already, and takes smaller steps
_USUAL_HEAD_INPUT = 0.25
_MOST_HEAD_FACTOR = 5.0


def parameter_groups(
    model: PromptedModel, args: TrainingArguments, stage_weights: Sequence[nn.Parameter]
) -> list[dict[str, Any]]:
    """Returns AdamW's groups. `stage_weights` are those of the stages' losses."""
    tuning = model.tuning
    lr = tuning.learning_rate if args.lr is None else args.lr
    head_factor = tuning.head_lr_factor if args.head_lr_factor is None else args.head_lr_factor

    groups: list[dict[str, Any]] = []
    factors = tuning.rates()
    for weight, factor in factors.items():
        decay = args.weight_decay / factor
        groups.append({"params": [weight], "lr": lr * factor, "weight_decay": decay})
    special = {*factors, *model.head_parameters}
    others = [weight for weight in model.trained_parameters().values() if weight not in special]
    groups.append({"params": others, "lr": lr})
    groups.append({"params": model.head_parameters, "lr": lr * head_factor * head_rate(model)})
    if stage_weights:
        groups.append({"params": list(stage_weights), "lr": _STAGE_LR})
    return groups


def head_rate(model: PromptedModel) -> float:
    """Returns a further factor on the head's learning rate.

    Adam moves a logit in proportion to the head's input, and an encoder's untrained pooler shrinks
    that input. Such a head needs a higher rate.
    """
    if len(model.readouts) == len(model.heads):
        return _READOUT_FACTOR
    if model.backbone.family != "encoder" or any(head.kind != "sequence" for head in model.heads):
        return 1.0
    size = max(_head_input_size(model), _USUAL_HEAD_INPUT / _MOST_HEAD_FACTOR)
    return max(1.0, _USUAL_HEAD_INPUT / size)


@torch.no_grad()
def _head_input_size(model: PromptedModel) -> float:
    """Returns the mean absolute input of the head's first linear layer, on a made-up row."""
    sizes = []

    def measure(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        sizes.append(float(inputs[0].abs().mean()))

    head_weights = set(model.head_parameters)
    with contextlib.ExitStack() as hooks:
        for module in model.networks[0].modules():
            if isinstance(module, nn.Linear) and module.weight in head_weights:
                hooks.enter_context(module.register_forward_pre_hook(measure))
        model.run_a_sample(0)
    return sizes[0] if sizes else _USUAL_HEAD_INPUT
