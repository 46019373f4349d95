import statistics
import time

import torch


def _seconds(function, calls):
    start = time.perf_counter()
    for _ in range(calls):
        function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def interleaved(contenders, rounds=9, burst=0.05):
    """Median seconds a call. Contenders take turns, so a drifting machine affects all alike."""
    calls = {}
    for name, function in contenders.items():
        _seconds(function, 2)
        calls[name] = max(1, int(burst / _seconds(function, 1)))
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            times[name].append(_seconds(function, calls[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds):
    return (
        f"{seconds * 1e6:.0f} µs"
        if seconds < 1e-3
        else f"{seconds * 1e3:.3g} ms"
        if seconds < 0.9995
        else f"{seconds:.3g} s"
    )


def ratios(seconds):
    """Table cells: the first contender's time, and how many times longer each other one takes."""
    (ours, time_taken), *rivals = seconds.items()
    return {ours: duration(time_taken)} | {name: f"{t / time_taken:.1f}x" for name, t in rivals}
