"""Times calls against each other, and formats the times for tables."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

K = TypeVar("K")
Call = Callable[[], object]


def interleaved(
    contenders: Mapping[K, Call], rounds: int = 9, burst: float = 0.05
) -> dict[K, float]:
    """Returns the median seconds of a call to each contender.

    Contenders take turns, so a drifting machine affects all alike. Each turn lasts about `burst`
    seconds, and each contender has `rounds` turns.
    """
    calls = {}
    for name, function in contenders.items():
        _seconds(function, 2)  # to warm up
        calls[name] = max(1, int(burst / _seconds(function, 1)))
    times: dict[K, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(_seconds(function, calls[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def with_backward(function: Callable[..., Tensor], *inputs: Tensor) -> Call:
    """Returns a call that runs forward and backward, with a dense upstream gradient."""
    upstream = torch.ones_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, upstream)


def duration(seconds: float) -> str:
    """Returns a time in the unit that suits it, such as "2.5 ms"."""
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    if seconds < 0.9995:  # more would round to 1e+03 ms
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.3g} s"


def ratios(seconds: Mapping[Any, float]) -> dict[Any, str]:
    """Returns table cells: the first contender's time, and each other's as a multiple of it."""
    first, *rivals = seconds
    cells = {first: duration(seconds[first])}
    for rival in rivals:
        cells[rival] = f"{seconds[rival] / seconds[first]:.1f}x"
    return cells


def _seconds(function: Call, calls: int) -> float:
    """Calls the function `calls` times, and returns the mean seconds of a call."""
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls
