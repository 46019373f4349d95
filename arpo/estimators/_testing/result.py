"""What an independence test returns."""

from typing import NamedTuple


class IndependenceTest(NamedTuple):
    """The result of a penalty's `test`: the penalty's value, and its p-value under independence.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> statistic, pvalue = HSIC().test(x, noise, seed=0)
    """

    statistic: float
    pvalue: float
