"""The search for the candidate that an acquisition likes best."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from arpo.search._space import Point, Space

_NEIGHBOURS = 64
_CHANGES_PER_PARAMETER = 8
_LEADERS = 4
_SPREADS = (0.3, 0.2, 0.1, 0.03)


def maximise(
    scorer: Callable[[Tensor], Tensor],
    space: Space,
    *,
    fresh: list[Point],
    front: Tensor,
    tried: set[Point],
) -> Point:
    """Returns the untried point with the best score that a local search finds.

    It scores the `fresh` points and some near the `front`, then ever closer neighbours of the best.
    Unlike gradient ascent, this treats every kind of parameter alike and can skip tried points.
    """
    scores: dict[Point, float] = {}

    def score_and_rank(points: list[Point]) -> list[Point]:
        """Scores those of the points that are new, and returns the best few so far."""
        distinct = dict.fromkeys(points)
        new = [point for point in distinct if point not in tried and point not in scores]
        if new:
            with torch.no_grad():
                values = scorer(space.stack(new)).nan_to_num(-math.inf)
            scores.update(zip(new, values.tolist(), strict=True))
        return sorted(scores, key=scores.__getitem__, reverse=True)[:_LEADERS]

    def moves(points: Tensor, spread: float, multiple: int = 1) -> list[Point]:
        nearby = space.neighbours(points, multiple * _NEIGHBOURS, spread)
        if not space.conditional:
            return nearby
        # Where each strength has a narrow best range, a move of several at once spoils some.
        count = multiple * _CHANGES_PER_PARAMETER * len(space.categorical + space.conditional)
        return nearby + space.single_changes(points, count, donors=front)

    leaders = score_and_rank(fresh + moves(front, _SPREADS[0], multiple=2))
    for spread in _SPREADS:
        leaders = score_and_rank(moves(space.stack(leaders), spread))
    return leaders[0]
