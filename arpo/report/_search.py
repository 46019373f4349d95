"""The part of a report that shows the search."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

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
    yield section(
        "What the search learnt",
        "Hypervolume grows when a trial extends the front. The table is the search model's "
        "estimate of what switching each operator on changes, which is rough after few trials.",
        side_by_side(
            chart("Hypervolume by trial", {"": volumes}, "trial", "hypervolume", lines=True),
            table(("Operator", "Accuracy", "Robustness", "Cost"), effects),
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
                note = f"Trial {number + 1}: {described(trial['strategy'], scores)}"
                series[kind].append(
                    Point(scores[x], scores["robustness"], note, 8 if number == chosen else 5)
                )
        return chart(f"Robustness against {x}", series, x, "robustness")

    rows = [
        (
            tag("b", f"{trial['number'] + 1} (chosen)")
            if trial["number"] == chosen
            else trial["number"] + 1,
            described(trial["strategy"], trial["full_scores"]),
            *(f"{trial['full_scores'][name]:.3f}" for name in _OBJECTIVES),
        )
        for trial in trials
        if trial["full_scores"]
    ]
    failures = [
        tag("li", f"Trial {t['number'] + 1} failed: {t['error']}") for t in trials if t["error"]
    ]
    about = [
        "Each point is a trial as the search scored it, on its own validation rows. Hover for its "
        "strategy. The trials in the table were trained in full, and ",
        tag("code", "arpo select DIR TRIAL"),
        " switches to one of them without training.",
    ]
    return section(
        "The Pareto front",
        about,
        side_by_side(plot("accuracy"), plot("cost")),
        table(("Trial", "Strategy", "Accuracy", "Robustness", "Cost"), rows),
        tag("ul", failures) if failures else None,
    )
