"""Adds up unbiased HSIC over batches, for each pair of layers."""

from collections.abc import Mapping

import torch
from torch import Tensor

FEWEST_ROWS = 4  # that unbiased HSIC is defined for


class _ModelSums:
    """The layers of one model, and the sum of each one's HSIC with itself.

    Attributes:
        names: The layers that the first batch had.
        irregular: The layers that only some of the batches had.
    """

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.irregular: set[str] = set()
        self.hsic = torch.zeros(len(names), dtype=torch.float64)

    def add(self, grams: Mapping[str, Tensor], rows: int) -> Tensor:
        """Adds a batch, and returns its `_hsic_vectors` in the order of `names`."""
        self.irregular |= set(grams) ^ set(self.names)
        stacked = torch.zeros(len(self.names), rows, rows, dtype=torch.float64)
        for index, name in enumerate(self.names):
            if name in grams:
                stacked[index] = grams[name].cpu()
        vectors = _hsic_vectors(stacked)
        self.hsic += vectors.square().sum(1)
        return vectors

    def regular(self) -> dict[str, int]:
        """Returns the index of each layer that every batch had."""
        return {name: index for index, name in enumerate(self.names) if name not in self.irregular}


class HSICSums:
    """The three sums of minibatch CKA. Each batch counts in proportion to its rows."""

    def __init__(self, names_a: list[str], names_b: list[str]) -> None:
        self.a = _ModelSums(names_a)
        self.b = _ModelSums(names_b)
        self.rows = 0
        self._cross = torch.zeros(len(names_a), len(names_b), dtype=torch.float64)

    def add(self, grams_a: Mapping[str, Tensor], grams_b: Mapping[str, Tensor], rows: int) -> None:
        self._cross += self.a.add(grams_a, rows) @ self.b.add(grams_b, rows).T
        self.rows += rows

    def cka(self) -> Tensor:
        """Returns CKA between the regular layers. It is 0 for a layer that is constant."""
        scale = self.a.hsic.sqrt()[:, None] * self.b.hsic.sqrt()
        cka = torch.where(scale == 0, 0, self._cross / scale)
        return cka[list(self.a.regular().values())][:, list(self.b.regular().values())]


def _hsic_vectors(grams: Tensor) -> Tensor:
    """Maps (layers, n, n) Gram matrices to vectors whose inner products are n times unbiased HSIC.

    This is the U-centring of Székely and Rizzo (2014). It overwrites `grams`.
    """
    n = grams.shape[-1]
    diagonals = grams.diagonal(dim1=1, dim2=2)
    diagonals.zero_()
    row_means = grams.sum(2, keepdim=True) / (n - 2)
    grand_mean = row_means.sum(1, keepdim=True) / (n - 1)
    grams -= row_means
    grams -= row_means.mT - grand_mean
    diagonals.zero_()
    return grams.flatten(1) / (n - 3) ** 0.5
