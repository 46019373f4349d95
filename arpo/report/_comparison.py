"""The page of `arpo compare`. It needs only comparison.json, which may be an earlier release's."""

from collections.abc import Iterator

from markupsafe import Markup

from arpo.report._charts import Chart, Point, Row, curves, dots, scatter, smoothed, trend
from arpo.report._differences import (
    Figure,
    Mean,
    Results,
    described_difference,
    figure_label,
    figure_names,
    figure_title,
    is_clear,
    leading_figures,
    mean_cell,
    sample_notes,
)
from arpo.report._sweeps import sweep_sections
from arpo.report._templates import render
from arpo.runs import REPORT


def sections(results: Results) -> Iterator[Markup]:
    yield render("shared/verdict.html", lines=list(_verdict(results)))
    yield _method_section(results)
    if results.get("levels"):
        yield _level_section(results)
    yield from sweep_sections(results)
    if any(curve["loss"] for curve in results.get("curves", {}).values()):
        yield _curve_section(results)
    yield _run_section(results)


def _verdict(results: Results) -> Iterator[str]:
    runs = results["runs"]
    baseline = results["baseline"]
    names = leading_figures(results)
    seeds = len({run["seed"] for run in runs})
    folds = len({run["held_out"] for run in runs})

    over = "1 seed" if seeds == 1 else f"{seeds} seeds"
    where = "the target" if runs[0]["held_out"] is None else f"each of {folds} held-out domains"
    figures = results["table"][baseline]["figures"]
    means = [
        f"{figure_label(name)} {figures[name]['mean']:.3f}" for name in names if name in figures
    ]
    yield f"Over {over} on {where}, {baseline} has: {', '.join(means)}."

    for method, row in results["table"].items():
        if method == baseline:
            continue
        differences = [
            _difference_sentence(name, row["figures"][name])
            for name in names
            if "difference" in row["figures"].get(name, {})
        ]
        cost = f"{row['cost']:.2f}\N{MULTIPLICATION SIGN}"
        yield f"{method}, at {cost} its cost. {' '.join(differences)}"
    if seeds == 1 and folds == 1:
        yield "Warning: with one run of each, any difference may be luck. Raise --seeds."


def _difference_sentence(name: str, figure: Figure) -> str:
    if is_clear(figure):
        direction = "higher, " if figure["difference"] > 0 else "lower, "
    elif figure.get("interval"):
        direction = "no clear difference, "
    else:
        direction = ""
    return f"{figure_title(name)}: {direction}{described_difference(figure)}."


def _method_section(results: Results) -> Markup:
    table = results["table"]
    baseline = results["baseline"]
    leading = leading_figures(results)
    others = [name for name in figure_names(results) if name not in leading]

    def cells(method: str, names: list[str]) -> list[Mean]:
        figures = table[method]["figures"]
        return [mean_cell(figures.get(name), with_difference=method != baseline) for name in names]

    methods = [
        {
            "name": method,
            "leading": cells(method, leading),
            "others": cells(method, others),
            "cost": table[method]["cost"],
        }
        for method in table
    ]
    charts = [_mean_chart(results, name) for name in leading]
    if len(table) > 1:
        last = leading[-1]
        if len(leading) > 1:  # the last two are of the same rows
            charts.append(_trade_off(results, "Robustness against accuracy", leading[-2], last))
        charts.append(_trade_off(results, f"{figure_title(last)} against cost", "cost", last))
    return render(
        "comparison/methods.html",
        baseline=baseline,
        notes=sample_notes(results),
        leading_titles=[figure_title(name) for name in leading],
        other_titles=[figure_title(name) for name in others],
        methods=methods,
        charts=charts,
    )


def _mean_chart(results: Results, name: str) -> Chart:
    rows = []
    for colour, (method, row) in enumerate(results["table"].items()):
        if name in row["figures"]:
            runs = [run["figures"][name] for run in results["runs"] if run["method"] == method]
            rows.append(Row(method, colour, row["figures"][name]["mean"], runs=runs))
    return dots(figure_title(name), rows, "the mean, and each run")


def _trade_off(results: Results, title: str, x: str, y: str) -> Chart:
    """A point for each method. `x` and `y` are the names of figures, or "cost"."""
    series: dict[str, list[Point]] = {}
    for method, row in results["table"].items():
        values = {name: figure["mean"] for name, figure in row["figures"].items()}
        values["cost"] = row["cost"]
        series[method] = []  # even with no point, so that later methods keep their colours
        if x in values and y in values:
            series[method].append(Point(values[x], values[y], size=7))
    return scatter(title, series, figure_label(x), figure_label(y))


def _level_section(results: Results) -> Markup:
    levels = results["levels"]  # by level, method and strength
    baseline = results["baseline"]
    series: dict[str, dict[str, list[tuple[float, float]]]] = {level: {} for level in levels}
    scores = []
    rows = []
    for level, by_method in levels.items():
        for method, by_strength in by_method.items():
            figures = by_strength.values()
            series[level][method] = [
                (float(strength), figure["mean"]) for strength, figure in by_strength.items()
            ]
            scores += [figure["mean"] for figure in figures]
            means = [mean_cell(figure, with_difference=method != baseline) for figure in figures]
            rows.append({"level": level, "method": method, "means": means})

    metric = figure_label(figure_names(results)[0])
    charts = [
        trend(f"{level.title()} level", series[level], "strength", metric, y_range=scores)
        for level in levels
    ]
    strengths = next(iter(levels.values()))[baseline]
    return render(
        "comparison/levels.html",
        levels=list(levels),
        baseline=baseline,
        strength_titles=[f"Strength {strength}" for strength in strengths],
        rows=rows,
        charts=charts,
    )


def _curve_section(results: Results) -> Markup:
    losses = {method: smoothed(curve["loss"]) for method, curve in results["curves"].items()}
    scores = {method: curve["validation"] for method, curve in results["curves"].items()}
    charts = [curves("Training loss", losses, "step", "loss on clean rows")]
    if any(scores.values()):
        charts.append(trend("On the source's validation rows", scores, "step", "score"))
    return render("comparison/curves.html", charts=charts)


def _run_section(results: Results) -> Markup:
    names = leading_figures(results)
    runs = [
        {
            "method": run["method"],
            "report": f"{run['folder']}/{REPORT}" if "folder" in run else None,
            "scored_on": run["held_out"] if run["held_out"] else "target",
            "seed": run["seed"],
            "lr_factor": run["lr_factor"],
            "figures": [run["figures"].get(name) for name in names],
        }
        for run in [*results["runs"], *results.get("sweep_runs", [])]
    ]
    return render("comparison/runs.html", runs=runs, titles=[figure_title(name) for name in names])
