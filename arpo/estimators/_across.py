"""Computes a penalty or an estimate on the rows of all the processes of `torch.distributed`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn

from arpo._component import Component
from arpo._torch import seeded
from arpo.errors import InputError, require
from arpo.estimators._mi.penalty import MIPenalty

_DTYPES = (
    torch.float64,
    torch.float32,
    torch.float16,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
)
_MOST_DIMENSIONS = 8


class AcrossProcesses(Component, nn.Module):
    """Calls a penalty or an estimator on the rows of all processes, which all get its value.

    Every process must make the call, and give the result the same weight in its loss. Once the
    gradients are averaged over the processes, as DDP does, they are those of one process on all
    the rows. Batches may differ in size, and may be empty. With one process it is the plain call.

    Before each call, the component's weights are set to those of the first process, so that
    critics stay in step.

    Args:
        component: A penalty, an MI estimator, an `MIPenalty`, or any other function whose tensor
            arguments hold one entry for each row.
        group: The process group. The default is all processes.

    Example:
        >>> features = torch.randn(64, 8, requires_grad=True)  # this process's rows
        >>> penalty = AcrossProcesses(HSIC(unbiased=True, normalize=True))
        >>> penalty(features, torch.arange(64) % 3).backward()
    """

    def __init__(
        self, component: Callable[..., Any], *, group: "distributed.ProcessGroup | None" = None
    ) -> None:
        super().__init__()
        require(
            callable(component) and not isinstance(component, type),
            f"AcrossProcesses takes a built component, such as HSIC(), got {component!r}.",
        )
        require(
            not isinstance(component, AcrossProcesses),
            "That component gathers its rows already. Gathering again would repeat them.",
        )
        self.component = component
        self.group = group
        self._calls = 0

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the component's own arguments, with this process's rows in each tensor."""
        if _size(self.group) == 1:
            return self.component(*args, **kwargs)
        arguments: dict[int | str, Any] = dict(enumerate(args))
        arguments.update(kwargs.items())
        names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
        require(bool(names), "AcrossProcesses needs tensors to gather, and was given none.")
        tensors = [arguments[name] for name in names]
        is_paired = not getattr(self.component, "compares_samples", False)
        arguments.update(zip(names, _gather(tensors, self.group, is_paired), strict=True))
        positional = [arguments[place] for place in range(len(args))]
        keywords = {name: arguments[name] for name in kwargs}

        state = self._state()
        _copy_from_first_process(state, self.group, tensors[0].device)
        self._calls += 1
        # A critic with dropout must drop the same units in every process.
        with seeded(self._calls) if state else contextlib.nullcontext():
            return self.component(*positional, **keywords)

    @staticmethod
    def gather(*tensors: Tensor, group: "distributed.ProcessGroup | None" = None) -> list[Tensor]:
        """Returns each tensor with the rows of all processes, in order of rank.

        Use it where several terms read the same rows. The gradient is as the class describes.
        """
        if _size(group) == 1:
            return list(tensors)
        return _gather(tensors, group, is_paired=True)

    def _state(self) -> list[Tensor]:
        module = self.component
        if isinstance(module, MIPenalty):
            module = module.estimator
        if not isinstance(module, nn.Module):
            return []
        return [*module.parameters(), *module.buffers()]


class _Layout(NamedTuple):
    """One process's tensor, as the others know it."""

    dtype: torch.dtype
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"

    def with_rows(self, rows: int, dim: int) -> "_Layout":
        shape = list(self.shape)
        shape[dim] = rows
        return _Layout(self.dtype, tuple(shape))


def _size(group: Any) -> int:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_world_size(group)
    return 1


def _gather(tensors: Sequence[Tensor], group: Any, is_paired: bool) -> list[Tensor]:
    """Every process checks the layouts of all, so an error is raised in each and none waits."""
    layouts = _exchange_layouts(tensors, group)
    # An empty batch often lacks the right shape and dtype, as `torch.tensor([])` does.
    models = [max(by_rank, key=_fullness) for by_rank in layouts]
    dims = [_row_dimension(model, models) for model in models]
    counts = list(map(_row_counts, layouts, models, dims))
    if is_paired and any(rows != counts[0] for rows in counts):
        raise InputError(
            "Within each process, all the tensors need equally many rows. By tensor and then by "
            f"process, they have {counts}."
        )
    return [
        _joined(local, model, dim, rows, group)
        for local, model, dim, rows in zip(tensors, models, dims, counts, strict=True)
    ]


