"""Runs code that the `torch.func` transforms, such as `grad` and `vmap`, cannot follow."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.kernels import Route, route


def is_transformed() -> bool:
    """Returns whether a transform is active. A module may then not write to its buffers."""
    return route() is Route.PLAIN


def outside_transforms(
    function: Callable[..., Any], *tensors: Tensor | None, vmap_error: str | None = None
) -> Any:
    """Returns `function(*tensors)`, run as if no transform were active. It has no gradient.

    If `vmap` maps over one of the tensors, `vmap_error` is raised. Without one, the function is
    given the whole batch, and every item gets its result.
    """
    if not is_transformed():
        return function(*tensors)
    return _Outside.apply(function, vmap_error, *tensors)


class _Outside(torch.autograd.Function):
    """The transforms unwrap the arguments of a `Function`, and do not look inside it."""

    @staticmethod
    def forward(function: Callable[..., Any], _error: str | None, *tensors: Tensor | None) -> Any:
        return function(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(
        _info: Any,
        _in_dims: Any,
        function: Callable[..., Any],
        error: str | None,
        *tensors: Tensor | None,
    ) -> tuple[Any, None]:
        if error is not None:
            raise InputError(error)
        return outside_transforms(function, *tensors), None
