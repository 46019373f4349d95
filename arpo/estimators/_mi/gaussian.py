import torch
from torch import Tensor

from arpo.errors import InputError
from arpo.estimators import _inputs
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
        x_columns = _standardised(x)
        joint = torch.cat([x_columns, _standardised(y)], -1)
        n, width = joint.shape[-2:]
        x_width = x_columns.shape[-1]
        if n <= width:
            raise InputError(
                f"The Gaussian estimate needs more rows than features in all, got shapes "
                f"{tuple(x.shape)} and {tuple(y.shape)}."
            )
        correlation = joint.mT @ joint + _RIDGE * torch.eye(width, device=joint.device)
        # The expected log-determinant of a Wishart matrix is a sum of digammas.
        bias = ((n - 1 - torch.arange(width, device=joint.device).double()) / 2).digamma()

        def unbiased_logdet(block: Tensor) -> Tensor:
            return block.logdet() - bias[: block.shape[-1]].sum()

        of_x = unbiased_logdet(correlation[..., :x_width, :x_width])
        of_y = unbiased_logdet(correlation[..., x_width:, x_width:])
        of_both = unbiased_logdet(correlation)
        estimate = cast_like((of_x + of_y - of_both) / 2, _inputs.zero_like(x, y))
        return MIOutput(estimate, torch.zeros_like(estimate))


def _standardised(x: Tensor) -> Tensor:
    """Returns centred float64 columns of length 1. A constant column becomes 0."""
    if _inputs.is_labels(x):
        # One indicator is dropped, as the others determine it.
        x = _inputs.one_hot(x, torch.float32)[..., 1:]
    x = in_float64(x)
    x = x - x[..., :1, :]  # so that a constant is exactly 0, whatever its mean rounds to
    return torch.nn.functional.normalize(x - x.mean(-2, keepdim=True), dim=-2, eps=1e-100)
