"""The part of a report that shows the search."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.evaluation import VALIDATION_ROWS
from arpo.report._charts import Point, chart
from arpo.report._html import section, side_by_side, table, tag

_OBJECTIVES = ("accuracy", "robustness", "cost")


def described(strategy: Mapping[str, Any], scores: Mapping[str, float]) -> str:
    if not strategy["operators"]:
        return "no perturbation"
    operators = ", ".join(f"{name} {value:.2g}" for name, value in strategy["operators"].items())
    others = {"alpha": strategy["alpha"], "theta": strategy["theta"], **strategy["settings"]}
    details = ", ".join(
        f"{name} {value:.2g}" for name, value in others.items() if value is not None
    )
    return f"{operators} ({details}{'; the gate never opened' if scores['cost'] == 1 else ''})"


def sections(search: Mapping[str, Any], chosen: int) -> Iterator[Markup]:
    yield _front(search, chosen)
    volumes = [Point(number, volume) for number, volume in enumerate(search["hypervolumes"], 1)]
    effects = [
        (name.removesuffix(".on"), *(f"{own[objective]:+.3f}" for objective in _OBJECTIVES))
        for name, own in sorted(search["effects"].items(), key=lambda item: -item[1]["robustness"])
    ]
    about = "Hypervolume grows when a trial extends the front."
    if effects:
        about += (
            " The table is the search model's estimate of what switching each operator on "
            "changes, which is rough after few trials."
        )
    yield section(
        "What the search learnt",
        about,
        side_by_side(
            chart("Hypervolume by trial", {"": volumes}, "trial", "hypervolume", lines=True),
            table(("Operator", "Accuracy", "Robustness", "Cost"), effects) if effects else None,
        ),
    )


def _front(search: Mapping[str, Any], chosen: int) -> Markup:
    trials = search["trials"]

    def plot(x: str) -> Markup:
        series: dict[str, list[Point]] = {"on the front": [], "chosen": [], "beaten": []}
        for trial in trials:
            if scores := trial["scores"]:
                number = trial["number"]
                kind = (
                    "chosen"
                    if number == chosen
                    else "on the front"
                    if number in search["front"]
                    else "beaten"
                )
                note = str(number + 1) if kind != "beaten" else ""
                series[kind].append(
                    Point(scores[x], scores["robustness"], note, 8 if number == chosen else 5)
                )
        return chart(f"Robustness against {x}", series, x, "robustness")

    rows = [
        (
            tag("b", f"Trial\u00a0{trial['number'] + 1} (chosen)")
            if trial["number"] == chosen
            else f"Trial\u00a0{trial['number'] + 1}",
            described(trial["strategy"], trial["full_scores"] or trial["scores"]),
            *(f"{(trial['full_scores'] or trial['scores'])[name]:.3f}" for name in _OBJECTIVES),
            "in full" if trial["full_scores"] else "short",
        )
        for trial in trials
        if trial["full_scores"] or trial["number"] in search["front"]
    ]
    failures = [
        tag("li", f"Trial {t['number'] + 1} failed: {t['error']}") for t in trials if t["error"]
    ]
    about = [
        f"Each point is a trial as the search scored it, on up to {VALIDATION_ROWS} validation "
        "rows. Robustness is the mean accuracy under typos and under PGD, and cost is relative to "
        "clean training. Trials on the front are numbered: no other is as good in all three "
        "objectives. Where a trial was trained in full, ",
        tag("code", "arpo select DIR TRIAL"),
        " switches to it without training.",
    ]
    return section(
        "The Pareto front",
        about,
        side_by_side(plot("accuracy"), plot("cost")),
        table(("", "Strategy", "Accuracy", "Robustness", "Cost", "Trained"), rows, stacks=True),
        tag("ul", failures) if failures else None,
    )
