"""What every independence penalty has in common."""

from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from arpo._component import Component
from arpo.estimators import _inputs, _within_labels
from arpo.estimators._low_rank import Kernel
from arpo.estimators._testing.result import IndependenceTest
from arpo.estimators._testing.run import run_test
from arpo.estimators._testing.single import Options
from arpo.kernels import compute_dtype
from arpo.registry import Registry


class IndependencePenalty(Component, nn.Module):
    """A differentiable measure of dependence that is near 0 for independent variables.

    A subclass writes `compute`. If it also writes `grams`, its permutation test is far faster,
    and it gains the gamma and wild-bootstrap tests.

    Example:
        >>> class MeanProduct(IndependencePenalty):
        ...     def compute(self, x, y):  # (..., n, dx) and (..., n, dy) to (...)
        ...         return ((x - x.mean(-2, keepdim=True)).mT @ y).square().mean((-2, -1))
        >>> x, noise = torch.randn(2, 200, 3)
        >>> penalty = MeanProduct()
        >>> bool(penalty(x, x + 0.1 * noise) > penalty(x, noise))
        True
        >>> bool(penalty(x, x[:, 0] > 0) > penalty(x, noise[:, 0] > 0))  # labels come one-hot
        True
    """

    # The changes of input that leave the value unchanged: any of "shift", "scale" (of x),
    # "rotation", "row_order" and "swap" (of x and y).
    invariances: ClassVar[frozenset[str]] = frozenset()
    # Whether the value leaves out the diagonals of `grams`, so that its test does too.
    unbiased = False
    # Whether a kernel is the user's own, so that the value takes n x n memory.
    _has_custom_kernel = False
    # Whether `compute` and `grams` take labels as (..., n, 1) integers, in place of one-hot.
    takes_labels: ClassVar[bool] = False
    # Whether two sets of features are compared as two samples, and not as pairs of rows.
    compares_samples: ClassVar[bool] = False

    def forward(self, x: Tensor, y: Tensor, given: Tensor | None = None) -> Tensor:
        """Maps (..., n, dx) and (..., n, dy) to (...). Integers are labels.

        `given` (n,) holds labels to condition on: the result is the mean within each label,
        weighted by its share. Labels with 2 or 3 rows are each centred, and then measured together.
        A batch that is too small for the statistic gives 0, with a graph.
        """
        # The user's own kernel is always traced, as it may hold weights that we cannot find.
        if torch.compiler.is_compiling() and not self._has_custom_kernel:
            x, y = _inputs.as_rows(x, y)
            if given is not None or not self._can_be_traced(x, y):
                from arpo.estimators._untraced import call_untraced

                return call_untraced(self, x, y, given)[0]
        x, y = self._prepare(x, y)
        if x.shape[-2] < self._fewest_rows:
            return self._zero(x, y)
        _inputs.notify_of_distinct_labels(x, y)
        device = "cpu" if x.is_cpu else x.device.type  # reading `device.type` is slow
        # Entering autocast takes as long as a small penalty does, so it is skipped where it is off.
        autocasts = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if autocasts else nullcontext():
            if given is None:
                return self.compute(x, y)
            return self._compute_given(x, y, given)

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns the penalty of checked (..., n, d) input. Labels come as `takes_labels` says."""
        raise NotImplementedError

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor] | None:
        """Returns (n, n) matrices K and L such that dependence shows as a large tr(KHLH).

        A penalty that has no such form returns None.
        """
        return None

    @torch.no_grad()
    def test(
        self,
        x: Any,
        y: Any,
        *,
        given: Any = None,
        method: str | None = None,
        draws: int = 1000,
        memory: float | None = None,
        rank: int | None = None,
        seed: int = 0,
    ) -> IndependenceTest:
        """Tests the hypothesis that `x` and `y` are independent.

        Args:
            x: A tensor, array, list, series or data frame: (n, dx), or (n,). Leading dimensions
                are a batch of tests.
            y: The same.
            given: (n,) labels, to test independence within each of them. Or (n, dz) continuous
                values, to test what is left of x and y after a regression on them.
            method: "permutation", the default, is exact for independent rows. "gamma" approximates
                it with no draws. "wild" is a bootstrap for rows in time order that depend on their
                past. Given continuous values, the default is a bootstrap with independent signs,
                and "gamma" approximates that.
            draws: How many permutations or bootstrap samples. The smallest p-value is
                1 / (draws + 1).
            memory: For "wild", about how many rows the dependence lasts. The default is sqrt(n).
            rank: Replaces each kernel by at most this many features, in linear time and memory.
                By default that happens above 2,048 rows. A rank of n keeps the n x n matrices.
            seed: For the draws.
        """
        return run_test(self, x, y, given, Options(method, draws, memory, rank, seed))

    def _kernels(self, x: Tensor, y: Tensor) -> tuple[Kernel, Kernel] | None:
        """Returns the kernels behind `grams`, for tests that never hold a whole matrix."""
        return None

    def _take(self, x: Tensor, y: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the prepared input at these row indices."""
        return x[..., rows, :], y[..., rows, :]

    def _prepare(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Checks the input, and returns it in the form that `compute` takes."""
        x, y = _inputs.paired_rows(x, y, fewest=0)
        if self.takes_labels:
            return x, y
        _inputs.notify_of_distinct_labels(x, y)
        dtype = compute_dtype(x, y)
        return _inputs.one_hot(x, dtype), _inputs.one_hot(y, dtype)

    def _can_be_traced(self, x: Tensor, y: Tensor) -> bool:
        """Returns whether no shape in `compute` depends on the values of this input."""
        return not (_inputs.is_labels(x) or _inputs.is_labels(y))

    @property
    def _fewest_rows(self) -> int:
        return 4 if self.unbiased else 2

    def _zero(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns 0 with a graph that reaches any weights too, as DDP waits for their gradients."""
        return _inputs.zero_like(x, y) + 0 * sum(weight.sum() for weight in self.parameters())

    def _compute_given(self, x: Tensor, y: Tensor, given: Tensor) -> Tensor:
        _inputs.check_given(given, x.shape[-2])

        def of_pool(rows: Tensor) -> Tensor:
            return self._compute_pool(*self._take(x, y, rows), given[rows])

        return _within_labels.mean_within_labels(self._compute_groups, of_pool, x, y, given)

    def _compute_groups(self, x: Tensor, y: Tensor, members: Tensor) -> Tensor:
        """Returns the (..., groups) penalties of the rows in each of the (groups, n) masks."""
        return _within_labels.one_by_one(self.compute, x, y, members)

    def _compute_pool(self, x: Tensor, y: Tensor, labels: Tensor) -> Tensor:
        """Returns one penalty for several labels, which each have too few rows for their own."""
        return self.compute(*_within_labels.centred_pair(x, y, labels))


independence_penalties: Registry[IndependencePenalty] = Registry(
    "independence penalty", "arpo.independence_penalties"
)
