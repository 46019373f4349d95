"""Builds the table that compares methods from the metrics of their runs."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from arpo.evaluation._intervals import paired_difference

# The figures of the rows that faced an attack, before it.
BEFORE_SUITE = "clean on the attacked rows"
BEFORE_SAMPLE = "clean on the sampled rows"
_WORK = "tokens"
_FEATURE_NAMES = {"invariant": "DI", "specific": "DS"}


def before_suite(scores: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Returns the clean metrics of the rows that faced the text suite, where they are known.

    Older runs that attacked only a sample did not store them.
    """
    if "before_attack" in scores:
        return scores["before_attack"]
    return scores if scores.get("suite_rows", scores["rows"]) == scores["rows"] else None


def run_figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Returns a run's scores, averaged over its targets, with its domain probes and its work."""
    by_target = [_target_figures(scores) for scores in metrics["target"].values()]
    figures = {name: statistics.fmean(values) for name, values in _columns(by_target).items()}
    domain_probes = (metrics["probes"] or {}).get("domain", {})
    for features, scores in domain_probes.items():
        if features in _FEATURE_NAMES:
            for kind in ("linear", "mlp"):
                figures[f"{_FEATURE_NAMES[features]} probe, {kind}"] = scores[kind]
    work = metrics["search"]["work"] if metrics["search"] else metrics["training_tokens"]
    figures[_WORK] = work + metrics.get("start_tokens", 0)
    return figures


def _columns(rows: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """Returns the values of each figure that all the rows have."""
    names = [name for name in rows[0] if all(name in row for row in rows)]
    return {name: [row[name] for row in rows] for name in names}


def _target_figures(scores: Mapping[str, Any]) -> dict[str, float]:
    metric = scores["metric"]
    figures = {metric: scores[metric]}
    if "suite" in scores:
        before = before_suite(scores)
        if before:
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
    """Returns each method's mean figures, and their differences from those of the first method.

    Runs pair up by their order, so each method's must list the same held-out domains and seeds.
    """

    def columns_of(method: str) -> dict[str, list[float]]:
        return _columns([run["figures"] for run in runs if run["method"] == method])

    baseline = columns_of(methods[0])
    table = {}
    for method in methods:
        columns = columns_of(method)
        cost = sum(columns.pop(_WORK)) / max(1, sum(baseline[_WORK]))
        figures = {}
        for name, values in columns.items():
            figures[name] = {"mean": statistics.fmean(values)}
            if name in baseline:
                figures[name] |= paired_difference(values, baseline[name])
        table[method] = {"figures": figures, "cost": cost}
    return table
