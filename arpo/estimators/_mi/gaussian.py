import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.estimators import _inputs, _within_labels
from arpo.estimators._mi.base import MIEstimator, MIOutput, mi_estimators
from arpo.kernels import cast_like, in_float64

_RIDGE = 1e-10


@mi_estimators.register("gaussian")
class Gaussian(MIEstimator):
    """The MI of a joint Gaussian with the data's covariance, less its small-sample bias.

    Nothing is trained, and only linear dependence is seen. Labels enter as indicator columns.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> round(float(Gaussian()(x, x + noise).estimate))
        1
    """

    invariances = frozenset({"shift", "scale", "rotation", "row_order", "swap"})

    def compute(self, x: Tensor, y: Tensor) -> MIOutput:
        _require_more_rows_than_features(x, y)
        return _estimate(
            _standardised(x), _standardised(y), x.shape[-2] - 1, _inputs.zero_like(x, y)
        )

    def _compute_given(self, x: Tensor, y: Tensor, given: Tensor) -> MIOutput:
        _require_more_rows_than_features(x, y)
        fewest = max(_inputs.SMALLEST_GROUP, _width(x, y) + 1)
        return self._over_groups(self.compute, x, y, given, fewest)

    def _compute_pool(self, x: Tensor, y: Tensor, labels: Tensor) -> MIOutput | None:
        """Returns the estimate from the covariance that the labels share, as in LDA."""
        degrees_of_freedom = len(labels) - len(labels.unique())
        if degrees_of_freedom < _width(x, y):
            return None
        x_columns = _standardised(x)
        centring = _within_labels.centring(labels, x_columns)
        zero = _inputs.zero_like(x, y)
        return _estimate(
            centring @ x_columns, centring @ _standardised(y), degrees_of_freedom, zero
        )


def _require_more_rows_than_features(x: Tensor, y: Tensor) -> None:
    if x.shape[-2] <= _width(x, y):
        raise InputError(
            f"The Gaussian estimate needs more rows than features in all, got shapes "
            f"{tuple(x.shape)} and {tuple(y.shape)}."
        )


def _width(x: Tensor, y: Tensor) -> int:
    """Returns the number of columns that `_standardised` makes of both."""
    return sum(
        len(_inputs.distinct_labels(rows)) - 1 if _inputs.is_labels(rows) else rows.shape[-1]
        for rows in (x, y)
    )


def _estimate(x: Tensor, y: Tensor, degrees_of_freedom: int, like: Tensor) -> MIOutput:
    """Returns the estimate from centred float64 columns of length 1 or less."""
    joint = torch.cat([x, y], -1)
    width = joint.shape[-1]
    x_width = x.shape[-1]
    correlation = joint.mT @ joint + _RIDGE * torch.eye(width, device=joint.device)
    # The expected log-determinant of a Wishart matrix is a sum of digammas.
    bias = ((degrees_of_freedom - torch.arange(width, device=joint.device).double()) / 2).digamma()

    def unbiased_logdet(block: Tensor) -> Tensor:
        return block.logdet() - bias[: block.shape[-1]].sum()

    of_x = unbiased_logdet(correlation[..., :x_width, :x_width])
    of_y = unbiased_logdet(correlation[..., x_width:, x_width:])
    of_both = unbiased_logdet(correlation)
    estimate = cast_like((of_x + of_y - of_both) / 2, like)
    return MIOutput(estimate, torch.zeros_like(estimate))


def _standardised(x: Tensor) -> Tensor:
    """Returns centred float64 columns of length 1. A constant column becomes 0."""
    if _inputs.is_labels(x):
        # One indicator is dropped, as the others determine it.
        x = _inputs.one_hot(x, torch.float32)[..., 1:]
    x = in_float64(x)
    x = x - x[..., :1, :]  # so that a constant is exactly 0, whatever its mean rounds to
    return torch.nn.functional.normalize(x - x.mean(-2, keepdim=True), dim=-2, eps=1e-100)
