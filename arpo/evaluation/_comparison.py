"""From the metrics of many runs to one table."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from arpo.evaluation._intervals import paired_difference

# The figures of the rows that faced an attack, before it.
BEFORE_SUITE = "clean on the attacked rows"
BEFORE_SAMPLE = "clean on the sampled rows"
_WORK = "tokens"
_PROBED = {"invariant": "DI", "specific": "DS"}


def before_suite(scores: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The clean metrics of the rows that faced the text suite, where they are known.

    An earlier release did not store those of a sample.
    """
    if "before_attack" in scores:
        return scores["before_attack"]
    return scores if scores.get("suite_rows", scores["rows"]) == scores["rows"] else None


def run_figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Means over the run's targets, its domain probes, and its work."""
    by_target = [_target_figures(scores) for scores in metrics["target"].values()]
    means = {
        name: statistics.fmean(figures[name] for figures in by_target)
        for name in by_target[0]
        if all(name in figures for figures in by_target)
    }
    probes = {
        f"{_PROBED[part]} probe, {kind}": scores[kind]
        for part, scores in (metrics["probes"] or {}).get("domain", {}).items()
        if part in _PROBED
        for kind in ("linear", "mlp")
    }
    work = metrics["search"]["work"] if metrics["search"] else metrics["training_tokens"]
    return means | probes | {_WORK: work + metrics.get("start_tokens", 0)}


def _target_figures(scores: Mapping[str, Any]) -> dict[str, float]:
    metric = scores["metric"]
    figures = {metric: scores[metric]}
    if "suite" in scores:
        if before := before_suite(scores):
            figures[BEFORE_SUITE] = before[metric]
        figures["text attack"] = scores[f"robust_{metric}"]
    levels = scores.get("levels", {})
    if len(levels) > 1:
        figures |= {f"{level} attacks": result[metric] for level, result in levels.items()}

    searches = dict(scores["textattack"])
    if "typo_search" in scores:
        searches["typo search"] = scores["typo_search"]
    pgd = scores["embedding_pgd"] or {}
    for result in (*searches.values(), pgd):  # all of them had the same rows
        if "before_attack" in result:
            figures[BEFORE_SAMPLE] = result["before_attack"]["accuracy"]
    searches |= {f"PGD {radius}": result for radius, result in pgd.get("radii", {}).items()}
    return figures | {name: result["accuracy"] for name, result in searches.items()}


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