def _exchange_layouts(tensors: Sequence[Tensor], group: Any) -> list[list[_Layout]]:
    """Returns the layouts by tensor, and then by rank."""
    headers = []
    for tensor in tensors:
        if tensor.dtype not in _DTYPES or not 1 <= tensor.ndim <= _MOST_DIMENSIONS:
            raise InputError(f"Cannot gather rows of {tensor.dtype} {tuple(tensor.shape)}.")
        padding = [0] * (_MOST_DIMENSIONS - tensor.ndim)
        headers.append([_DTYPES.index(tensor.dtype), tensor.ndim, *tensor.shape, *padding])
    local = torch.tensor(headers, device=tensors[0].device)
    layouts = []
    for by_rank in torch.stack(_all_gather(local, group), 1).tolist():
        layouts.append([_Layout(_DTYPES[kind], tuple(sizes[:n])) for kind, n, *sizes in by_rank])
    return layouts


def _fullness(layout: _Layout) -> tuple[bool, int]:
    return 0 not in layout.shape, len(layout.shape)


def _row_dimension(layout: _Layout, others: list[_Layout]) -> int:
    """Returns -2 for (..., n, d), and -1 for (n,), or for labels (..., n) beside such features."""
    ndim = len(layout.shape)
    if ndim == 1:
        return -1
    feature_ndims = [len(other.shape) for other in others if other.dtype.is_floating_point]
    return -1 if not layout.dtype.is_floating_point and ndim + 1 in feature_ndims else -2


def _row_counts(by_rank: list[_Layout], model: _Layout, dim: int) -> list[int]:
    counts = []
    for layout in by_rank:
        if 0 in layout.shape:
            counts.append(0)
        elif len(layout.shape) == len(model.shape) and (
            layout.with_rows(0, dim) == model.with_rows(0, dim)
        ):
            counts.append(layout.shape[dim])
        else:
            raise InputError(
                "The processes' tensors may differ only in their number of rows. Got "
                f"{', '.join(map(str, by_rank))}."
            )
    return counts


def _joined(local: Tensor, model: _Layout, dim: int, counts: list[int], group: Any) -> Tensor:
    """Returns the rows of all processes, with a gradient in this one's."""
    rank = distributed.get_rank(group)
    padded = local.new_zeros(model.with_rows(max(1, *counts), dim).shape, dtype=model.dtype)
    if counts[rank]:
        padded.narrow(dim, 0, counts[rank]).copy_(local.detach())
    padded_parts = _all_gather(padded, group)
    parts = [part.narrow(dim, 0, rows) for part, rows in zip(padded_parts, counts, strict=True)]
    if local.requires_grad:
        # A row's gradient arises only in its own process, and is then averaged over all of them.
        zeros = len(counts) * (local - local.detach())
        parts[rank] = parts[rank] + (zeros if counts[rank] else zeros.sum().to(model.dtype))
    return torch.cat(parts, dim)


def _all_gather(local: Tensor, group: Any) -> list[Tensor]:
    """Sends the tensor as bytes, since not every back end takes every dtype."""
    content = local.view(torch.uint8)
    parts = [torch.empty_like(content) for _ in range(_size(group))]
    distributed.all_gather(parts, content, group)
    return [part.view(local.dtype) for part in parts]


def _copy_from_first_process(state: list[Tensor], group: Any, device: torch.device) -> None:
    if not state:
        return
    contents = [tensor.detach().to(device).flatten().view(torch.uint8) for tensor in state]
    message = torch.cat(contents)
    distributed.broadcast(message, group=group, group_src=0)
    sizes = [len(content) for content in contents]
    for tensor, content in zip(state, message.split(sizes), strict=True):
        # Through `data`, so that an earlier call's graph can still be differentiated.
        tensor.data.copy_(content.clone().view(tensor.dtype).view_as(tensor))
