"""What the sections of a comparison's page share: figures, and their paired differences."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from arpo.evaluation import BEFORE_SAMPLE, BEFORE_SUITE
from arpo.report._html import join, tag
from arpo.report._verdict import METRIC_NAMES

Figure = Mapping[str, Any]  # a "mean", and perhaps a "difference" and its "interval"
Results = Mapping[str, Any]  # comparison.json
_BEFORE = (BEFORE_SUITE, BEFORE_SAMPLE)
PAIRED = (
    "Under each mean is its difference from {}, with a 95% interval over runs paired by held-out "
    "domain and seed. It is bold if the interval excludes 0."
)


def sample_notes(results: Results) -> list[str]:
    """Which clean figure each attacked one is to be read against."""
    notes = {
        BEFORE_SUITE: f'The text suite had a sample of the rows: compare it with "{BEFORE_SUITE}".',
        BEFORE_SAMPLE: f'Compare PGD and the searching attacks with "{BEFORE_SAMPLE}".',
    }
    return [note for name, note in notes.items() if name in figure_names(results)]


def leading_figures(results: Results) -> list[str]:
    """The task's metric, and the first figure under attack that any method has.

    Between them stands the clean figure of the attacked rows, if those were a sample.
    """
    metric, *others = figure_names(results)
    attacked = [name for name in others if "probe" not in name and name not in _BEFORE]
    if "text attack" in attacked:
        pair = [BEFORE_SUITE, "text attack"]
    else:
        pair = [BEFORE_SAMPLE, *attacked[:1]]
    return [metric, *(name for name in pair if name in others)]


def figure_names(results: Results) -> list[str]:
    """The metric first. A clean figure that only repeats it is left out."""
    tables = [row["figures"] for row in results["table"].values()]
    metric, *others = dict.fromkeys(name for figures in tables for name in figures)

    def repeats_the_metric(name: str) -> bool:
        return all(figures[name] == figures.get(metric) for figures in tables if name in figures)

    return [
        metric,
        *(name for name in others if not (name in _BEFORE and repeats_the_metric(name))),
    ]


def described(name: str) -> str:
    return METRIC_NAMES.get(name, name).replace("text attack", "under text attack")


def title(name: str) -> str:
    return described(name)[:1].upper() + described(name)[1:]


def is_clear(figure: Figure) -> bool:
    low, high = figure.get("interval") or (0, 0)
    return low > 0 or high < 0


def difference(figure: Figure) -> str:
    ends = " ({:+.3f} to {:+.3f})".format(*figure["interval"]) if figure["interval"] else ""
    return f"{figure['difference']:+.3f}{ends}".replace("-", "\u2212")


def cell(figure: Figure | None, *, compared: bool) -> Markup | str:
    if figure is None:
        return "-"
    if not (compared and "difference" in figure):
        return f"{figure['mean']:.3f}"
    gap = tag("strong", difference(figure)) if is_clear(figure) else difference(figure)
    return join([f"{figure['mean']:.3f}", " ", tag("small", gap, class_="gap")])


def times(cost: float) -> str:
    return f"{cost:.2f}\u00d7"
