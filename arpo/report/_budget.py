"""The candidates of a search within a budget, for the report and for the terminal."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from arpo.report._templates import render

BUDGET_COLUMNS = ("Candidate", "Keys", "Accuracy", "Robustness", "ms a text")


def budget_summary(budget: Mapping[str, Any]) -> str:
    scored = sum("values" in trial for trial in budget["trials"])
    return (
        f"{scored} candidate(s) were trained within {budget['seconds']:g} seconds. These are the "
        "default and the front, on the validation rows. `arpo select` switches to another."
    )


def budget_rows(budget: Mapping[str, Any]) -> list[tuple[str, ...]]:
    return [
        _candidate_row(trial, is_chosen=trial["number"] == budget["chosen"])
        for trial in budget["trials"]
        if trial["number"] in budget["front"]
    ]


def budget_section(budget: Mapping[str, Any]) -> Markup:
    return render(
        "run/budget.html",
        summary=budget_summary(budget),
        columns=BUDGET_COLUMNS,
        rows=budget_rows(budget),
    )


def _candidate_row(trial: Mapping[str, Any], *, is_chosen: bool) -> tuple[str, ...]:
    values = trial["values"]
    return (
        f"{trial['number']} (chosen)" if is_chosen else str(trial["number"]),
        _described_keys(trial["keys"]),
        f"{values['accuracy']:.3f}",
        f"{values['robustness']:.3f}",
        f"{values['latency']:.0f}",
    )


def _described_keys(keys: Mapping[str, Any]) -> str:
    if keys.get("train.steps") == 0:  # then the tuning's keys have no effect
        shown = ("model.name", "data.max_length", "train.steps")
        keys = {name: keys[name] for name in shown if name in keys}
    return " ".join(
        f"{name}={value:.2g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in keys.items()
    )
