"""From the runs of a comparison to its curves, its levels and its sweeps."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from arpo.evaluation import comparison_table
from arpo.experiments._levels import LEVELS
from arpo.runs import FULL, Run, RunFolder, trial_file

# By key, method and value: the method with that key set, which may be the method itself.
Variants = Mapping[str, Mapping[str, Mapping[str, str]]]


class Finished(NamedTuple):
    """One run of a comparison."""

    record: dict[str, Any]  # as comparison.json lists it
    run: Run
    training_rows: int
    levels: Mapping[str, Mapping[str, float]]  # by strength, and then by level


Results = Mapping[str, Sequence[Finished]]  # each method's runs, in the same order


def curves(runs: Sequence[Finished]) -> dict[str, list[list[float]]]:
    """Returns [step, mean over the runs] for the loss, and for the validation checks."""
    histories = []
    checks = []
    for finished in runs:
        metrics = finished.run.metrics
        record = RunFolder(finished.run).read_json(trial_file(metrics["trial"], FULL))
        histories.append(record["steps"])
        checks.append((metrics.get("kept") or {}).get("scores", []))

    # Folds may differ in steps. The curves end with the shortest, as a mean of fewer would jump.
    loss = []
    for number, steps in enumerate(zip(*histories, strict=False), 1):
        if all("task" in step for step in steps):
            loss.append([number, round(fmean(step["task"] for step in steps), 5)])
    validation = []
    for check_of_each_run in zip(*checks, strict=False):
        steps, scores = zip(*check_of_each_run, strict=True)
        validation.append([round(fmean(steps)), fmean(scores)])
    return {"loss": loss, "validation": validation}


def levels(results: Results, methods: Sequence[str]) -> dict[str, Any]:
    """Returns, by level, method and strength, the mean and its difference from the first method."""
    return {level: _level_table(results, methods, level) for level in LEVELS}


def sweeps(results: Results, variants: Variants) -> dict[str, Any]:
    """Returns, by key, method and value, the figures against the method's. None if it diverged."""
    tables: dict[str, Any] = {}
    for key, by_method in variants.items():
        tables[key] = {}
        for method, by_value in by_method.items():
            tables[key][method] = {
                value: _sweep_row(results, method, variant) for value, variant in by_value.items()
            }
    return tables


def training_rows(runs: Sequence[Finished]) -> int:
    return round(fmean(finished.training_rows for finished in runs))


def _level_table(results: Results, methods: Sequence[str], level: str) -> dict[str, Any]:
    runs = []
    for method in methods:
        for finished in results[method]:
            scores = {strength: by_level[level] for strength, by_level in finished.levels.items()}
            runs.append({"method": method, "figures": finished.record["figures"] | scores})
    return {
        method: {strength: row["figures"][strength] for strength in results[method][0].levels}
        for method, row in comparison_table(runs, methods).items()
    }


def _sweep_row(results: Results, method: str, variant: str) -> dict[str, Any] | None:
    if variant not in results:
        return None
    names = list(dict.fromkeys((method, variant)))
    runs = [finished.record for name in names for finished in results[name]]
    about = {"method": variant, "training_rows": training_rows(results[variant])}
    return about | comparison_table(runs, names)[variant]
