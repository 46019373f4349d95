"""The section with the loss curves of a run or a distillation."""

import itertools

from markupsafe import Markup

from arpo.report._charts import curves, smoothed
from arpo.report._templates import render

_TASK_TERMS = ("task", "perturbed")


def training_section(steps: list[dict[str, float]]) -> Markup:
    """Each step has the terms of its loss by name, and the weight of the "gate"."""
    terms: dict[str, list[tuple[float, float]]] = {}
    for number, step in enumerate(steps, 1):
        for name, value in step.items():
            if name != "gate":
                terms.setdefault(name, []).append((number, value))
    task = {name: smoothed(terms[name]) for name in terms if name in _TASK_TERMS}
    others = {name: smoothed(terms[name]) for name in terms if name not in _TASK_TERMS}

    bands = _open_stretches(steps)
    charts = []
    if task:
        charts.append(curves("Task loss", task, "step", "loss", bands=bands))
    if others:
        charts.append(curves("Other terms, as weighted", others, "step", "loss", bands=bands))
    return render("shared/training.html", charts=charts, gate_opened=bool(bands))


def _open_stretches(steps: list[dict[str, float]]) -> list[tuple[int, int]]:
    """The first and last step of each stretch in which the gate was open, counted from 1."""
    stretches = []
    first = 1
    for is_open, group in itertools.groupby(step["gate"] > 0 for step in steps):
        length = len(list(group))
        if is_open:
            stretches.append((first, first + length - 1))
        first += length
    return stretches
