"""From the metrics of many runs to one table."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from arpo.evaluation._intervals import paired_difference

_WORK = "tokens"
_PROBED = {"invariant": "DI", "specific": "DS"}


def run_figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Means over the run's targets, its domain probes, and its work."""
    by_target = [_target_figures(scores) for scores in metrics["target"].values()]
    means = {name: statistics.fmean(own[name] for own in by_target) for name in by_target[0]}
    probes = {
        f"{_PROBED[part]} probe, {kind}": scores[kind]
        for part, scores in (metrics["probes"] or {}).get("domain", {}).items()
        if part in _PROBED
        for kind in ("linear", "mlp")
    }
    work = metrics["search"]["work"] if metrics["search"] else metrics["training_tokens"]
    return means | probes | {_WORK: work + metrics.get("start_tokens", 0)}


def _target_figures(scores: Mapping[str, Any]) -> dict[str, float]:
    name, radii = scores["metric"], (scores["embedding_pgd"] or {}).get("radii", {})
    return (
        {name: scores[name]}
        | ({"text attack": scores[f"robust_{name}"]} if "suite" in scores else {})
        | {
            f"{level} attacks": own[name]
            for level, own in scores.get("levels", {}).items()
            if len(scores["levels"]) > 1
        }
        | {recipe: result["accuracy"] for recipe, result in scores["textattack"].items()}
        | ({"typo search": scores["typo_search"]["accuracy"]} if "typo_search" in scores else {})
        | {f"PGD {radius}": result["accuracy"] for radius, result in radii.items()}
    )


def comparison_table(runs: Sequence[Mapping[str, Any]], methods: Sequence[str]) -> dict[str, Any]:
    """Each method's means, and their differences from the first's where it has the same figure.

    Runs pair up by their order, so each method's must list the same held-out domains and seeds.
    """

    def columns(method: str) -> dict[str, list[float]]:
        rows = [run["figures"] for run in runs if run["method"] == method]
        names = [name for name in rows[0] if all(name in row for row in rows)]
        return {name: [row[name] for row in rows] for name in names}

    baseline, table = columns(methods[0]), {}
    for method in methods:
        own = columns(method)
        cost = sum(own.pop(_WORK)) / max(1, sum(baseline[_WORK]))
        figures = {
            name: {"mean": statistics.fmean(values)}
            | (paired_difference(values, baseline[name]) if name in baseline else {})
            for name, values in own.items()
        }
        table[method] = {"figures": figures, "cost": cost}
    return table
