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
        a, b = _standardised(x), _standardised(y)
        n, p, q = a.shape[-2], a.shape[-1], b.shape[-1]
        if n <= p + q:
            raise InputError(
                f"The Gaussian estimate needs more rows than features in all, got shapes "
                f"{tuple(x.shape)} and {tuple(y.shape)}."
            )
        joint = torch.cat([a, b], -1)
        correlation = joint.mT @ joint + _RIDGE * torch.eye(p + q, device=joint.device)
        blocks = (correlation[..., :p, :p], correlation[..., p:, p:], correlation)
        # The expected log-determinant of a Wishart matrix is a sum of digammas.
        bias = ((n - 1 - torch.arange(p + q, device=joint.device).double()) / 2).digamma()
        h_x, h_y, h_xy = (block.logdet() - bias[: block.shape[-1]].sum() for block in blocks)
        estimate = cast_like((h_x + h_y - h_xy) / 2, _inputs.zero_like(x, y))
        return MIOutput(estimate, torch.zeros_like(estimate))


def _standardised(x: Tensor) -> Tensor:
    """Centred columns of length 1, or 0. One indicator is dropped, as the others determine it."""
    x = in_float64(_inputs.one_hot(x, torch.float32)[..., 1:] if _inputs.is_labels(x) else x)
    x = x - x[..., :1, :]
    return torch.nn.functional.normalize(x - x.mean(-2, keepdim=True), dim=-2, eps=1e-100)
