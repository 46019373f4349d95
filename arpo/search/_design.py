"""The points that a study tries before it has a model."""

import torch

from arpo.search._space import Point, Space

_DESIGNS = 64


def first_points(space: Space, *, count: int, seed: int) -> list[Point]:
    """Returns Sobol points: of many scramblings, the one whose parameters are least correlated.

    In most scramblings, the first few points turn some switches on and off together, so a model
    fitted to them cannot tell which did what.
    """
    cubes = torch.stack([space.sobol(count, seed * _DESIGNS + index) for index in range(_DESIGNS)])
    # A trial or two must show what a switch does, so the numbers that it brings avoid the extremes.
    cubes[..., space.conditional] = 0.25 + cubes[..., space.conditional] / 2
    # Some columns of a Sobol sequence start alike under any scrambling, so choices are dealt anew.
    generator = torch.Generator().manual_seed(seed)
    choices = cubes[..., space.categorical]
    order = torch.rand(choices.shape, generator=generator).argsort(1)
    cubes[..., space.categorical] = choices.gather(1, order)
    designs = [space.snap(cube) for cube in cubes]
    if count <= 2:  # any two points are perfectly correlated
        return designs[0]

    def confounding(design: list[Point]) -> float:
        correlations = space.stack(design).T.corrcoef().nan_to_num(1)
        # The power is high, as one pair that moves together is worse than many a little alike.
        return float(correlations.pow(4).sum())

    return min(designs, key=confounding)
