import torch
from torch import Tensor

from arpo.errors import require
from arpo.estimators._independence.base import IndependencePenalty, independence_penalties
from arpo.estimators._independence.hsic import HSIC, RIGID, Bandwidth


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
        self.block_size, self.seed = block_size, seed

    def compute(self, x: Tensor, y: Tensor) -> Tensor:
        n = x.shape[-2]
        blocks = -(-n // self.block_size)
        slots = torch.arange(blocks * -(-n // blocks)).view(-1, blocks).T
        order = torch.randperm(n, generator=torch.Generator().manual_seed(self.seed))
        rows, real = order[slots % n].to(x.device), (slots < n).to(x.device)
        sigmas = [
            s[..., None] if isinstance(s, Tensor) else s for s in self.hsic._sigmas(x, y, None)
        ]
        return self.hsic._evaluate(x[..., rows, :], y[..., rows, :], sigmas, real).mean(-1)
