"""The two ways to centre a symmetric kernel matrix."""

from torch import Tensor


def double_centred(gram: Tensor) -> Tensor:
    """Returns HKH for a symmetric K: its rows and columns have a mean of 0."""
    means = gram.mean(-1, keepdim=True)
    return gram - means - means.mT + means.mean(-2, keepdim=True)


def u_centred(gram: Tensor) -> Tensor:
    """Returns the centring that the unbiased statistic uses, which leaves out the diagonal."""
    n = gram.shape[-1]
    off_diagonal = _without_diagonal(gram)
    sums = off_diagonal.sum(-1, keepdim=True)
    total = sums.sum(-2, keepdim=True)
    return _without_diagonal(off_diagonal - (sums + sums.mT - total / (n - 1)) / (n - 2))


def _without_diagonal(gram: Tensor) -> Tensor:
    copy = gram.clone()
    copy.diagonal(dim1=-2, dim2=-1).zero_()
    return copy
