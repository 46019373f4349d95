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
    """Median seconds a call. Contenders take turns, so a drifting machine affects all alike."""
    calls = {}
    for name, function in contenders.items():
        _seconds(function, 2)
        calls[name] = max(1, int(burst / _seconds(function, 1)))
    times: dict[K, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(_seconds(function, calls[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def with_backward(function: Callable[..., Tensor], *inputs: Tensor) -> Call:
    """A call that runs forward and backward, with a dense upstream gradient."""
    upstream = torch.ones_like(function(*inputs))
    return lambda: torch.autograd.grad(function(*inputs), inputs, upstream)


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratios(seconds: Mapping[Any, float]) -> dict[Any, str]:
    """Table cells: the first contender's time, and how many times longer each other one takes."""
    (ours, time_taken), *rivals = seconds.items()
    return {ours: duration(time_taken)} | {name: f"{t / time_taken:.1f}x" for name, t in rivals}


def _seconds(function: Call, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls
