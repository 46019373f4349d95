"""Whether a model has learnt anything."""

import math
from collections.abc import Mapping
from typing import Any

_STRONG_CORRELATION = 0.5


def is_worse_than_guessing(score: float, guess: float, rows: int) -> bool:
    """Returns whether `score` is more than two standard errors below `guess`."""
    return score < guess - _two_standard_errors(guess, rows)


def guessing_warning(scores: Mapping[str, Any]) -> str | None:
    """Returns a warning unless the score is two standard errors above that of guessing.

    Where nine rows in ten have one label, a model that is right on 85% of each has learnt. So
    answers that clearly follow the labels get no warning, unless the score is clearly the worse
    one and they follow them only loosely.
    """
    if "majority" not in scores:
        return None
    rows = scores["rows"]
    guess = scores["majority"]
    score = scores[scores.get("metric", "accuracy")]
    correlation = scores.get("matthews", 0)
    is_clearly_better = score >= min(1, guess + _two_standard_errors(guess, rows))
    if is_clearly_better or correlation >= _STRONG_CORRELATION:
        return None
    if is_worse_than_guessing(score, guess, rows):
        how = "worse than"
    elif correlation < 2 / math.sqrt(rows):
        how = "no clear gain over"
    else:
        return None
    return (
        f"a score of {score:.2f} on {rows} rows is {how} chance or the majority class "
        f"({guess:.2f})."
    )


def _two_standard_errors(guess: float, rows: int) -> float:
    return 2 * math.sqrt(guess * (1 - guess) / rows)
