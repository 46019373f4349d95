"""Distributions whose mutual information is known exactly, for judging estimators."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from arpo.estimators._mi.bmi import Draw, bmi_tasks, student_mi

_WIDTH = 10
_FREEDOM = 3


@dataclass(frozen=True)
class KnownDistribution:
    """A distribution of x and y that can be sampled, with its exact `mi` in nats.

    Example:
        >>> x, y = known_distributions()["gaussian_2"].sample(100)
        >>> x.shape
        torch.Size([100, 10])
    """

    mi: float
    _draw: Draw

    def sample(self, rows: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Draws `rows` rows of x and of y. Labels are integers."""
        return self._draw(rows, torch.Generator().manual_seed(seed))


def known_distributions() -> dict[str, KnownDistribution]:
    """Returns distributions whose MI is known exactly, by name.

    For N in 2, 4, 6, 8 and 10 nats, in 10 + 10 dimensions:

    - gaussian_N: each feature of y is correlated with one of x.
    - cubic_N: the same, with y cubed.
    - spiral_N: the same, with each point turned by an angle that grows with its norm.
    - heavy_N: a multivariate Student's t with 3 degrees of freedom.

    Then sparse_1 and sparse_2, where 2 of 25 dimensions depend and y is rotated; labels_2 and
    labels_10, with that many classes; and independent.

    Those that start with bmi_ follow the BMI benchmark (Czyż et al., NeurIPS 2023). Each name ends
    in its columns a side, and Student's t has its degrees of freedom before that.

    Example:
        >>> known_distributions()["spiral_4"].mi
        4
    """
    suite = {}
    for form, draw in _FORMS.items():
        for nats in (2, 4, 6, 8, 10):
            suite[f"{form}_{nats}"] = KnownDistribution(nats, partial(draw, nats))
    for nats in (1, 2):
        suite[f"sparse_{nats}"] = KnownDistribution(nats, partial(_sparse, nats))
    for classes in (2, 10):
        right = 0.9 + 0.1 / classes
        wrong = 0.1 / classes
        mi = math.log(classes) + right * math.log(right) + (classes - 1) * wrong * math.log(wrong)
        suite[f"labels_{classes}"] = KnownDistribution(mi, partial(_labels, classes))
    for name, task in bmi_tasks().items():
        suite[f"bmi_{name}"] = KnownDistribution(task.mi, task.draw)
    suite["independent"] = KnownDistribution(0.0, partial(_gaussian, 0.0))
    return suite


def _gaussian(
    nats: float, rows: int, generator: torch.Generator, width: int = _WIDTH
) -> tuple[Tensor, Tensor]:
    x, noise = torch.randn(2, rows, width, generator=generator)
    unexplained = math.exp(-2 * nats / width)
    return x, math.sqrt(1 - unexplained) * x + math.sqrt(unexplained) * noise


def _cubic(nats: float, rows: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    x, y = _gaussian(nats, rows, generator)
    return x, y**3


def _spiral(nats: float, rows: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    def turned(points: Tensor, speed: float) -> Tensor:
        angle = speed * points.square().mean(-1, keepdim=True)
        a, b = points.chunk(2, -1)
        return torch.cat([a * angle.cos() - b * angle.sin(), a * angle.sin() + b * angle.cos()], -1)

    x, y = _gaussian(nats, rows, generator)
    return turned(x, 1.0), turned(y, -1.0)


def _heavy(nats: float, rows: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    x, y = _gaussian(nats - student_mi(_WIDTH, _FREEDOM), rows, generator)
    scale = torch.randn(rows, _FREEDOM, generator=generator).square().mean(-1, keepdim=True).rsqrt()
    return x * scale, y * scale


def _sparse(nats: float, rows: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    signal_x, signal_y = _gaussian(nats, rows, generator, width=2)
    noise_x, noise_y = _gaussian(0, rows, generator, width=23)
    x = torch.cat([signal_x, noise_x], -1)
    y = torch.cat([signal_y, noise_y], -1)
    rotation = torch.linalg.qr(torch.randn(25, 25, generator=torch.Generator().manual_seed(0))).Q
    return x, y @ rotation


def _labels(classes: int, rows: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Labels each row by the bin of x's first feature, and redraws one label in ten at random.

    The bins are equally likely.
    """
    x = torch.randn(rows, 5, generator=generator)
    bins = (torch.special.ndtr(x[:, 0]) * classes).long().clamp_max(classes - 1)
    afresh = torch.rand(rows, generator=generator) < 0.1
    return x, torch.where(afresh, torch.randint(classes, (rows,), generator=generator), bins)


_FORMS: dict[str, Callable[[float, int, torch.Generator], tuple[Tensor, Tensor]]] = {
    "gaussian": _gaussian,
    "cubic": _cubic,
    "spiral": _spiral,
    "heavy": _heavy,
}
