"""Whether a model has learnt anything."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from arpo.types import Example


def guessing_accuracy(examples: Sequence[Example]) -> float:
    """That of always giving the commonest label, or of a random choice."""
    if examples[0].choices:
        return sum(1 / len(row.choices) for row in examples) / len(examples)
    return max(Counter(row.label for row in examples).values()) / len(examples)


def guessing_warning(scores: Mapping[str, Any]) -> str | None:
    """For an accuracy under that of guessing, or within two standard errors above it.

    Where nine rows in ten have one label, a model that is right on 85% of each has learnt. So
    predictions that clearly follow the labels get no warning.
    """
    if "majority" not in scores:
        return None
    rows, guess, accuracy = scores["rows"], scores["majority"], scores["accuracy"]
    near = accuracy < min(1, guess + 2 * math.sqrt(guess * (1 - guess) / rows))
    if not near or scores.get("matthews", 0) >= min(0.5, 2 / math.sqrt(rows)):
        return None
    return (
        f"an accuracy of {accuracy:.2f} on {rows} rows is no clear gain over chance or the "
        f"majority class ({guess:.2f})."
    )
