"""Puts a call that `torch.compile` cannot trace into the graph, as one operator that runs eagerly.

Grouping rows by label gives shapes that depend on the labels' values, which a graph cannot hold.
The operator returns the gradients with the values, so the call runs once, as it does in eager mode.

Import this module only while compiling, as it loads the compiler.
"""

import itertools
import operator
import weakref
from typing import Any

import torch
from torch import Tensor, nn

from arpo.kernels import compute_dtype

# An operator takes no Python objects, so it is given a component's `id`.
_components: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# A CUDA graph cannot record a call that waits for the device. torch 2.7 has no tag to say so.
_TAGS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []


def call_untraced(
    component: Any, x: Tensor, y: Tensor, given: Tensor | None, *, outputs: int = 1
) -> Tensor:
    """Returns the component's outputs, stacked as (outputs, ...), with their first derivatives.

    `x` and `y` are (..., rows, features), with the same leading dimensions.
    """
    inputs = [x, y]
    for name in _remember(component):
        inputs.append(operator.attrgetter(name)(component))
    if given is not None:
        inputs.append(given)
    is_recording = torch.is_grad_enabled() and getattr(component, "differentiable", True)
    wanted = [is_recording and tensor.requires_grad for tensor in inputs]
    detached = [tensor.detach() for tensor in inputs]
    values, *gradients = torch.ops.arpo.untraced(
        id(component), detached, wanted, outputs, is_recording
    )
    for place, tensor in enumerate(inputs):
        if wanted[place]:
            # This adds 0 to the values, and gives them the gradient.
            change = gradients[place] * (tensor - tensor.detach())
            values = values + change.reshape(*values.shape, -1).sum(-1).to(values)
    return values


@torch.compiler.assume_constant_result
def _remember(component: Any) -> tuple[str, ...]:
    """Returns `_weight_names`. It runs while the graph is traced, and so before the operator."""
    _components[id(component)] = component
    return _weight_names(component)


def _weight_names(component: Any) -> tuple[str, ...]:
    """Returns the names of a module's parameters, and of its other tensors, such as a bandwidth."""
    if not isinstance(component, nn.Module):
        return ()
    names = [name for name, _ in component.named_parameters()]
    for prefix, module in component.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, Tensor):
                names.append(f"{prefix}.{name}" if prefix else name)
    return tuple(names)


torch.library.define(
    "arpo::untraced",
    "(int key, Tensor[] inputs, bool[] wanted, int outputs, bool is_recording) -> Tensor[]",
    tags=_TAGS,
)


@torch.library.impl("arpo::untraced", "default")
def _operator(
    key: int, inputs: list[Tensor], wanted: list[bool], outputs: int, is_recording: bool
) -> list[Tensor]:
    """Returns the values, then their gradient in each input. One that is not `wanted` is empty."""
    component = _components[key]
    results = _empty_results(key, inputs, wanted, outputs, is_recording)
    values, *gradients = results
    # A compiled graph turns autograd off around its operators, and this turns it back on.
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        leaves = [tensor.detach() for tensor in inputs]
        for leaf in itertools.compress(leaves, wanted):
            leaf.requires_grad_()
        computed = _call(component, leaves).reshape(outputs, -1)
        # A batch item depends on its own rows alone, so one backward pass serves all the items.
        _fill_gradients(computed.sum(-1), leaves[:2], gradients[:2])
        _fill_gradients(computed.flatten(), leaves[2:], gradients[2:])
    values.copy_(computed.detach().view_as(values))
    return results


@torch.library.register_fake("arpo::untraced")
def _empty_results(
    key: int, inputs: list[Tensor], wanted: list[bool], outputs: int, is_recording: bool
) -> list[Tensor]:
    x, y, *shared = inputs
    shape = (outputs, *x.shape[:-2])
    results = [x.new_empty(shape, dtype=compute_dtype(x, y))]
    sizes = [x.shape[-2:], y.shape[-2:], *(tensor.shape for tensor in shared)]
    for tensor, size, is_wanted in zip(inputs, sizes, wanted, strict=True):
        results.append(tensor.new_empty((*shape, *size) if is_wanted else 0))
    return results


def _call(component: Any, inputs: list[Tensor]) -> Tensor:
    x, y, *shared = inputs
    weights = dict(zip(_weight_names(component), shared, strict=False))
    arguments = (x, y, *shared[len(weights) :])
    if weights:
        result = torch.func.functional_call(component, weights, arguments)
    else:
        result = component(*arguments)
    return result if isinstance(result, Tensor) else torch.stack(result)


def _fill_gradients(values: Tensor, leaves: list[Tensor], gradients: list[Tensor]) -> None:
    """Writes the gradient of each of the (k,) values into `gradients`, for leaves that want one."""
    wanted = [leaf.requires_grad for leaf in leaves]
    if not any(wanted):
        return
    leaves = list(itertools.compress(leaves, wanted))
    gradients = list(itertools.compress(gradients, wanted))
    for place, value in enumerate(values):
        parts = torch.autograd.grad(value, leaves, retain_graph=True, materialize_grads=True)
        for gradient, part in zip(gradients, parts, strict=True):
            gradient.view(len(values), -1)[place] = part.flatten()
