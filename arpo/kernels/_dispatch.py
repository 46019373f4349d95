"""Chooses a back end for a tensor, and the way to reach it."""

import enum
import importlib.util
import os
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Parameter

from arpo.errors import ConfigError, unknown
from arpo.kernels import _cpu, _gpu, _tiled
from arpo.kernels._spec import Backend

_BACKENDS: dict[str, Backend] = {"cpu": _cpu, "triton": _gpu, "torch": _tiled}

forced = os.environ.get("ARPO_BACKEND") or None
if forced is not None and forced not in _BACKENDS:
    raise ConfigError(unknown("ARPO_BACKEND", forced, _BACKENDS))


def backend(x: Tensor) -> str:
    """Returns the back end that runs for `x`: "cpu" (compiled), "triton" or "torch" (tiled).

    Example:
        >>> backend(torch.ones(4, 2)) in ("cpu", "torch")
        True
    """
    if x.is_cpu and _cpu.available and forced in (None, "cpu"):
        return "cpu"
    wants_triton = forced == "triton" or (forced is None and x.is_cuda)
    if wants_triton and x.dtype != torch.float64 and _has_triton() and not _gpu.failed:
        return "triton"
    return "torch"


def implementation(x: Tensor) -> Backend:
    """Returns the module of the back end that runs for `x`."""
    return _BACKENDS[backend(x)]


@cache
def _has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


class Route(enum.Enum):
    """The way by which a call reaches its back end."""

    DIRECT = enum.auto()  # straight to the back end: the dispatcher costs more than a small call
    OPERATOR = enum.auto()  # through torch.ops.arpo, which tracers and tensor subclasses can see
    PLAIN = enum.auto()  # through ordinary PyTorch, which every transform can differentiate


def route(*tensors: object) -> Route:
    """Returns the route for a call on these arguments. Any that is not a tensor is ignored."""
    required = _required_route()
    if required is not None:
        return required
    for tensor in tensors:
        kind = type(tensor)  # `isinstance` is slow on Tensor, so the usual types are told by `is`
        if kind is Tensor or kind is Parameter:
            if tensor.is_meta:  # type: ignore[attr-defined]
                return Route.OPERATOR
        elif tensor is not None and kind is not float and isinstance(tensor, Tensor):
            return Route.OPERATOR
    return Route.DIRECT


def goes_straight_to_cpp() -> bool:
    """Returns whether ordinary CPU tensors take the direct route to the compiled back end."""
    return _cpu.available and forced in (None, "cpu") and _required_route() is None


def _required_route() -> Route | None:
    """Returns the route that an active transform or tracer needs, or None if none is active.

    Only private functions of torch can tell. If a release lacks one, the plain route is safe.
    """
    try:
        if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
            return Route.PLAIN
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            return Route.OPERATOR
        return Route.OPERATOR if torch._C._is_tracing() else None
    except AttributeError:
        return Route.PLAIN


def may_be_batched(gradient: Tensor) -> bool:
    """Returns whether a gradient may have a hidden batch dimension, as under `is_grads_batched`.

    Only a private function of torch can rule that out.
    """
    try:
        return torch._C._functorch.is_legacy_batchedtensor(gradient)
    except AttributeError:
        return True


def bare_apply(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """Returns `function.apply` without its Python wrapper, to save time on small calls.

    The wrapper only looks for the transforms that `route` has already ruled out.
    """
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]
