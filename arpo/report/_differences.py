"""What the sections of a comparison's page share: figures, and their paired differences.

A figure is a named result of a run, such as "accuracy" or "text attack".
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from arpo.evaluation import BEFORE_SAMPLE, BEFORE_SUITE
from arpo.report._verdict import metric_name

Figure = Mapping[str, Any]  # a "mean", and perhaps a "difference" and its "interval"
Results = Mapping[str, Any]  # comparison.json
_BEFORE_ATTACK = (BEFORE_SUITE, BEFORE_SAMPLE)


class Mean(NamedTuple):
    """A cell of a table."""

    value: float | None = None  # None is shown as a dash
    difference: str = ""
    is_clear: bool = False


def sample_notes(results: Results) -> list[str]:
    """Sentences that say which clean figure to compare each attacked figure with."""
    notes = {
        BEFORE_SUITE: f'The text suite had a sample of the rows: compare it with "{BEFORE_SUITE}".',
        BEFORE_SAMPLE: f'Compare PGD and the searching attacks with "{BEFORE_SAMPLE}".',
    }
    return [note for name, note in notes.items() if name in figure_names(results)]


def leading_figures(results: Results) -> list[str]:
    """The task's metric, and the first figure under attack that any method has.

    If only a sample was attacked, the clean figure of that sample comes between the two.
    """
    metric, *others = figure_names(results)
    attacked = [name for name in others if "probe" not in name and name not in _BEFORE_ATTACK]
    if "text attack" in attacked:
        pair = [BEFORE_SUITE, "text attack"]
    else:
        pair = [BEFORE_SAMPLE, *attacked[:1]]
    return [metric, *(name for name in pair if name in others)]


def figure_names(results: Results) -> list[str]:
    """The names of all the figures, the metric first. A clean one that equals it is left out."""
    tables = [row["figures"] for row in results["table"].values()]
    metric, *others = dict.fromkeys(name for figures in tables for name in figures)

    def repeats_the_metric(name: str) -> bool:
        if name not in _BEFORE_ATTACK:
            return False
        return all(figures[name] == figures.get(metric) for figures in tables if name in figures)

    return [metric, *(name for name in others if not repeats_the_metric(name))]


def figure_label(name: str) -> str:
    """For an axis, or the middle of a sentence."""
    return metric_name(name).replace("text attack", "under text attack")


def figure_title(name: str) -> str:
    label = figure_label(name)
    return label[:1].upper() + label[1:]


def is_clear(figure: Figure) -> bool:
    """Whether the difference has an interval that excludes 0."""
    if not figure.get("interval"):
        return False
    low, high = figure["interval"]
    return low > 0 or high < 0


def described_difference(figure: Figure) -> str:
    text = f"{figure['difference']:+.3f}"
    if figure.get("interval"):
        low, high = figure["interval"]
        text += f" ({low:+.3f} to {high:+.3f})"
    return text.replace("-", "\N{MINUS SIGN}")


def mean_cell(figure: Figure | None, *, with_difference: bool) -> Mean:
    if figure is None:
        return Mean()
    if with_difference and "difference" in figure:
        return Mean(figure["mean"], described_difference(figure), is_clear(figure))
    return Mean(figure["mean"])
