"""Runs one test: chooses its statistic and its null distribution."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from arpo.errors import InputError, require, unknown
from arpo.estimators import _inputs
from arpo.estimators._groups import usable_groups
from arpo.estimators._low_rank import Kernel
from arpo.estimators._testing import conditional, nulls
from arpo.estimators._testing.features import feature_pair
from arpo.estimators._testing.grams import GramPair
from arpo.estimators._testing.result import IndependenceTest
from arpo.kernels import in_float64

_METHODS = ("permutation", "gamma", "wild")
# Full matrices are used while all of them together are no larger than one of this many rows.
_MOST_FULL_ROWS = 2048
# A group of this size gains nothing from features.
_ALWAYS_FULL_ROWS = 256
# A penalty's value takes quadratic time, so it is computed on no more rows than this.
_MOST_STATISTIC_ROWS = 16_384
_FEWEST_ROWS_GIVEN_VALUES = 20


class Penalty(Protocol):
    """What a test needs of an `IndependencePenalty`."""

    unbiased: bool
    _has_custom_kernel: bool

    def __call__(self, x: Tensor, y: Tensor) -> Tensor: ...

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor] | None: ...

    def _kernels(self, x: Tensor, y: Tensor) -> tuple[Kernel, Kernel] | None: ...

    def _prepare(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]: ...

    def _take(self, x: Tensor, y: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]: ...


class Options(NamedTuple):
    """The options of `IndependencePenalty.test`."""

    method: str | None
    draws: int
    memory: float | None
    rank: int | None
    seed: int

    def check(self, *, given_values: bool) -> None:
        method, draws, memory, rank, _ = self
        require(method is None or method in _METHODS, unknown("test method", method, _METHODS))
        require(draws >= 1, f"draws must be at least 1, got {draws}.")
        require(memory is None or method == "wild", 'memory applies to method="wild" alone.')
        require(memory is None or memory > 0, f"memory must be positive, got {memory}.")
        require(rank is None or rank >= 1, f"rank must be at least 1, got {rank}.")
        if given_values:
            require(
                method in (None, "gamma"),
                f'method="{method}" needs `given` to hold integer labels. For continuous values, '
                f'leave out `method`, or pass "gamma".',
            )
            require(rank is None, "rank does not apply where `given` holds continuous values.")


def run_single(
    penalty: Penalty, x: Tensor, y: Tensor, given: Tensor | None, options: Options
) -> IndependenceTest:
    """Tests prepared (n, d) rows. `given` holds (n,) labels or (n, dz) values."""
    generator = torch.Generator().manual_seed(options.seed)
    if given is not None and not _inputs.is_labels(given):
        verdict = _given_values(penalty, x, y, given, options, generator)
        return IndependenceTest(verdict.observed, verdict.pvalue, verdict.observed, verdict.null)

    groups = [torch.arange(len(x))]
    if given is not None:
        groups = usable_groups(given)
        _inputs.notify_of_distinct_labels(x, y)
    if penalty.grams(*penalty._take(x, y, groups[0][: _inputs.SMALLEST_GROUP])) is None:
        verdict = _by_recomputing(penalty, x, y, groups, options, generator)
        return IndependenceTest(verdict.observed, verdict.pvalue, verdict.observed, verdict.null)

    statistic = _statistic(penalty, x, y, groups, options.seed)
    pairs = _pairs(penalty, x, y, groups, options.rank, generator)
    if options.method == "gamma":
        verdict = nulls.gamma(pairs, groups)
    elif options.method == "wild":
        memory = math.sqrt(len(x)) if options.memory is None else options.memory
        verdict = nulls.wild(pairs, groups, options.draws, memory, generator)
    else:
        verdict = nulls.permutation(pairs, groups, options.draws, generator)
    return IndependenceTest(statistic, verdict.pvalue, verdict.observed, verdict.null)


def _by_recomputing(
    penalty: Penalty,
    x: Tensor,
    y: Tensor,
    groups: list[Tensor],
    options: Options,
    generator: torch.Generator,
) -> nulls.Verdict:
    """Runs the permutation test of a penalty that has no kernels."""
    if options.method not in (None, "permutation") or options.rank is not None:
        raise InputError(f'{type(penalty).__name__} has only the "permutation" test, with no rank.')
    total = torch.zeros(options.draws + 1, dtype=torch.float64)
    for rows in groups:
        group_x, group_y = penalty._take(x, y, rows)
        observed = penalty(group_x, group_y)
        total[0] += len(rows) * float(observed)
        for draw in range(1, options.draws + 1):
            order = torch.randperm(len(rows), generator=generator)
            total[draw] += len(rows) * float(penalty(group_x, group_y[order]))
    return nulls.from_draws(total / sum(map(len, groups)), observed.dtype)


def _given_values(
    penalty: Penalty,
    x: Tensor,
    y: Tensor,
    given: Tensor,
    options: Options,
    generator: torch.Generator,
) -> nulls.Verdict:
    kernels = penalty._kernels(x, y)
    if kernels is None:
        raise InputError(
            f"{type(penalty).__name__} can be tested given integer labels, but not given "
            f"continuous values. HSIC can."
        )
    require(
        len(x) >= _FEWEST_ROWS_GIVEN_VALUES,
        f"A test given continuous values needs {_FEWEST_ROWS_GIVEN_VALUES} rows, got {len(x)}.",
    )
    _inputs.notify_of_distinct_labels(x, y)
    draws = None if options.method == "gamma" else options.draws
    return conditional.given_values(kernels, given, draws, generator)


def _statistic(penalty: Penalty, x: Tensor, y: Tensor, groups: list[Tensor], seed: int) -> float:
    """Returns the penalty's mean over the groups. Large ones give a random share of their rows."""
    most_rows = _MOST_FULL_ROWS if penalty._has_custom_kernel else _MOST_STATISTIC_ROWS
    share = most_rows / math.sqrt(sum(len(rows) ** 2 for rows in groups))
    generator = torch.Generator().manual_seed(seed)
    total = 0.0
    for rows in groups:
        count = max(_ALWAYS_FULL_ROWS, round(share * len(rows)))
        chosen = rows[torch.randperm(len(rows), generator=generator)[:count].sort().values]
        total += len(rows) * float(penalty(*penalty._take(x, y, chosen)))
    return total / sum(map(len, groups))


def _pairs(
    penalty: Penalty,
    x: Tensor,
    y: Tensor,
    groups: list[Tensor],
    rank: int | None,
    generator: torch.Generator,
) -> Iterator[nulls.Pair]:
    """Returns the kernels of each group, one at a time."""
    if rank is not None:
        most_full_rows = rank
    elif sum(len(rows) ** 2 for rows in groups) > _MOST_FULL_ROWS**2:
        most_full_rows = _ALWAYS_FULL_ROWS
    else:
        most_full_rows = _MOST_FULL_ROWS

    def pair_for(rows: Tensor) -> nulls.Pair:
        sample = (x, y) if len(rows) == len(x) else penalty._take(x, y, rows)
        kernels = penalty._kernels(*sample) if len(rows) > most_full_rows else None
        if kernels is not None:
            return feature_pair(kernels, rank, generator)
        grams = penalty.grams(*sample)
        assert grams is not None
        return GramPair(in_float64(grams[0]), in_float64(grams[1]), penalty.unbiased)

    return map(pair_for, groups)
