"""The paper's B.3: a prefix that is trained through a random projection."""

from typing import Any

import torch
from torch import Tensor, nn

from arpo.errors import require
from arpo.models._prompts import SplitPrefix
from arpo.models._tunings import tunings


@tunings.register("projected_prefix")
class ProjectedPrefix(SplitPrefix):
    """A fixed split prefix, plus a fixed random projection of a short trained vector.

    Each entry of the prefix follows one coordinate, with a random sign. So the columns are
    orthogonal, the matrix is never stored, and a step is as large as a plain prefix's.

    Args:
        intrinsic: The length of the trained vector.
    """

    owners: Tensor
    signs: Tensor

    def __init__(
        self, backbone: Any, *, length: int = 20, invariant_share: float = 0.5, intrinsic: int = 500
    ) -> None:
        # It takes no seed, so that the vector means the same in a run that starts from this one.
        super().__init__(backbone, length=length, invariant_share=invariant_share)
        start = self.prompt_embeddings.requires_grad_(False)
        generator = self._generator()
        require(
            isinstance(intrinsic, int) and 1 <= intrinsic <= start.numel(),
            f"intrinsic must be from 1 to the prefix's {start.numel()} entries, got {intrinsic}.",
        )
        owners = torch.randperm(start.numel(), generator=generator).view_as(start) % intrinsic
        self.register_buffer("owners", owners)
        self.register_buffer("signs", 2 * torch.randint(2, start.shape, generator=generator) - 1)
        self.latent = nn.Parameter(torch.zeros(intrinsic))

    def prefix(self) -> Tensor:
        moves = self.latent.index_select(0, self.owners.flatten()).view_as(self.owners)
        return self.prompt_embeddings + self.signs * moves

    def rates(self) -> dict[nn.Parameter, float]:
        return {self.latent: self._rate}
