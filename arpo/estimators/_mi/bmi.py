"""The tasks of Czyż, Grabowski, Vogt, Beerenwinkel and Marx, "Beyond Normal" (NeurIPS 2023).

Each task is a base distribution, then invertible maps of x and of y, which leave MI as it is.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import ndtr

# Takes a number of rows and a generator, and draws x and y.
Draw = Callable[[int, torch.Generator], tuple[Tensor, Tensor]]
Map = Callable[[Tensor], Tensor]


class Task(NamedTuple):
    mi: float  # in nats
    draw: Draw


def bmi_tasks() -> dict[str, Task]:
    """Returns the tasks by name. A name ends in the number of columns on each side."""
    normal = _normal(1, lambda i, j: 0.75)
    uniform = _mapped(normal, ndtr)
    bimodal_x = partial(_mixture_quantile, share=0.3, first_mean=0, second_mean=5)
    bimodal_y = partial(_mixture_quantile, share=0.5, first_mean=-1, second_mean=3)
    tasks = {
        "normal_1": normal,
        "uniform_1": uniform,
        "bimodal_1": _mapped(uniform, bimodal_x, bimodal_y),
        "wiggly_1": _mapped(normal, _wiggly_x, _wiggly_y),
        "half_cube_1": _mapped(normal, _half_cube),
        "additive_0.1_1": _additive(0.1),
        "additive_0.75_1": _additive(0.75),
        "swiss_roll": _mapped(uniform, _swiss_roll, lambda y: y),
    }
    for width in (2, 3, 5, 25, 50):
        tasks[f"dense_{width}"] = _normal(width, lambda i, j: 0.5)
    for width in (2, 3, 5, 25):
        sparse = _normal(width, partial(_two_pairs, width))
        tasks[f"sparse_{width}"] = sparse
        if width > 2:
            spirals = (partial(_spiral, column=0), partial(_spiral, column=1))
            tasks[f"uniform_{width}"] = _mapped(sparse, ndtr)
            tasks[f"spiral_{width}"] = _mapped(sparse, *spirals)
            tasks[f"half_cube_{width}"] = _mapped(sparse, _half_cube)
            tasks[f"uniform_spiral_{width}"] = _mapped(_mapped(sparse, ndtr), *spirals)
    for width, freedom in ((1, 1), (2, 1), (2, 2), (3, 2), (3, 3), (5, 2), (5, 3)):
        tasks[f"student_{freedom}_{width}"] = _student(width, freedom)
    for width, freedom in ((1, 1), (2, 1), (3, 2), (5, 2)):
        tasks[f"asinh_student_{freedom}_{width}"] = _mapped(_student(width, freedom), torch.asinh)
    return tasks


def student_mi(width: int, freedom: int) -> float:
    """Returns the MI between two halves of an uncorrelated Student's t, each of `width` columns.

    All of it comes from the random scale that the halves share.
    """

    def term(count: int) -> float:
        half = torch.tensor(count / 2, dtype=torch.float64)
        return float(half.lgamma() - half * half.digamma())

    return term(freedom) + term(freedom + 2 * width) - 2 * term(freedom + width)


def _normal(width: int, correlation: Callable[[int, int], float]) -> Task:
    """Returns a joint normal. `correlation` takes two indices into x's columns and then y's."""
    columns = range(2 * width)
    rows = [[1.0 if i == j else correlation(i, j) for j in columns] for i in columns]
    covariance = torch.tensor(rows, dtype=torch.float64)
    marginals = covariance[:width, :width].logdet() + covariance[width:, width:].logdet()

    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        white = torch.randn(count, 2 * width, generator=generator)
        points = white @ torch.linalg.cholesky(covariance).T.float()
        return points[:, :width], points[:, width:]

    return Task(float(marginals - covariance.logdet()) / 2, draw)


def _two_pairs(width: int, i: int, j: int) -> float:
    """Returns the correlation where only the first two columns of x depend on those of y."""
    return 0.8 if abs(i - j) == width and min(i, j) < 2 else 0.0


def _student(width: int, freedom: int) -> Task:
    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x, y = torch.randn(2, count, width, generator=generator)
        scale = torch.randn(count, freedom, generator=generator).square().mean(1, True).rsqrt()
        return x * scale, y * scale

    return Task(student_mi(width, freedom), draw)


def _additive(noise: float) -> Task:
    """Returns a uniform x, with y = x plus uniform noise of this half-width."""

    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x, unit = torch.rand(2, count, 1, generator=generator)
        return x, x + noise * (2 * unit - 1)

    mi = noise - math.log(2 * noise) if noise <= 0.5 else 1 / (4 * noise)
    return Task(mi, draw)


def _mapped(task: Task, map_x: Map, map_y: Map | None = None) -> Task:
    """Returns the task with each side mapped. By default y takes the same map as x."""
    if map_y is None:
        map_y = map_x

    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x, y = task.draw(count, generator)
        return map_x(x), map_y(y)

    return Task(task.mi, draw)


def _half_cube(x: Tensor) -> Tensor:
    return x * x.abs().sqrt()


def _wiggly_x(x: Tensor) -> Tensor:
    return x + 0.4 * x.sin() + 0.2 * (1.7 * x + 1).sin() + 0.03 * (3.3 * x - 2.5).sin()


def _wiggly_y(y: Tensor) -> Tensor:
    return y - 0.4 * (0.4 * y).sin() + 0.17 * (1.3 * y + 3.5).sin() + 0.02 * (4.3 * y - 2.5).sin()


def _swiss_roll(unit: Tensor) -> Tensor:
    angle = 1.5 * math.pi * (1 + 2 * unit)
    return angle * torch.cat([angle.cos(), angle.sin()], 1) / 21


def _spiral(points: Tensor, *, column: int) -> Tensor:
    """Rotates each row in the plane of `column` and the next, by the row's mean square."""
    angle = points.square().mean(1)
    a, b = points[:, column : column + 2].T
    turned = points.clone()
    turned[:, column] = a * angle.cos() - b * angle.sin()
    turned[:, column + 1] = a * angle.sin() + b * angle.cos()
    return turned


def _mixture_quantile(
    unit: Tensor, *, share: float, first_mean: float, second_mean: float
) -> Tensor:
    """Returns the quantiles of a mixture of two normals of variance 1, by bisection."""
    point = torch.zeros_like(unit)
    step = 8.0
    for _ in range(30):
        cumulative = share * ndtr(point - first_mean) + (1 - share) * ndtr(point - second_mean)
        point = point + torch.where(cumulative < unit, step, -step)
        step /= 2
    return point
