"""The sections on the search for a strategy. The page numbers trials from 1, and the run from 0."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from arpo.evaluation import VALIDATION_ROWS
from arpo.report._charts import Chart, Point, curves, scatter
from arpo.report._templates import render


def described_strategy(strategy: Mapping[str, Any], cost: float) -> str:
    """Such as "fgsm 0.05 (alpha 1, theta 0.3)". `cost` is relative to clean training."""
    if not strategy["operators"]:
        return "no perturbation"
    settings = {"alpha": strategy["alpha"], "theta": strategy["theta"], **strategy["settings"]}
    details = _listed(settings)
    if cost == 1:
        details += "; the gate never opened"
    return f"{_listed(strategy['operators'])} ({details})"


def _listed(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.2g}" for name, value in values.items() if value is not None)


def front_section(search: Mapping[str, Any], chosen: int) -> Markup:
    trials = search["trials"]
    return render(
        "run/front.html",
        validation_rows=VALIDATION_ROWS,
        charts=[_front_chart(search, chosen, objective) for objective in ("accuracy", "cost")],
        trials=[
            _trial_row(trial, chosen)
            for trial in trials
            if trial["full_scores"] or trial["number"] in search["front"]
        ],
        errors={trial["number"] + 1: trial["error"] for trial in trials if trial["error"]},
    )


def _trial_row(trial: Mapping[str, Any], chosen: int) -> dict[str, Any]:
    is_full = bool(trial["full_scores"])
    scores = trial["full_scores"] if is_full else trial["scores"]
    return {
        "number": trial["number"] + 1,
        "is_chosen": trial["number"] == chosen,
        "is_full": is_full,
        "strategy": described_strategy(trial["strategy"], scores["cost"]),
        "scores": scores,
    }


def _front_chart(search: Mapping[str, Any], chosen: int, objective: str) -> Chart:
    series: dict[str, list[Point]] = {"on the front": [], "chosen": [], "beaten": []}
    for trial in search["trials"]:
        if not trial["scores"]:
            continue
        x = trial["scores"][objective]
        y = trial["scores"]["robustness"]
        note = str(trial["number"] + 1)
        if trial["number"] == chosen:
            series["chosen"].append(Point(x, y, note, size=8))
        elif trial["number"] in search["front"]:
            series["on the front"].append(Point(x, y, note, size=5))
        else:
            series["beaten"].append(Point(x, y, size=5))
    return scatter(f"Robustness against {objective}", series, objective, "robustness")


def effect_section(search: Mapping[str, Any]) -> Markup:
    volumes = [Point(number, volume) for number, volume in enumerate(search["hypervolumes"], 1)]
    effects = [
        {"operator": name.removesuffix(".on"), **changes}
        for name, changes in search["effects"].items()
    ]
    return render(
        "run/effects.html",
        chart=curves("Hypervolume by trial", {"": volumes}, "trial", "hypervolume"),
        effects=sorted(effects, key=lambda effect: -effect["robustness"]),
    )
