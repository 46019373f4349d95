"""Finds, saves and loads the weights that training changes. The frozen ones are never stored."""

import contextlib
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from arpo.errors import RunError
from arpo.models._tunings import Tuning


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if weight.requires_grad}


def stored_tensors(model: nn.Module, readouts: nn.ModuleDict, tuning: Tuning) -> dict[str, Tensor]:
    """Returns what a run stores of the model: the trained parameters, and the fitted buffers."""
    tensors: dict[str, Tensor] = dict(trained_parameters(model))
    tensors.update(readouts.named_buffers("readouts"))
    tensors.update(_tuning_buffers(tuning))
    return {name: tensor for name, tensor in tensors.items() if tensor.numel()}


def load_readouts(readouts: nn.ModuleDict, weights: Mapping[str, Tensor]) -> None:
    """Loads those of `weights` that belong to a readout, whatever their widths."""
    readout: Any
    for index, readout in readouts.items():
        start = f"readouts.{index}."
        its_weights = {
            name.removeprefix(start): weight
            for name, weight in weights.items()
            if name.startswith(start)
        }
        if its_weights:
            readout.load(its_weights)


def load_stored_tensors(
    model: nn.Module, readouts: nn.ModuleDict, tuning: Tuning, weights: Mapping[str, Tensor]
) -> None:
    """Loads `stored_tensors`. Readouts and the tuning's buffers take the stored shapes."""
    with contextlib.suppress(RuntimeError):  # a misfit is named below
        load_readouts(readouts, weights)
    for name, buffer in _tuning_buffers(tuning).items():
        buffer.data = buffer.new_zeros(weights[name].shape) if name in weights else buffer[:0]
    if _shapes(stored_tensors(model, readouts, tuning)) != _shapes(weights):
        raise RunError("The saved weights do not fit this backbone. Has it changed since the run?")
    model.load_state_dict(weights, strict=False)


def _tuning_buffers(tuning: Tuning) -> dict[str, Tensor]:
    return dict(tuning.named_buffers("tuning")) if tuning.saves_buffers else {}


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in tensors.items()}
