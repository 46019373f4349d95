"""What every mutual-information estimator has in common."""

import functools
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from arpo._component import Component
from arpo.errors import InputError, require
from arpo.estimators import _inputs, _within_labels
from arpo.registry import Registry, takes


class MIOutput(NamedTuple):
    """What an estimator returns: its `estimate` in nats, and the `loss` that trains it.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> estimate, loss = InfoNCE(3, 3)(x, noise)
    """

    estimate: Tensor
    loss: Tensor


class MIEstimator(Component, nn.Module):
    """Estimates I(x; y), or I(x; y | given).

    A subclass sets `bound` and `differentiable`, and writes `compute`.

    Args:
        dim_x: The number of features of x, or of classes where x holds labels.
        dim_y: The same for y.

    Example:
        >>> class Nothing(MIEstimator):
        ...     def compute(self, x, y):
        ...         return MIOutput(0 * x.sum((-2, -1)), 0 * x.sum((-2, -1)))
        >>> x, noise = torch.randn(2, 200, 3)
        >>> Nothing()(x, x + noise).estimate.shape
        torch.Size([])
    """

    bound: ClassVar[Literal["lower", "upper", "neither"]] = "neither"
    differentiable: ClassVar[bool] = True
    has_ceiling: ClassVar[bool] = False  # whether the estimate never exceeds log(rows)
    # Whether a term in x alone may be added to its critic's scores. `estimate_mi` then starts the
    # critic from a closed-form fit.
    ignores_row_offsets: ClassVar[bool] = False
    # The changes of input that leave the estimate unchanged, named as in `IndependencePenalty`.
    invariances: ClassVar[frozenset[str]] = frozenset({"row_order"})

    def __init__(self, dim_x: int | None = None, dim_y: int | None = None) -> None:
        super().__init__()
        for name, dim in (("dim_x", dim_x), ("dim_y", dim_y)):
            require(dim is None or dim >= 1, f"{name} must be at least 1, got {dim}.")
        self.dim_x = dim_x
        self.dim_y = dim_y

    def forward(self, x: Tensor, y: Tensor, given: Tensor | None = None) -> MIOutput:
        """Maps (..., n, dx) and (..., n, dy) to (...). Integers are labels, counted from 0.

        `given` (n,) holds labels to condition on. A row that is alone with its label is skipped.
        """
        x, y = _inputs.paired_rows(x, y)
        if torch.compiler.is_compiling():
            has_labels = _inputs.is_labels(x) or _inputs.is_labels(y)
            if has_labels or given is not None or not self.differentiable:
                from arpo.estimators._untraced import call_untraced

                estimate, loss = call_untraced(self, x, y, given, outputs=2).unbind()
                return MIOutput(estimate, loss)
        _check_width("x", x, self.dim_x)
        _check_width("y", y, self.dim_y)
        with torch.autocast(x.device.type, enabled=False):
            if given is None:
                return self.compute(x, y)
            _inputs.check_given(given, x.shape[-2])
            return self._compute_given(x, y, given)

    def with_more_negatives(self, x: Tensor, y: Tensor, others: Tensor) -> Tensor | None:
        """Returns each row's term of the estimate, with the rows of `others` as further negatives.

        That raises the ceiling of an estimator that `has_ceiling`. Any other returns None.
        """
        return None

    def compute(self, x: Tensor, y: Tensor) -> MIOutput:
        """Returns the estimate from checked (..., n, d) input. Labels are (..., n, 1) integers."""
        raise NotImplementedError

    def _compute_given(self, x: Tensor, y: Tensor, given: Tensor) -> MIOutput:
        return self._over_groups(self.compute, x, y, given, _inputs.SMALLEST_GROUP)

    def _compute_pool(self, x: Tensor, y: Tensor, labels: Tensor) -> MIOutput | None:
        """Returns one estimate for several labels, which each have too few rows for their own.

        Centring biases it upward. That does no harm to a penalty, so only an estimator that can be
        one takes a pool.
        """
        if not self.differentiable:
            return None
        return self.compute(*_within_labels.centred_pair(x, y, labels))

    def _over_groups(
        self,
        compute: Callable[[Tensor, Tensor], MIOutput],
        x: Tensor,
        y: Tensor,
        given: Tensor,
        fewest: int,
    ) -> MIOutput:
        """Returns the mean of `compute` within each label that has `fewest` rows, and each pool."""

        def of_group(x: Tensor, y: Tensor) -> Tensor:
            return torch.stack(compute(x, y))

        def of_pool(rows: Tensor) -> Tensor | None:
            output = self._compute_pool(x[..., rows, :], y[..., rows, :], given[rows])
            return None if output is None else torch.stack(output)

        of_groups = functools.partial(_within_labels.one_by_one, of_group)
        mean = _within_labels.mean_within_labels(of_groups, of_pool, x, y, given, fewest)
        # Where no group is large enough, one zero stands for both.
        estimate, loss = mean.expand(2, *x.shape[:-2])
        return MIOutput(estimate, loss)


