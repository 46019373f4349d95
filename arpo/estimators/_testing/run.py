"""Checks the input of a penalty's `test`, and chooses how its p-value is computed."""

from typing import Protocol

import torch
from torch import Tensor

from arpo.errors import InputError, require, unknown
from arpo.estimators import _inputs
from arpo.estimators._independence import nulls
from arpo.estimators._testing.result import IndependenceTest

_METHODS = ("permutation", "gamma", "wild")


class Penalty(Protocol):
    """What a test needs of an `IndependencePenalty`."""

    unbiased: bool

    def __call__(self, x: Tensor, y: Tensor, given: Tensor | None = None) -> Tensor: ...

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor] | None: ...

    def _prepare(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]: ...


def run_test(
    penalty: Penalty,
    x: Tensor,
    y: Tensor,
    given: Tensor | None,
    *,
    method: str,
    draws: int,
    memory: float | None,
    seed: int,
) -> IndependenceTest:
    """Runs the test that `IndependencePenalty.test` describes."""
    require(method in _METHODS, unknown("test method", method, _METHODS))
    require(draws >= 1, f"draws must be at least 1, got {draws}.")
    require(memory is None or method == "wild", 'memory applies to method="wild" alone.')
    x, y = penalty._prepare(x, y)
    require(x.ndim == 2, f"A test takes one pair of samples, got a batch {tuple(x.shape)}.")
    require(len(x) >= 4, f"A test needs at least 4 rows, got shape {tuple(x.shape)}.")
    require(bool(x.isfinite().all() & y.isfinite().all()), "x or y holds NaN or infinity.")
    if given is None:
        labels = x.new_zeros(len(x), dtype=torch.long)
    else:
        _inputs.check_given(given, len(x))
        labels = given
    groups = [members.nonzero()[:, 0] for members in _inputs.groups(labels)]
    statistic = float(penalty(x, y, given))
    generator = torch.Generator().manual_seed(seed)

    grams = _grams_within(penalty, groups, x, y)
    if grams is None:
        if method != "permutation":
            raise InputError(f'{type(penalty).__name__} has only the "permutation" test.')
        orders = (nulls.shuffled_within(groups, len(x), generator) for _ in range(draws))
        null = torch.stack([penalty(x, y[order], given) for order in orders])
        pvalue = nulls.pvalue(statistic, null)
    elif method == "gamma":
        pvalue = nulls.gamma(grams)
    elif method == "wild":
        if memory is None:
            memory = len(x) ** 0.5
        pvalue = nulls.wild(grams, groups, draws, memory, generator)
    else:
        pvalue = nulls.permutation(grams, draws, generator, unbiased=penalty.unbiased)
    return IndependenceTest(statistic, pvalue)


def _grams_within(
    penalty: Penalty, groups: list[Tensor], x: Tensor, y: Tensor
) -> nulls.Grams | None:
    """Returns `grams` for each group of row indices, or None if the penalty has none."""
    grams = []
    for rows in groups:
        pair = penalty.grams(x[rows], y[rows])
        if pair is None:
            return None
        grams.append(pair)
    return grams
