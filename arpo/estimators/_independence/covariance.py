from torch import Tensor

from arpo.estimators import _inputs
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.hsic import RIGID
from arpo.estimators._low_rank import Kernel, named_kernel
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
    takes_labels = True

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        x, y = _centred(x, y)
        covariance = x.mT @ y / (x.shape[-2] - 1)
        return covariance.square().sum((-2, -1))

    def grams(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        x, y = _centred(x, y)
        return x @ x.mT, y @ y.mT

    def _kernels(self, x: Tensor, y: Tensor) -> tuple[Kernel, Kernel]:
        return named_kernel(x, "linear"), named_kernel(y, "linear")


def _centred(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    dtype = compute_dtype(x, y)
    x = _inputs.one_hot(x, dtype)
    y = _inputs.one_hot(y, dtype)
    return x - x.mean(-2, keepdim=True), y - y.mean(-2, keepdim=True)
