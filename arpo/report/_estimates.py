"""A score as the tables show it, and how to find one in a domain's stored scores."""

from collections.abc import Sequence
from typing import NamedTuple

from arpo.report._labels import Scores


class Estimate(NamedTuple):
    value: float | None = None  # None is shown as a dash
    interval: Sequence[float] | None = None
    rows: int = 0
    before: float | None = None  # under attack: the clean score of the same rows


def clean_estimate(scores: Scores) -> Estimate:
    return Estimate(scores.get(scores["metric"]), scores.get("interval"), scores["rows"])


def attacked_estimate(scores: Scores) -> Estimate:
    """The score under the text suite. It has a clean score of its own only on a sample."""
    metric = scores["metric"]
    return Estimate(
        scores.get(f"robust_{metric}"),
        scores.get("robust_interval"),
        attacked_rows(scores),
        before=scores["before_attack"].get(metric) if is_sampled(scores) else None,
    )


def attacked_rows(scores: Scores) -> int:
    """How many rows faced the text suite."""
    return scores.get("suite_rows", scores["rows"])


def is_sampled(scores: Scores) -> bool:
    """Whether only some rows were attacked, and their clean scores are known."""
    return "before_attack" in scores and attacked_rows(scores) < scores["rows"]
