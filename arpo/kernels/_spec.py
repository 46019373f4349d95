"""What every back end provides.

Back ends get checked input: float32 or float64 rows of one dtype and device, with equal leading
dimensions, and nothing empty.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

# In the order of Kernel in csrc/api.h. The first three have a bandwidth.
KERNELS = ("rbf", "laplace", "imq", "linear", "distance", "label")
SCALED_KERNELS = KERNELS[:3]

# A pair is near where its squared distance is below this share of its squared norms, and the
# matrix-product form of the distance would lose over four bits.
NEAR = 1 / 16

# 1 / sigma^2 must fit in float32.
SMALLEST_SIGMA = 1e-15

# The median rule's bandwidth, for each unit of the median distance.
SIGMA_PER_DISTANCE = 1 / math.sqrt(math.log(2))
# The median rule is exact up to this many rows, and samples this many from more.
MEDIAN_ROWS = 1024
# Passed as a bandwidth, this asks the back end for the median rule, on the distances that it
# computes anyway. It is compared with `is`, since a bandwidth may also be a tensor.
BY_MEDIAN = 0.0


class HsicOptions(NamedTuple):
    kernel_x: str
    kernel_y: str
    unbiased: bool
    normalize: bool


class Median(NamedTuple):
    """The median rule's bandwidth, and the rows that its gradient goes to."""

    sigma: Tensor  # (...)
    # (..., 2, 2): the rows at the ends of the two middle distances, which are one distance for an
    # odd count. All are 0 where the bandwidth is a constant.
    pairs: Tensor


class Neighbours(NamedTuple):
    """The `distances` to each row's nearest neighbours in rising order, and their `indices`.

    Example:
        >>> distances, indices = nearest_neighbours(torch.randn(100, 3), k=5)
    """

    distances: Tensor
    indices: Tensor


class Backend(Protocol):
    """The functions of a back end's module. A `y` of None sets x against itself."""

    def hsic(
        self,
        x: Tensor,
        y: Tensor,
        sigma_x: Tensor | float,
        sigma_y: Tensor | float,
        mask: Tensor | None,
        options: HsicOptions,
        wanted: Sequence[bool],
    ) -> tuple[Tensor, list[Tensor | None]]:
        """Returns HSIC, and its gradients in x, y, sigma_x and sigma_y, or None where not `wanted`.

        A bandwidth may be BY_MEDIAN up to MEDIAN_ROWS rows, and the gradient in the rows then
        includes their effect on it. A kept row with NaN or inf gives NaN.
        """

    def distances(self, x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
        """Returns the (..., n, m) Euclidean distances, or their squares."""

    def distances_backward(
        self,
        grad: Tensor,
        distances: Tensor,
        x: Tensor,
        y: Tensor | None,
        squared: bool,
        wanted: Sequence[bool],
    ) -> list[Tensor | None]:
        """Returns the gradients in x and y, or None where not `wanted`."""

    def median(self, x: Tensor, mask: Tensor | None) -> Median:
        """Returns the median distance between rows over sqrt(ln 2), and at least SMALLEST_SIGMA.

        Where half of the distances or more are 0, the median is of the others. If all are 0, the
        result is 1.
        """

    def nearest(self, x: Tensor, y: Tensor | None, k: int, max_norm: bool) -> Neighbours:
        """Returns the k nearest rows of y, in the Euclidean or the maximum norm.

        A distance that is not finite never counts. A place left empty holds inf and -1.
        """

    def count_within(self, x: Tensor, y: Tensor | None, radii: Tensor, max_norm: bool) -> Tensor:
        """Returns how many rows of y lie strictly within each of the (..., n) radii."""

    def negatives(self, x: Tensor, y: Tensor) -> Tensor:
        """Returns the (..., n) logsumexp over j != i of x_i . y_j."""

    def negatives_backward(
        self, grad: Tensor, log_sums: Tensor, x: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the gradients in x and y. `log_sums` is what `negatives` returned."""
