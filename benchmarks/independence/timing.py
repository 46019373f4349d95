"""Processor time on one thread. These are measured afresh each time."""

import multiprocessing
import re
import statistics
import time
from pathlib import Path

import numpy as np
import torch

from arpo.estimators import HSIC
from benchmarks.independence.cases import CASES
from benchmarks.independence.methods import METHODS

ROWS = 2000
MANY_ROWS = 100_000
# The columns of x and of y, and those of the continuous `given`.
LARGE_SHAPES = ((1, 0), (16, 0), (1, 5))


def seconds(function, *arguments, **options):
    start = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start


def speed():
    yield [f"{ROWS:,} rows", *METHODS, "KCI / arpo"]
    for name in ("Post-nonlinear, 1 column", "Post-nonlinear, 1 of 5 columns"):
        sample = CASES[name](np.random.default_rng(0), ROWS, False)
        times = {}
        for method, test in METHODS.items():
            test(*(values[:100] for values in sample))  # loads its libraries
            repeats = 1 if method == "KCI" else 3
            times[method] = statistics.median(seconds(test, *sample) for _ in range(repeats))
        cells = [f"{value:.2g} s" for value in times.values()]
        yield [name, *cells, f"{times['KCI'] / times['arpo']:.0f}x"]


def large():
    yield ["Columns of x and of y", "Columns of `given`", "Time", "Peak memory"]
    for shape in LARGE_SHAPES:
        # A process of its own, so that the peak is this test's.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            yield [*shape, *pool.apply(one_large_test, shape)]


def one_large_test(width, given_width):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    x, y = torch.randn(2, MANY_ROWS, width)
    given = torch.randn(MANY_ROWS, given_width) if given_width else None
    taken = seconds(HSIC().test, x, y, given=given)
    kibibytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return f"{taken:.1f} s", f"{kibibytes * 1024 / 1e6:.0f} MB"
