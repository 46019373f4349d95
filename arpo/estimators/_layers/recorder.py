"""Runs a model on a batch, and keeps one Gram matrix for each of its layers."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from arpo.errors import InputError, require
from arpo.estimators._layers.choice import Layers, as_selectors, choose_layers
from arpo.registry import takes

Inputs = Tensor | Mapping[str, Any]
Pool = Callable[[Tensor, Tensor | None], Tensor]


def model_inputs(batch: Any) -> Inputs:
    """Returns the tensor or the keyword arguments in a batch. Of (inputs, labels), the inputs."""
    if isinstance(batch, list | tuple) and batch:
        batch = batch[0]
    require(
        isinstance(batch, Tensor | Mapping),
        "A batch must be a tensor, a dict of the model's arguments, or a tuple that starts with "
        f"one of those, got {type(batch).__name__}. Pass prepare= to convert it.",
    )
    return batch


def count_rows(inputs: Inputs) -> int:
    values = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    for value in values:
        if isinstance(value, Tensor) and value.ndim:
            return len(value)
    raise InputError("A batch has no tensor with rows. Give a tokenizer return_tensors='pt'.")


class GramRecorder:
    """Turns each layer's output into the (rows, rows) inner products of the batch's rows.

    That is done inside the layer's hook. So no output is kept, and an in-place activation that
    comes next cannot change what was recorded.

    Attributes:
        unmasked: The layers whose padding could not be left out, as the mask did not fit them.
    """

    def __init__(self, model: nn.Module, layers: Layers | None, pool: Pool | None) -> None:
        require(isinstance(model, nn.Module), f"Expected an nn.Module, got {type(model).__name__}.")
        selectors = as_selectors(layers)
        self._model = model
        self._layers = choose_layers(model, selectors)
        self._required = [name for name in self._layers if name in selectors]
        self._pool = pool
        self.unmasked: set[str] = set()

    def __call__(self, inputs: Inputs) -> dict[str, Tensor]:
        """Returns the Gram matrices in the order in which the layers finished."""
        rows = count_rows(inputs)
        grams: dict[str, Tensor] = {}
        calls: Counter[str] = Counter()
        names = {module: name for name, module in self._layers.items()}
        mask = _token_mask(inputs, "attention_mask")

        def start_decoding(*_: Any) -> None:
            nonlocal mask
            mask = _token_mask(inputs, "decoder_attention_mask")

        def record(module: nn.Module, _: Any, output: Any) -> None:
            name = names[module]
            calls[name] += 1
            features = self._features(name, output, mask, rows)
            if features is not None:
                label = name if calls[name] == 1 else f"{name}#{calls[name]}"
                grams[label] = _gram(features)

        with contextlib.ExitStack() as hooks, _evaluating(self._model), _eager(), torch.no_grad():
            for module in self._layers.values():
                hooks.enter_context(module.register_forward_hook(record))
            encoder = _encoder_before_decoder(self._model)
            if encoder is not None:
                hooks.enter_context(encoder.register_forward_hook(start_decoding))
            self._run(inputs)

        for name in self._required:
            require(name in calls, f"The layer {name!r} was not called in the forward pass.")
        require(
            bool(grams),
            f"No layer of {type(self._model).__name__} gave an output with the batch's {rows} rows "
            "as its first dimension.",
        )
        return grams

    def _run(self, inputs: Inputs) -> None:
        parameter = next(self._model.parameters(), None)
        device = None if parameter is None else parameter.device

        def copied(value: Any) -> Any:
            # A model may change its input in place, and the other model must not see that.
            return value.to(device, copy=True) if isinstance(value, Tensor) else value

        if isinstance(inputs, Tensor):
            self._model(copied(inputs))
        else:
            keys = [key for key in inputs if takes(self._model.forward, key)]
            self._model(**{key: copied(inputs[key]) for key in keys})

    def _features(self, name: str, output: Any, mask: Tensor | None, rows: int) -> Tensor | None:
        """Returns the layer's (rows, ...) features, or None if it has none and may be left out."""
        features = _first_tensor(output)
        if features is not None:
            if features.ndim == 3 and _is_time_first(self._layers[name]):
                features = features.transpose(0, 1)
            features = self._pooled(name, features, mask)
            if features.shape[:1] == (rows,):
                return features
        if name in self._required:
            got = type(output).__name__ if features is None else tuple(features.shape)
            raise InputError(
                f"The layer {name!r} must give a tensor with the batch's {rows} rows as its first "
                f"dimension, got {got}. Pass pool= to reshape a tensor."
            )
        return None

    def _pooled(self, name: str, features: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None:
            mask = mask.to(features.device)
        if self._pool is not None:
            return self._pool(features, mask)
        if mask is None or features.ndim < 3 or len(features) != len(mask):
            return features
        if features.shape[:-1] == mask.shape:
            return _mean_of_tokens(features, mask)
        if not mask.all():
            self.unmasked.add(name)
        return features


def _token_mask(inputs: Inputs, key: str) -> Tensor | None:
    """Returns the (rows, tokens) mask of the real tokens, if the batch has one."""
    if isinstance(inputs, Tensor):
        return None
    if inputs.get("src_key_padding_mask") is not None:
        return inputs["src_key_padding_mask"] == 0
    mask = inputs.get(key)
    return mask != 0 if isinstance(mask, Tensor) and mask.ndim == 2 else None


def _encoder_before_decoder(model: Any) -> nn.Module | None:
    """Returns the encoder of a Hugging Face encoder-decoder model, and None for any other."""
    config = getattr(model, "config", None)
    if getattr(config, "is_encoder_decoder", False) and hasattr(model, "get_encoder"):
        return model.get_encoder()
    return None


def _first_tensor(output: Any) -> Tensor | None:
    """Returns the output itself, or the first tensor in a tuple, a dict or a `ModelOutput`."""
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, list | tuple):
        # A model that is given labels puts its loss first.
        tensors = [item for item in output if isinstance(item, Tensor) and item.ndim]
        return tensors[0] if tensors else None
    return output if isinstance(output, Tensor) else None


def _is_time_first(module: nn.Module) -> bool:
    """Returns whether it is a recurrent or attention layer of torch with `batch_first=False`."""
    return not getattr(getattr(module, "self_attn", module), "batch_first", True)


def _at_least_float32(features: Tensor) -> Tensor:
    return features.to(torch.promote_types(features.dtype, torch.float32))


def _mean_of_tokens(states: Tensor, mask: Tensor) -> Tensor:
    real = torch.where(mask[..., None], _at_least_float32(states), 0)  # padding may hold NaN
    return real.sum(1) / mask.sum(1, keepdim=True).clamp_min(1)


def _gram(features: Tensor) -> Tensor:
    flat = _at_least_float32(features).reshape(len(features), -1)
    # HSIC ignores a shift. This one keeps a large mean from swamping the products in float32, and
    # makes a constant layer exactly 0.
    shifted = flat - flat[0]
    with torch.autocast(shifted.device.type, enabled=False):
        return shifted @ shifted.T


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Puts every module in evaluation mode, and then back in the mode that it had.

    The flags are set directly, because some overrides of `train` change the weights.
    """
    in_training = [module for module in model.modules() if module.training]
    for module in in_training:
        module.training = False
    try:
        yield
    finally:
        for module in in_training:
            module.training = True


@contextlib.contextmanager
def _eager() -> Iterator[None]:
    """Turns off compiled code, which skips new hooks, and `nn.Transformer`'s nested tensors."""
    with contextlib.ExitStack() as stack:
        attention = torch.backends.mha
        stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
