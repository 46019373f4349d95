"""`arpo audit --fail-under`: the lowest scores that pass."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from arpo.errors import InputError, unknown


class Floor(NamedTuple):
    key: str  # of the scores. If it is empty, the task's metric under attack.
    lowest: float


def parsed_floor(item: str) -> Floor:
    key, _, number = item.rpartition("=")
    with contextlib.suppress(ValueError):
        if 0 <= float(number) <= 1:
            return Floor(key, float(number))
    raise InputError(f"--fail-under takes a score from 0 to 1, such as 0.8. Got {item!r}.")


def shortfalls(scores: Mapping[str, Any], floors: list[Floor]) -> list[str]:
    """A phrase for each score that is under its floor."""
    phrases = []
    for floor in floors:
        key = floor.key if floor.key else f"robust_{scores['metric']}"
        score = _look_up(scores, key)
        if score < floor.lowest:
            phrases.append(f"{key} is {score:.3f}, under {floor.lowest:g}")
    return phrases


def _look_up(scores: Mapping[str, Any], key: str) -> float:
    """`key` joins nested names with dots. A name may itself hold a dot, as the radius 0.05 does."""
    if isinstance(scores.get(key), int | float):
        return scores[key]
    for name, value in scores.items():
        if key.startswith(f"{name}.") and isinstance(value, dict):
            return _look_up(value, key.removeprefix(f"{name}."))
    known = [
        name
        for name, value in scores.items()
        if isinstance(value, int | float | dict) and value != {}
    ]
    raise InputError(f"--fail-under: {unknown('figure', key, known)}")
