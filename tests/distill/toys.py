"""Models small enough to reason about."""

import zlib

import torch
from torch import nn

from arpo.distill import ImageTextModel

SIZE = 8
WIDTH = 12
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}


def hashed(texts):
    """A text encoder that gives each text a fixed random direction."""
    generators = [torch.Generator().manual_seed(zlib.crc32(text.encode())) for text in texts]
    return torch.stack([torch.randn(WIDTH, generator=generator) for generator in generators])


def linear(outputs=WIDTH):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE * SIZE, outputs))


def toy_model(tower=None):
    return ImageTextModel(linear() if tower is None else tower, hashed, scale=10)


def noise(count):
    return 0.25 + 0.5 * torch.rand(count, 3, SIZE, SIZE)
