"""The report of `arpo fit`."""

import difflib
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.evaluation._verdict import guessing_warning
from arpo.report import _search
from arpo.report._charts import Point, chart, smoothed
from arpo.report._html import estimate, join, section, side_by_side, table, tag
from arpo.report._stages import score_notes, stage_lines
from arpo.runs._folder import FULL, METRICS, RunFolder, trial_file

_FEATURES = {"invariant": "DI", "specific": "DS", "head": "The backbone's state"}
_TASK_TERMS = ("task", "perturbed")


def sections(folder: RunFolder) -> Iterator[Markup]:
    metrics = folder.read_json(METRICS)
    yield _answer(metrics, folder.manifest())
    if metrics["search"]:
        yield from _search.sections(metrics["search"], metrics["trial"])
    if lines := stage_lines(metrics):
        yield section("Stages", "What each stage chose.", tag("ul", [tag("li", x) for x in lines]))
    if steps := folder.read_json(trial_file(metrics["trial"], FULL))["steps"]:
        yield training_curves(steps)
    if metrics["projection"]:
        yield _projection(metrics["projection"])
    if metrics["probes"]:
        yield _probes(metrics["probes"])
    if flips := [
        flip for _, _, scores in _domains(metrics) for flip in scores.get("flipped", [])[:3]
    ]:
        yield _flips(flips)


def _domains(metrics: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
    return [
        (role, name, own) for role in ("target", "source") for name, own in metrics[role].items()
    ]


def _answer(metrics: Mapping[str, Any], manifest: Mapping[str, Any]) -> Markup:
    origin = (
        f"Trial {metrics['trial'] + 1} of {metrics['trials']}"
        if metrics["search"]
        else "One training"
    )
    backbone, baseline = manifest["backbone"]["name"], metrics.get("baseline") or {}
    training = (
        f"{origin} on {backbone}, with "
        f"{_search.described(metrics['strategy'], metrics['objectives'])}. "
        f"It cost {metrics['objectives']['cost']:.2f} times as much as clean training."
    )
    about = [
        f"No tuning, on {backbone}." if metrics.get("steps") == 0 else training,
        "Sources are scored on held-out rows, and ranges are 95% intervals.",
        *score_notes(metrics),
    ]
    warnings = [
        tag("p", tag("mark", f"On {name}: {warning}"))
        for _, name, scores in _domains(metrics)
        if (warning := guessing_warning(scores))
    ]
    rows = [
        (
            name,
            role,
            scores["rows"],
            scores["metric"],
            _figure(own, "") if (own := baseline.get(role, {}).get(name)) else "-",
            _figure(scores, ""),
            _figure(scores, "robust_"),
        )
        for role, name, scores in _domains(metrics)
    ]
    return section(
        "The chosen model",
        " ".join(about),
        warnings,
        table(("Domain", "Role", "Rows", "Metric", "Baseline", "Clean", "Attacked"), rows),
    )


def _figure(scores: Mapping[str, Any], prefix: str) -> Markup | str:
    value = scores.get(prefix + scores["metric"])
    return "-" if value is None else tag("b", estimate(value, scores.get(f"{prefix}interval")))


def training_curves(steps: list[dict[str, float]]) -> Markup:
    names = list(dict.fromkeys(name for step in steps for name in step if name != "gate"))
    curves = {
        name: smoothed([(at, step[name]) for at, step in enumerate(steps) if name in step], 60)
        for name in names
    }
    stretches = itertools.groupby(range(len(steps)), key=lambda at: steps[at]["gate"] > 0)
    bands = [(own[0], own[-1]) for is_open, group in stretches if is_open and (own := list(group))]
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
    about = "The gate is open in the shaded stretches." if bands else "Nothing was perturbed."
    return section("Training", about, side_by_side(*charts))


def _projection(projection: Mapping[str, Any]) -> Markup:
    charts, points = [], projection["points"]
    for key in ("invariant", "specific") if "invariant" in points else ("head",):
        for colour in ("domain", "label"):
            series: dict[str, list[Point]] = {}
            for name, (x, y) in zip(projection[colour], points[key], strict=True):
                series.setdefault(name, []).append(Point(x, y))
            if len(series) > 1 or (colour == "domain" and not any(projection["label"])):
                title = f"{_FEATURES[key]} by {colour}"
                charts.append(
                    chart(title, dict(sorted(series.items())), "component 1", "component 2")
                )
    about = "Held-out rows on their two leading principal components."
    if "invariant" in points:
        about += " Where the split works, domains mix in DI and stand apart in DS."
    return section("Features", about, side_by_side(*charts))


def _probes(probes: Mapping[str, Any]) -> Markup:
    targets = {name: probes[name] for name in ("domain", "label") if name in probes}
    columns = [
        f"{name.title()} (chance {own['head']['chance']:.2f})" for name, own in targets.items()
    ]
    rows = [
        (
            _FEATURES[key],
            *("{linear:.2f} / {mlp:.2f}".format(**own[key]) for own in targets.values()),
        )
        for key in next(iter(targets.values()))
    ]
    about = "The balanced accuracy of a fresh linear model / MLP that reads each set of features."
    return section("Probes", about, table(("From", *columns), rows))


def _flips(flips: list[dict[str, Any]]) -> Markup:
    rows = [
        (
            _marked(flip["text"], flip["attacked"]),
            flip["attack"],
            str(flip["was"])[:200],
            str(flip["predicted"])[:200],
        )
        for flip in flips
    ]
    about = "Edits that made a prediction worse. The changed words are marked."
    return section("Attacked examples", about, table(("Text", "Attack", "Before", "After"), rows))


def _marked(before: str, after: str) -> Markup:
    old, new = (re.findall(r"\S+\s*", text[:600]) for text in (before, after))
    changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    pieces = [(kind, "".join(new[start:end])) for kind, _, _, start, end in changes]
    marked = [text if kind == "equal" else tag("mark", text) for kind, text in pieces]
    return join([marked, "\u2026" if len(after) > 600 else None])
