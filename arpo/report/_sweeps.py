"""The sections of a comparison's page on its sweeps."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from arpo.report._charts import Chart, Row, dots, trend
from arpo.report._differences import (
    Mean,
    Results,
    figure_label,
    figure_title,
    leading_figures,
    mean_cell,
)
from arpo.report._templates import render

# By method and then by change: the outcome, or None if the training diverged.
Changes = Mapping[str, Mapping[str, Any]]
_SHOTS = "data.shots"
_HEADINGS = {
    _SHOTS: "Learning curve over training rows",
    "train.steps": "Learning curve over steps",
}
_RATIO_FOR_A_LOG_SCALE = 16


class _TableRow(NamedTuple):
    method: str
    change: str | None  # None for the method itself
    is_unchanged: bool = False  # also true for a value that the method has anyway
    has_diverged: bool = False
    means: Sequence[Mean] = ()
    cost: float = 1


def sweep_sections(results: Results) -> Iterator[Markup]:
    """A section for each swept key. Keys with one value each are ablations, and share a section."""
    ablations: dict[str, dict[str, Any]] = {}
    for key, changes in results.get("sweeps", {}).items():
        values = list(changes[results["baseline"]])
        if len(values) == 1:
            for method, outcomes in changes.items():
                ablations.setdefault(method, {})[f"{key}={values[0]}"] = outcomes[values[0]]
            continue
        if all(_is_number(value) for value in values):
            charts = _trend_charts(results, key, changes)
        else:
            charts = _difference_charts(results, changes)
        yield _section(results, _HEADINGS.get(key, f"Sweep of {key}"), key, changes, charts)
    if ablations:
        charts = _difference_charts(results, ablations)
        yield _section(results, "Ablations", "Change", ablations, charts)


def _section(
    results: Results, heading: str, change_title: str, changes: Changes, charts: list[Chart]
) -> Markup:
    return render(
        "comparison/sweep.html",
        heading=heading,
        change_title=change_title,
        titles=[figure_title(name) for name in leading_figures(results)],
        rows=[row for method in changes for row in _table_rows(results, method, changes[method])],
        charts=charts,
    )


def _is_number(value: str) -> bool:
    try:
        return math.isfinite(float(value))
    except ValueError:
        return False


def _trend_charts(results: Results, key: str, changes: Changes) -> list[Chart]:
    axis = "training rows" if key == _SHOTS else key
    charts = []
    for name in leading_figures(results):
        series = {method: _trend_points(results, key, method, name) for method in changes}
        xs = [x for points in series.values() for x, _ in points]
        if xs:
            log = min(xs) > 0 and max(xs) / min(xs) >= _RATIO_FOR_A_LOG_SCALE
            charts.append(trend(figure_title(name), series, axis, figure_label(name), log=log))
    return charts


def _trend_points(results: Results, key: str, method: str, name: str) -> list[tuple[float, float]]:
    """A method's mean of one figure, at each value of the key."""
    outcomes = []
    for value, outcome in results["sweeps"][key][method].items():
        if outcome:
            # 0 shots means every row, so shots are drawn at their numbers of rows.
            x = outcome["training_rows"] if key == _SHOTS else float(value)
            outcomes.append((x, outcome["figures"]))
    if key == _SHOTS:
        outcomes.append((results["training_rows"][method], results["table"][method]["figures"]))
    means = {x: figures[name]["mean"] for x, figures in outcomes if name in figures}
    return list(means.items())


def _difference_charts(results: Results, changes: Changes) -> list[Chart]:
    charts = []
    for colour, (method, outcomes) in enumerate(changes.items()):
        for name in leading_figures(results):
            rows = _difference_rows(outcomes, name, colour)
            if rows:
                title = f"{method}: {figure_label(name)}"
                charts.append(dots(title, rows, "difference, with its 95% interval", origin=0))
    return charts


def _difference_rows(outcomes: Mapping[str, Any], name: str, colour: int) -> list[Row]:
    rows = []
    for change, outcome in outcomes.items():
        if outcome and "difference" in outcome["figures"].get(name, {}):
            figure = outcome["figures"][name]
            rows.append(Row(change, colour, figure["difference"], figure.get("interval")))
    return rows


def _table_rows(results: Results, method: str, outcomes: Mapping[str, Any]) -> list[_TableRow]:
    names = leading_figures(results)

    def means(figures: Mapping[str, Any], *, with_difference: bool) -> list[Mean]:
        return [mean_cell(figures.get(name), with_difference=with_difference) for name in names]

    rows = []
    for change, outcome in outcomes.items():
        if outcome is None:
            rows.append(_TableRow(method, change, has_diverged=True))
        else:
            is_unchanged = outcome["method"] == method
            cells = means(outcome["figures"], with_difference=not is_unchanged)
            rows.append(_TableRow(method, change, is_unchanged, means=cells, cost=outcome["cost"]))
    if not any(row.is_unchanged for row in rows):
        cells = means(results["table"][method]["figures"], with_difference=False)
        rows.insert(0, _TableRow(method, None, is_unchanged=True, means=cells))
    return rows
