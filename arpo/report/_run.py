"""The report of `arpo fit`."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.report import _scores, _search
from arpo.report._budget import budget_section
from arpo.report._charts import Point, chart, smoothed
from arpo.report._html import long_table, named, section, side_by_side, tag, verdict
from arpo.report._stages import score_notes, stage_lines
from arpo.report._verdict import METRIC_NAMES, ROWS_OF, leading, row_lines, run_verdict
from arpo.runs import FULL, METRICS, RunFolder, trial_file

_TASK_TERMS = ("task", "perturbed")
_MOST_DOMAINS_IN_DETAIL, _MOST_COLOURS = 6, 10


def sections(folder: RunFolder) -> Iterator[Markup]:
    metrics = folder.read_json(METRICS)
    yield verdict(run_verdict(metrics))
    if metrics["source"] or metrics["target"]:
        yield _all_scores(metrics)
    role = "target" if metrics["target"] else "source"
    weakest = sorted(metrics[role].items(), key=lambda item: leading(item[1]))
    for place, (name, scores) in enumerate(weakest[:_MOST_DOMAINS_IN_DETAIL]):
        if parts := list(_scores.sections(scores)):
            summary = tag("summary", f"In detail: {name} ({role}, {scores['rows']:,} rows)")
            yield tag("details", summary, parts, class_="domain", **({} if place else {"open": ""}))
    yield _how_it_was_made(metrics, folder.manifest())
    if metrics.get("budget"):
        yield budget_section(metrics["budget"])
    if metrics["search"]:
        yield from _search.sections(metrics["search"], metrics["trial"])
    if steps := folder.read_json(trial_file(metrics["trial"], FULL))["steps"]:
        yield training_curves(steps)
    if metrics["projection"]:
        yield _projection(metrics["projection"])
    if metrics["probes"]:
        yield _scores.probes(metrics["probes"])


def _all_scores(metrics: Mapping[str, Any]) -> Markup:
    def baseline(role: str, name: str) -> Markup | str:
        scores = (metrics.get("baseline") or {}).get(role, {}).get(name)
        return _scores.figure(scores) if scores else "-"

    def domain(role: str, name: str) -> list[object]:
        repeated = metrics[role][name].get("repeated_rows", 0)
        note = tag("small", f"{repeated:,} repeated left out", class_="turn") if repeated else None
        return [named(name), " ", tag("small", role), note]

    rows = [
        (
            domain(role, name),
            *_scores.score_cells(scores),
            baseline(role, name),
            f"{scores['majority']:.3f}" if "majority" in scores else "-",
        )
        for role in ("target", "source")
        for name, scores in metrics[role].items()
    ]
    every = [*metrics["target"].values(), *metrics["source"].values()]
    names = dict.fromkeys(METRIC_NAMES.get(scores["metric"], scores["metric"]) for scores in every)
    about = [
        f"The metric is {' or '.join(names)}. Sources are scored on held-out rows, and ranges are "
        "95% intervals.",
        *score_notes(metrics),
    ]
    if any(map(_scores.is_sampled, every)):
        about.append(_scores.ARROW)
    if metrics["target"]:  # or the verdict has these
        about += row_lines(list(metrics["source"].values()), ROWS_OF["source"])
    columns = "Domain", "Clean", "Attacked", "Baseline", "Majority"
    return section("Scores", " ".join(about), long_table(columns, rows))


def _how_it_was_made(metrics: Mapping[str, Any], manifest: Mapping[str, Any]) -> Markup:
    backbone, cost = manifest["backbone"]["name"], metrics["objectives"]["cost"]
    origin = (
        f"Trial {metrics['trial'] + 1} of {metrics['trials']}"
        if metrics["search"]
        else "One training"
    )
    strategy = _search.described(metrics["strategy"], metrics["objectives"])
    about = (
        f"{origin} on {backbone}, with {strategy}. It cost {cost:.2f} times as much as clean "
        "training."
    )
    lines = tag("ul", [tag("li", line) for line in stage_lines(metrics)])
    return section(
        "How the model was made",
        f"No tuning, on {backbone}." if metrics.get("steps") == 0 else about,
        lines,
    )


def training_curves(steps: list[dict[str, float]]) -> Markup:
    names = list(dict.fromkeys(name for step in steps for name in step if name != "gate"))
    curves = {
        name: smoothed([(at, step[name]) for at, step in enumerate(steps, 1) if name in step], 60)
        for name in names
    }
    stretches = itertools.groupby(range(len(steps)), key=lambda at: steps[at]["gate"] > 0)
    bands = [
        (own[0] + 1, own[-1] + 1)
        for is_open, group in stretches
        if is_open and (own := list(group))
    ]
    groups = {
        "Task loss": {name: curve for name, curve in curves.items() if name in _TASK_TERMS},
        "Other terms, as weighted": {
            n: curve for n, curve in curves.items() if n not in _TASK_TERMS
        },
    }
    charts = [
        chart(title, own, "step", "loss", lines=True, bands=bands)
        for title, own in groups.items()
        if own
    ]
    about = (
        "In the shaded stretches the gate is open, so the model also trains on perturbed rows."
        if bands
        else "Nothing was perturbed."
    )
    return section("Training", about, side_by_side(*charts))


def _projection(projection: Mapping[str, Any]) -> Markup:
    charts, points = [], projection["points"]
    for key in ("invariant", "specific") if "invariant" in points else ("head",):
        for colour in ("domain", "label"):
            series: dict[str, list[Point]] = {}
            for name, (x, y) in zip(projection[colour], points[key], strict=True):
                series.setdefault(name, []).append(Point(x, y))
            alone = colour == "domain" and not any(projection["label"])
            if (len(series) > 1 or alone) and len(series) <= _MOST_COLOURS:
                title = f"{_scores.FEATURES[key]} by {colour}"
                charts.append(
                    chart(title, dict(sorted(series.items())), "component 1", "component 2")
                )
    about = f"{len(projection['domain'])} held-out rows, on their two leading principal components."
    if "invariant" in points:
        about += f" {_scores.DI_AND_DS}"
    return section("Features", about, side_by_side(*charts)) if charts else Markup()
