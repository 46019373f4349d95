"""The sections of a run's page on how far its model, and its labels, can be trusted."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.report._templates import render
from arpo.runs import WRONG_LABELS

_USUAL_ACCURACY = 0.95


def trust_sections(metrics: Mapping[str, Any]) -> Iterator[Markup]:
    for task, record in _records(metrics).items():
        yield render("run/coverage.html", task=task, rows=record["rows"], table=record["coverage"])
    wrong_labels = metrics.get("wrong_labels")
    if wrong_labels and wrong_labels["listed"]:
        yield render("run/wrong_labels.html", file=WRONG_LABELS, **wrong_labels)


def coverage_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Says, for each task, what share of its rows could be answered with no person."""
    for task, record in _records(metrics).items():
        held = [row for row in record["coverage"] if row["answered"]]
        start = f"{task}: " if task else ""
        if held:
            row = min(held, key=lambda row: abs(row["accuracy"] - _USUAL_ACCURACY))
            yield (
                f"{start}At {row['accuracy']:.0%} accuracy it can answer {row['answered']:.0%} of "
                f"rows like the source's (arpo predict --accuracy {row['accuracy']:g})."
            )
        else:
            lowest = record["coverage"][0]
            yield (
                f"{start}No cut-off holds even {lowest['accuracy']:.0%} accuracy "
                f"({lowest['reason']})."
            )


def _records(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each task's record of the `Trust` stage. A run's only task has no name."""
    tasks = metrics.get("stages", {})
    return {
        task if len(tasks) > 1 else "": stages["trust"]
        for task, stages in tasks.items()
        if "trust" in stages
    }
