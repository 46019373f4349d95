"""Whether a model has learnt anything."""

import math
from collections.abc import Mapping
from typing import Any


def guessing_warning(scores: Mapping[str, Any]) -> str | None:
    """For a score under that of guessing, or within two standard errors above it.

    Where nine rows in ten have one label, a model that is right on 85% of each has learnt. So
    predictions that clearly follow the labels get no warning.
    """
    if "majority" not in scores:
        return None
    rows, guess, accuracy = (
        scores["rows"],
        scores["majority"],
        scores[scores.get("metric", "accuracy")],
    )
    near = accuracy < min(1, guess + 2 * math.sqrt(guess * (1 - guess) / rows))
    if not near or scores.get("matthews", 0) >= min(0.5, 2 / math.sqrt(rows)):
        return None
    return (
        f"a score of {accuracy:.2f} on {rows} rows is no clear gain over chance or the "
        f"majority class ({guess:.2f})."
    )