class LearnedEstimator(MIEstimator):
    """An estimator with a network, which sees labels one-hot and `given` appended to x."""

    dim_x: int
    dim_y: int

    def __init__(self, dim_x: int, dim_y: int, dim_given: int) -> None:
        super().__init__(dim_x, dim_y)
        self.dim_given = dim_given

    def compute(self, x: Tensor, y: Tensor) -> MIOutput:
        require(not self.dim_given, f"dim_given is {self.dim_given}, so the call needs `given`.")
        return self._from_features(self._features(x, self.dim_x), y, None)

    def _compute_given(self, x: Tensor, y: Tensor, given: Tensor) -> MIOutput:
        require(self.dim_given > 0, "To condition, build the estimator with dim_given=<classes>.")
        _check_classes("given", given, self.dim_given)
        # The network is shared by all the labels, so one other row with the label is enough.
        kept = _inputs.in_groups_of(given, 2)
        if not kept.any():
            # The zero depends on the weights too, so that `loss.backward()` works.
            zero = _inputs.zero_like(x, y) + 0 * sum(weight.sum() for weight in self.parameters())
            return MIOutput(zero, zero)
        x = self._features(x[..., kept, :], self.dim_x)
        given = given[kept].long()
        condition = self._features(given[:, None], self.dim_given).to(x).expand(*x.shape[:-1], -1)
        return self._from_features(torch.cat([x, condition], -1), y[..., kept, :], given)

    def _from_features(self, x: Tensor, y: Tensor, given: Tensor | None) -> MIOutput:
        """Returns the estimate. `x` is ready for the network, and `y` may still be labels."""
        raise NotImplementedError

    def _features(self, x: Tensor, classes: int) -> Tensor:
        """Returns x in the dtype of the network's weights, with labels one-hot."""
        weight = next(self.parameters(), None)
        if _inputs.is_labels(x):
            x = (x == torch.arange(classes, device=x.device)).float()
        return x if weight is None else x.to(weight.dtype)


def _check_width(name: str, x: Tensor, dim: int | None) -> None:
    if dim is None:
        return
    if _inputs.is_labels(x):
        _check_classes(name, x, dim)
    elif x.shape[-1] != dim:
        raise InputError(f"dim_{name} is {dim}, but {name} has shape {tuple(x.shape)}.")


def _check_classes(name: str, labels: Tensor, classes: int) -> None:
    low, high = map(int, _inputs.distinct_labels(labels.long()).aminmax())
    if low < 0 or high >= classes:
        raise InputError(
            f"{name} holds labels from {low} to {high}, but dim_{name}={classes} allows only "
            f"0 to {classes - 1}. Set dim_{name} to the number of classes."
        )


mi_estimators: Registry[MIEstimator] = Registry("MI estimator", "arpo.mi_estimators")


def build_estimator(
    factory: Callable[..., MIEstimator], dim_x: int, dim_y: int, **offered: int
) -> MIEstimator:
    """Builds any estimator, passing on those `offered` options that it has a use for."""
    options = {name: value for name, value in offered.items() if takes(factory, name)}
    return factory(dim_x=dim_x, dim_y=dim_y, **options)
