"""Starts a Triton kernel, with the tile sizes that suit the problem."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

# A kernel's tile sizes, in capitals, and Triton's own launch options, in lower case.
Sizes = dict[str, int]
Grid = Callable[[Sizes], tuple[int, ...]]

# Kernels are tuned from this many multiply-adds up. Tuning compiles every candidate, which takes
# seconds, and a smaller problem costs no more than its launch.
TUNED_FROM = 2**28


class Kernel(NamedTuple):
    """Where a Triton kernel is defined, and the sizes that tuning chooses among."""

    module: str
    candidates: list[Sizes]  # the first serves untuned, so it fits any GPU's shared memory


_DISTANCE_SIZES = [
    {"BLOCK": 64, "DEPTH": 32, "num_warps": 4, "num_stages": 2},
    {"BLOCK": 32, "DEPTH": 64, "num_warps": 4, "num_stages": 2},
    {"BLOCK": 64, "DEPTH": 64, "num_warps": 8, "num_stages": 2},
    {"BLOCK": 128, "DEPTH": 32, "num_warps": 8, "num_stages": 2},
]
_GRADIENT_SIZES = [
    {"BLOCK": 32, "FEATURES": 64, "num_warps": 4, "num_stages": 2},
    {"BLOCK": 64, "FEATURES": 64, "num_warps": 8, "num_stages": 2},
    {"BLOCK": 32, "FEATURES": 128, "num_warps": 4, "num_stages": 2},
    {"BLOCK": 64, "FEATURES": 128, "num_warps": 8, "num_stages": 2},
]
_SUM_SIZES = [{"BLOCK": 16, "COLUMNS": 64, "num_warps": 4, "num_stages": 2}]
KERNELS = {
    "distances": Kernel("_triton_pairs", _DISTANCE_SIZES),
    "distance_gradients": Kernel("_triton_pairs", _GRADIENT_SIZES),
    "medians": Kernel("_triton_median", [{"BLOCK": 64, "num_warps": 8}]),
    "median_gradients": Kernel("_triton_median", [{"BLOCK": 256, "num_warps": 4}]),
    "hsic_distances": Kernel("_triton_hsic", _DISTANCE_SIZES),
    "hsic_sums": Kernel("_triton_hsic", _SUM_SIZES),
    "hsic_statistic": Kernel("_triton_hsic", [{"BLOCK": 1024, "num_warps": 4}]),
    "hsic_gradients": Kernel("_triton_hsic", _GRADIENT_SIZES),
}


def launch(name: str, grid: Grid, *arguments: Any, work: int = 0, **constants: Any) -> None:
    """Starts a kernel on the device of its first argument.

    `work` counts multiply-adds. Tuning runs a kernel many times, so one that adds to its output
    must leave `work` at 0.
    """
    tensor = arguments[0]
    on_device = torch.cuda.device(tensor.device) if tensor.is_cuda else contextlib.nullcontext()
    with on_device:
        if work >= TUNED_FROM and _may_tune(tensor):
            _tuned(name, work.bit_length())[grid](*arguments, **constants)
        else:
            sizes = KERNELS[name].candidates[0]
            compiled(name)[grid(sizes)](*arguments, **constants, **sizes)


@functools.cache
def compiled(name: str) -> Any:
    """Returns the Triton kernel. It is imported on first use, since Triton is optional."""
    module = importlib.import_module(f"arpo.kernels.{KERNELS[name].module}")
    return getattr(module, name)


def _may_tune(tensor: torch.Tensor) -> bool:
    # The tile size decides the order of a sum, so tuning is not deterministic.
    if not tensor.is_cuda or torch.are_deterministic_algorithms_enabled():
        return False
    # Timing a candidate waits for the GPU, which a CUDA graph cannot capture.
    return not torch.cuda.is_current_stream_capturing()


@functools.cache
def _tuned(name: str, magnitude: int) -> Any:
    """Returns the kernel under a tuner.

    `magnitude` serves only as a key of the cache. There is one tuner for each power of two of the
    work, as batches seldom have the same shape twice.
    """
    import triton

    configs = []
    for sizes in KERNELS[name].candidates:
        tiles = {key: size for key, size in sizes.items() if key.isupper()}
        configs.append(
            triton.Config(tiles, num_warps=sizes["num_warps"], num_stages=sizes["num_stages"])
        )
    return triton.autotune(configs, key=[])(compiled(name))
