from torch import Tensor

from arpo.estimators import _inputs
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.hsic import RIGID
from arpo.kernels import compute_dtype


@independence_penalties.register("cross_covariance")
class CrossCovariance(IndependencePenalty):
    """The sum of squared covariances between the features of x and of y, in linear time.

    It sees only linear dependence. Labels enter as indicator columns.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> penalty = CrossCovariance()
        >>> bool(penalty(x, x + 0.1 * noise) > penalty(x, noise))
        True
    """

    invariances = RIGID

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        a, b = _centred(x, y)
        return (a.mT @ b / (x.shape[-2] - 1)).square().sum((-2, -1))

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        a, b = _centred(x, y)
        return a @ a.mT, b @ b.mT


def _centred(x: Tensor, y: Tensor) -> list[Tensor]:
    features = (_inputs.one_hot(rows, compute_dtype(x, y)) for rows in (x, y))
    return [rows - rows.mean(-2, keepdim=True) for rows in features]
