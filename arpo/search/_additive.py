"""A kernel for what each parameter does on its own."""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor


class MainEffects(Kernel):  # type: ignore[misc]
    """The mean over parameters of an RBF kernel on each number, and of agreement on each choice.

    Under a product kernel alone, a trial says nothing of points that differ from it in any one
    parameter that matters. Under this one, it informs every point that shares one of its values.
    """

    has_lengthscale = True

    def __init__(self, columns: int, choices: list[int], **options: Any) -> None:
        super().__init__(ard_num_dims=columns, **options)
        self._is_choice = torch.isin(torch.arange(columns), torch.tensor(choices, dtype=torch.long))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        gaps = x1 - x2 if diag else x1[..., :, None, :] - x2[..., None, :, :]
        rbf = torch.exp(-0.5 * (gaps / self.lengthscale[0]).square())
        return torch.where(self._is_choice, gaps == 0, rbf).mean(-1)
