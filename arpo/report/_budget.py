"""The candidates of a search within a budget, for the report and for the terminal."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from arpo.report._html import section, table

BUDGET_COLUMNS = ("Candidate", "Keys", "Accuracy", "Robustness", "ms a text")


def budget_summary(budget: Mapping[str, Any]) -> str:
    scored = sum("values" in trial for trial in budget["trials"])
    return (
        f"{scored} candidate(s) were trained within {budget['seconds']:g} seconds. These are the "
        "default and the front, on the validation rows. `arpo select` switches to another."
    )


def budget_rows(budget: Mapping[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for trial in budget["trials"]:
        if trial["number"] in budget["front"]:
            values = trial["values"]
            chosen = " (chosen)" if trial["number"] == budget["chosen"] else ""
            figures = f"{values['accuracy']:.3f}", f"{values['robustness']:.3f}"
            keys = _described(trial["keys"])
            rows.append((f"{trial['number']}{chosen}", keys, *figures, f"{values['latency']:.0f}"))
    return rows


def budget_section(budget: Mapping[str, Any]) -> Markup:
    candidates = table(BUDGET_COLUMNS, budget_rows(budget), stacks=True)
    return section("Search", budget_summary(budget), candidates)


def _described(keys: Mapping[str, Any]) -> str:
    if keys.get("train.steps") == 0:  # then the tuning's own keys mean nothing
        shown = ("model.name", "data.max_length", "train.steps")
        keys = {name: keys[name] for name in shown if name in keys}
    return " ".join(
        f"{name}={value:.2g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in keys.items()
    )
