"""The tasks of Czyż, Grabowski, Vogt, Beerenwinkel and Marx, "Beyond Normal" (NeurIPS 2023).

Each is a base distribution, and maps of x and of y that can be undone and so leave MI as it is.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.special import ndtr

Draw = Callable[[int, torch.Generator], tuple[Tensor, Tensor]]
Task = tuple[float, Draw]  # its MI in nats, and how to draw from it
Map = Callable[[Tensor], Tensor]


def bmi_tasks() -> dict[str, Task]:
    pair = _normal(1, lambda i, j: 0.75)
    uniform = _mapped(pair, ndtr)
    bimodal = partial(_mixture_quantile, 0.3, 0, 5), partial(_mixture_quantile, 0.5, -1, 3)
    tasks = {
        "normal_1": pair,
        "uniform_1": uniform,
        "bimodal_1": _mapped(uniform, *bimodal),
        "wiggly_1": _mapped(pair, _wiggly_x, _wiggly_y),
        "half_cube_1": _mapped(pair, _half_cube),
        "additive_0.1_1": _additive(0.1),
        "additive_0.75_1": _additive(0.75),
        "swiss_roll": _mapped(uniform, _swiss_roll, lambda y: y),
    }
    tasks |= {f"dense_{d}": _normal(d, lambda i, j: 0.5) for d in (2, 3, 5, 25, 50)}
    for d in (2, 3, 5, 25):
        tasks[f"sparse_{d}"] = sparse = _normal(d, partial(_two_pairs, d))
        if d > 2:
            spiral = _mapped(sparse, partial(_spiral, 0), partial(_spiral, 1))
            tasks |= {f"uniform_{d}": _mapped(sparse, ndtr), f"spiral_{d}": spiral}
            tasks[f"half_cube_{d}"] = _mapped(sparse, _half_cube)
            tasks[f"uniform_spiral_{d}"] = _mapped(spiral, ndtr)
    for d, freedom in ((2, 1), (2, 2), (3, 2), (3, 3), (5, 2), (5, 3)):
        tasks[f"student_{freedom}_{d}"] = _student(d, freedom)
    for d, freedom in ((1, 1), (2, 1), (3, 2), (5, 2)):
        tasks[f"asinh_student_{freedom}_{d}"] = _mapped(_student(d, freedom), torch.asinh)
    return tasks


def student_mi(width: int, freedom: int) -> float:
    """What the scale that x and y share carries by itself, with so many columns a side."""

    def f(count: int) -> float:
        half = torch.tensor(count / 2, dtype=torch.float64)
        return float(half.lgamma() - half * half.digamma())

    return f(freedom) + f(freedom + 2 * width) - 2 * f(freedom + width)


def _normal(width: int, correlation: Callable[[int, int], float]) -> Task:
    both = range(2 * width)
    rows = [[1.0 if i == j else correlation(i, j) for j in both] for i in both]
    covariance = torch.tensor(rows, dtype=torch.float64)
    sides = covariance[:width, :width].logdet() + covariance[width:, width:].logdet()

    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        white = torch.randn(count, 2 * width, generator=generator)
        points = white @ torch.linalg.cholesky(covariance).T.float()
        return points[:, :width], points[:, width:]

    return float(sides - covariance.logdet()) / 2, draw


def _two_pairs(width: int, i: int, j: int) -> float:
    return 0.8 if abs(i - j) == width and min(i, j) < 2 else 0.0


def _student(width: int, freedom: int) -> Task:
    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x, y = torch.randn(2, count, width, generator=generator)
        scale = torch.randn(count, freedom, generator=generator).square().mean(1, True).rsqrt()
        return x * scale, y * scale

    return student_mi(width, freedom), draw


def _additive(noise: float) -> Task:
    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x, unit = torch.rand(2, count, 1, generator=generator)
        return x, x + noise * (2 * unit - 1)

    return noise - math.log(2 * noise) if noise <= 0.5 else 1 / (4 * noise), draw


def _mapped(task: Task, of_x: Map, of_y: Map | None = None) -> Task:
    def draw(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x, y = task[1](count, generator)
        return of_x(x), (of_y or of_x)(y)

    return task[0], draw


def _half_cube(x: Tensor) -> Tensor:
    return x * x.abs().sqrt()


def _wiggly_x(x: Tensor) -> Tensor:
    return x + 0.4 * x.sin() + 0.2 * (1.7 * x + 1).sin() + 0.03 * (3.3 * x - 2.5).sin()


def _wiggly_y(y: Tensor) -> Tensor:
    return y - 0.4 * (0.4 * y).sin() + 0.17 * (1.3 * y + 3.5).sin() + 0.02 * (4.3 * y - 2.5).sin()


def _swiss_roll(unit: Tensor) -> Tensor:
    angle = 1.5 * math.pi * (1 + 2 * unit)
    return angle * torch.cat([angle.cos(), angle.sin()], 1) / 21


def _spiral(column: int, points: Tensor) -> Tensor:
    """Turns the plane of that column and the next, by the row's mean square."""
    angle, (a, b) = points.square().mean(1), points[:, column : column + 2].T
    turned = points.clone()
    turned[:, column] = a * angle.cos() - b * angle.sin()
    turned[:, column + 1] = a * angle.sin() + b * angle.cos()
    return turned


def _mixture_quantile(share: float, first: float, second: float, unit: Tensor) -> Tensor:
    """Of two normals of variance 1, by bisection."""
    point, step = torch.zeros_like(unit), 8.0
    for _ in range(30):
        below = share * ndtr(point - first) + (1 - share) * ndtr(point - second) < unit
        point, step = point + torch.where(below, step, -step), step / 2
    return point
