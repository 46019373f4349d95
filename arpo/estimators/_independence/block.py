import torch
from torch import Tensor

from arpo import kernels
from arpo.errors import require
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.hsic import HSIC, RIGID, Bandwidth, resolve_bandwidth

_HASH_MULTIPLIER = 0x45D9F3B  # odd, so that no two keys collide


@independence_penalties.register("block_hsic")
class BlockHSIC(IndependencePenalty):
    """Unbiased HSIC averaged over blocks of rows, in linear time and memory.

    It has the mean of `HSIC(unbiased=True)`, and more variance. Rows are dealt into blocks of at
    most `block_size` at random, by `seed`, so sorted data does no harm.

    Example:
        >>> x, noise = torch.randn(2, 200, 3)
        >>> penalty = BlockHSIC(block_size=50)
        >>> bool(penalty(x, x + 0.1 * noise) > penalty(x, noise))
        True
    """

    invariances = RIGID - {"row_order"}
    takes_labels = True

    def __init__(
        self,
        kernel: str | tuple[str, str] = "rbf",
        bandwidth: Bandwidth | tuple[Bandwidth, Bandwidth] = "median",
        *,
        block_size: int = 256,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require(block_size >= 8, f"block_size must be at least 8, got {block_size}.")
        self.hsic = HSIC(kernel, bandwidth, unbiased=True)
        require(not self.hsic._has_custom_kernel, "BlockHSIC takes only the built-in kernels.")
        self.block_size = block_size
        self.seed = seed

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        rows, mask = self._blocks(x.shape[-2], x.device)
        kernel_x, kernel_y = self.hsic.kernels
        sigma_x = _for_every_block(resolve_bandwidth(x, kernel_x, self.hsic.bandwidth_x))
        sigma_y = _for_every_block(resolve_bandwidth(y, kernel_y, self.hsic.bandwidth_y))
        by_block = kernels.hsic(
            x[..., rows, :],
            y[..., rows, :],
            sigma_x,
            sigma_y,
            self.hsic.unbiased,
            kernel_x=kernel_x,
            kernel_y=kernel_y,
            normalize=self.hsic.normalize,
            mask=mask,
        )
        return by_block.mean(-1)

    def _can_be_traced(self, x: Tensor, y: Tensor) -> bool:
        return True

    @property
    def _fewest_rows(self) -> int:
        return 4

    def _compute_pool(self, x: Tensor, y: Tensor, labels: Tensor) -> Tensor:
        return self.hsic._compute_pool(x, y, labels)

    def _blocks(self, n: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Returns the (blocks, rows) indices of each block, and a mask that hides the padding."""
        blocks = (n + self.block_size - 1) // self.block_size
        rows_per_block = (n + blocks - 1) // blocks
        slots = torch.arange(blocks * rows_per_block).view(-1, blocks).T
        order = _shuffled(n, self.seed) if blocks > 1 else torch.arange(n)
        return order[slots % n].to(device), (slots < n).to(device)


def _shuffled(n: int, seed: int) -> Tensor:
    """Returns 0 to n - 1 in the order of a hash, as `vmap` and compilers refuse a generator."""
    keys = torch.arange(n)
    for offset in (0, seed % 2**32, 0):
        keys = (keys + offset) % 2**32
        keys = (keys ^ (keys >> 16)) * _HASH_MULTIPLIER % 2**32
    return keys.argsort()


def _for_every_block(sigma: Tensor | float) -> Tensor | float:
    """Adds the dimension of blocks to a bandwidth, which is chosen from all the rows."""
    return sigma[..., None] if isinstance(sigma, Tensor) else sigma
