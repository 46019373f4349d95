"""The report of `arpo compare`. It reads comparison.json alone, an earlier release's too."""

from collections.abc import Iterator
from urllib.parse import quote

from markupsafe import Markup

from arpo.report import _sweeps
from arpo.report._charts import Point, Row, chart, dots, smoothed, trend
from arpo.report._differences import (
    PAIRED,
    Figure,
    Results,
    cell,
    described,
    difference,
    figure_names,
    is_clear,
    leading_figures,
    sample_notes,
    times,
    title,
)
from arpo.report._html import named, section, side_by_side, table, tag, verdict
from arpo.runs import REPORT

_LEVELS = {
    "token": "that share of the words gains or loses a letter",
    "phrase": "that share of the phrases has its words out of order",
    "task": "requests for other tasks surround the text, and lengthen it by that share",
}


def sections(results: Results) -> Iterator[Markup]:
    yield verdict(list(_verdict(results)))
    yield _methods(results)
    if results.get("levels"):
        yield _levels(results)
    yield from _sweeps.sections(results)
    if any(own["loss"] for own in results.get("curves", {}).values()):
        yield _curves(results)
    yield _runs(results)


def _verdict(results: Results) -> Iterator[str]:
    def against(name: str, figure: Figure) -> str:
        way = "higher" if figure["difference"] > 0 else "lower"
        way = way if is_clear(figure) else "no clear difference" if figure["interval"] else ""
        return f"{title(name)}: {way and f'{way}, '}{difference(figure)}."

    runs, baseline, names = results["runs"], results["baseline"], leading_figures(results)
    seeds, folds = (len({run[key] for run in runs}) for key in ("seed", "held_out"))
    where = "the target" if runs[0]["held_out"] is None else f"each of {folds} held-out domains"
    figures = results["table"][baseline]["figures"]
    means = ", ".join(f"{described(n)} {figures[n]['mean']:.3f}" for n in names if n in figures)
    yield f"Over {seeds} seed{'s' * (seeds > 1)} on {where}, {baseline} has: {means}."
    for method, own in list(results["table"].items())[1:]:
        gaps = [(name, own["figures"].get(name, {})) for name in names]
        said = " ".join(against(name, figure) for name, figure in gaps if "difference" in figure)
        yield f"{method}, at {times(own['cost'])} its cost. {said}"
    if seeds * folds == 1:
        yield "Warning: with one run of each, any difference may be luck. Raise --seeds."


def _methods(results: Results) -> Markup:
    rows, baseline, names = results["table"], results["baseline"], leading_figures(results)

    def means(name: str) -> Markup:
        own = [
            Row(method, at, row["figures"][name]["mean"], runs=_column(results, method, name))
            for at, (method, row) in enumerate(rows.items())
            if name in row["figures"]
        ]
        return dots(title(name), own, "the mean, and each run")

    def place(method: str, name: str) -> float | None:
        own = rows[method]
        return own["cost"] if name == "cost" else own["figures"].get(name, {}).get("mean")

    def against(x: str, y: str, caption: str) -> Markup:
        pairs = {method: (place(method, x), place(method, y)) for method in rows}
        points = {
            method: [] if a is None or b is None else [Point(a, b, size=7)]
            for method, (a, b) in pairs.items()
        }
        return chart(caption, points, described(x), described(y))

    def figures(shown: list[str], cost: bool) -> Markup:
        return table(
            ["Method", *map(title, shown), *["Cost"] * cost],
            (
                [
                    named(method),
                    *(cell(own["figures"].get(n), compared=method != baseline) for n in shown),
                    *[times(own["cost"])] * cost,
                ]
                for method, own in rows.items()
            ),
        )

    charts = list(map(means, names))
    if len(rows) > 1:
        if len(names) > 1:  # the last two are of the same rows
            charts.append(against(names[-2], names[-1], "Robustness against accuracy"))
        charts.append(against("cost", names[-1], f"{title(names[-1])} against cost"))
    others = [name for name in figure_names(results) if name not in names]
    more = others and tag("details", tag("summary", "Other figures"), figures(others, False))
    about = (
        f"Scores are on the target. {PAIRED.format(baseline)} Cost is the tokens that training "
        f"passed through the backbone, any search included, as a multiple of {baseline}'s."
    )
    about = " ".join([about, *sample_notes(results)])
    return section("Methods", about, figures(names, True), more, side_by_side(*charts))


def _column(results: Results, method: str, name: str) -> list[float]:
    return [run["figures"][name] for run in results["runs"] if run["method"] == method]


def _levels(results: Results) -> Markup:
    levels, baseline, metric = results["levels"], results["baseline"], figure_names(results)[0]
    lines = {
        level: {
            method: [(float(strength), own["mean"]) for strength, own in row.items()]
            for method, row in rows.items()
        }
        for level, rows in levels.items()
    }
    scores = [y for rows in lines.values() for row in rows.values() for _, y in row]
    charts = [
        trend(f"{level.title()} level", own, "strength", described(metric), y_range=scores)
        for level, own in lines.items()
    ]
    rows = [
        [level, named(method), *(cell(own, compared=method != baseline) for own in row.values())]
        for level, by_method in levels.items()
        for method, row in by_method.items()
    ]
    strengths = next(iter(levels.values()))[baseline]
    figures = tag(
        "details",
        tag("summary", "The figures"),
        tag("p", PAIRED.format(baseline), class_="about"),
        table(["Level", "Method", *(f"Strength {own}" for own in strengths)], rows),
    )
    meanings = " ".join(f"{level.title()}: {_LEVELS[level]}." for level in levels)
    about = f"Random edits of the target's rows, apart from those that training uses. {meanings}"
    return section("Robustness at each level", about, side_by_side(*charts), figures)


def _curves(results: Results) -> Markup:
    curves = results["curves"]
    losses = {method: smoothed(own["loss"], 60) for method, own in curves.items()}
    charts = [chart("Training loss", losses, "step", "loss on clean rows", lines=True)]
    checks = {method: own["validation"] for method, own in curves.items()}
    if any(checks.values()):
        charts.append(trend("On the source's validation rows", checks, "step", "score"))
    about = (
        "Means over each method's runs. The loss runs as far as the shortest of them. A method "
        "that takes no steps has no curve."
    )
    return section("Learning curves", about, side_by_side(*charts))


def _runs(results: Results) -> Markup:
    def linked(run: Results) -> Markup:
        if "folder" not in run:
            return named(run["method"])
        return tag("a", named(run["method"]), href=f"./{quote(run['folder'])}/{REPORT}")

    names = leading_figures(results)
    rows = [
        [
            linked(run),
            named(run["held_out"] or "target"),
            run["seed"],
            f"{run['lr_factor']:g}\u00d7",
            *(f"{run['figures'][n]:.3f}" if n in run["figures"] else "-" for n in names),
        ]
        for run in (*results["runs"], *results.get("sweep_runs", ()))
    ]
    columns = ["Method", "Scored on", "Seed", "Learning rate", *map(title, names)]
    listed = tag("details", tag("summary", f"All {len(rows)}"), table(columns, rows))
    return section("Runs", "Each has a folder beside this page, with a report of its own.", listed)
