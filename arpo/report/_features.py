"""The sections on a model's features: their projection, and what probes can read from them."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.report._charts import Point, scatter
from arpo.report._templates import render

_FEATURE_NAMES = {"invariant": "DI", "specific": "DS", "head": "The backbone's state"}
_MOST_COLOURS = 10


def projection_sections(projection: Mapping[str, Any]) -> Iterator[Markup]:
    """One section, or none if neither the domains nor the labels can colour a chart."""
    is_split = "invariant" in projection["points"]
    shown = ["invariant", "specific"] if is_split else ["head"]
    has_labels = any(projection["label"])
    charts = []
    for features in shown:
        for coloured_by in ("domain", "label"):
            series = _series(projection[coloured_by], projection["points"][features])
            # A chart of one colour says little, and is drawn only if no other can be.
            is_only_chart = coloured_by == "domain" and not has_labels
            if (len(series) > 1 or is_only_chart) and len(series) <= _MOST_COLOURS:
                title = f"{_FEATURE_NAMES[features]} by {coloured_by}"
                charts.append(scatter(title, series, "component 1", "component 2"))
    if charts:
        row_count = len(projection["domain"])
        yield render("run/projection.html", charts=charts, row_count=row_count, is_split=is_split)


def _series(names: list[str], points: list[list[float]]) -> dict[str, list[Point]]:
    series: dict[str, list[Point]] = {name: [] for name in sorted(set(names))}
    for name, (x, y) in zip(names, points, strict=True):
        series[name].append(Point(x, y))
    return series


def probe_section(probes: Mapping[str, Any]) -> Markup:
    columns, rows = probe_table(probes, _FEATURE_NAMES)
    return render(
        "shared/probes.html",
        columns=columns,
        rows=rows,
        row_count=probes["rows"],
        is_split="invariant" in probes[_targets(probes)[0]],
    )


def probe_table(
    probes: Mapping[str, Any], feature_names: Mapping[str, str]
) -> tuple[list[str], list[list[str]]]:
    """The columns, and a row for each set of features, for the page and for the terminal."""
    targets = _targets(probes)
    columns = ["From"]
    for target in targets:
        columns.append(f"{target.title()} (chance {probes[target]['head']['chance']:.2f})")
    rows = []
    for features in probes[targets[0]]:
        scores = [probes[target][features] for target in targets]
        cells = [f"{score['linear']:.2f} / {score['mlp']:.2f}" for score in scores]
        rows.append([feature_names[features], *cells])
    return columns, rows


def _targets(probes: Mapping[str, Any]) -> list[str]:
    return [target for target in ("domain", "label") if target in probes]
