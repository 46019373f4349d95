"""What an independence test returns."""

from typing import Any, NamedTuple

from torch import Tensor


class _StatisticAndPvalue(NamedTuple):
    # Each is a float, or a tensor for a batch of tests.
    statistic: Any
    pvalue: Any


class IndependenceTest(_StatisticAndPvalue):
    """The result of a penalty's `test`. It unpacks as `statistic, pvalue`.

    For a batch of tests, each number is a tensor of the batch's shape.

    Attributes:
        statistic: The penalty's value. Given continuous values, it is `observed`.
        pvalue: The chance of so strong a dependence among independent variables.
        observed: The number that was tested, on the scale of `null`.
        null: The (..., draws) values of that number under independence, or None for "gamma".

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> result = HSIC().test(x, noise, draws=99)
        >>> statistic, pvalue = result
        >>> result.null.shape
        torch.Size([99])
    """

    observed: Any = None
    null: Tensor | None = None

    def __new__(
        cls, statistic: Any, pvalue: Any, observed: Any = None, null: Tensor | None = None
    ) -> "IndependenceTest":
        result = super().__new__(cls, statistic, pvalue)
        result.observed = observed
        result.null = null
        return result
