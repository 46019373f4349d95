"""Checks the input of a penalty's `test`, and runs each test of a batch."""

import itertools
from typing import Any

import torch
from torch import Tensor

from arpo.errors import require
from arpo.estimators import _inputs
from arpo.estimators._testing.reading import as_tensors
from arpo.estimators._testing.result import IndependenceTest
from arpo.estimators._testing.single import Options, Penalty, run_single
from arpo.kernels import with_features


def run_test(penalty: Penalty, x: Any, y: Any, given: Any, options: Options) -> IndependenceTest:
    """Runs the test that `IndependencePenalty.test` describes."""
    x, y, given = as_tensors(x, y, given)
    options.check(given_values=given is not None and not _inputs.is_labels(given))
    x, y = penalty._prepare(x, y)
    batch = x.shape[:-2]
    n = x.shape[-2]
    require(n >= 4, f"A test needs at least 4 rows, got shape {tuple(x.shape)}.")
    require(batch.numel() > 0, f"The batch of tests is empty: x has shape {tuple(x.shape)}.")
    require(bool(x.isfinite().all() & y.isfinite().all()), "x or y holds NaN or infinity.")
    if given is not None:
        given = _for_each_test(given, batch, n).to(x.device)

    results = []
    with torch.autocast(x.device.type, enabled=False):
        for index in itertools.product(*map(range, batch)):
            condition = None if given is None else given[index]
            results.append(run_single(penalty, x[index], y[index], condition, options))
    return _stacked(results, batch) if batch else results[0]


def _for_each_test(given: Tensor, batch: torch.Size, n: int) -> Tensor:
    """Returns labels as (*batch, n), and continuous values as (*batch, n, dz)."""
    require(bool(given.isfinite().all()), "given holds NaN or infinity.")
    rows = given
    shape: tuple[int, ...] = (n,)
    if not _inputs.is_labels(given):
        rows = with_features(given)
        shape = (n, *rows.shape[-1:])
    require(
        rows.shape in (shape, (*batch, *shape)) and rows.numel() > 0,
        f"given must hold an integer label, or a row of floats, for each of {n} rows. "
        f"Got {given.dtype} {tuple(given.shape)}.",
    )
    return rows.expand(*batch, *shape)


def _stacked(results: list[IndependenceTest], batch: torch.Size) -> IndependenceTest:
    def gathered(name: str) -> Tensor:
        values = [getattr(result, name) for result in results]
        return torch.tensor(values, dtype=torch.float64).view(batch)

    draws = [result.null for result in results if result.null is not None]
    null = torch.stack(draws).view(*batch, -1) if draws else None
    return IndependenceTest(gathered("statistic"), gathered("pvalue"), gathered("observed"), null)
