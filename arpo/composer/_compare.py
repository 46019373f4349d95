"""`compare`: several methods, over seeds and held-out domains."""

import hashlib
import os
import re
import shlex
import statistics
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arpo.composer._corpora import read_corpora
from arpo.composer._fit_schema import FIT
from arpo.composer._job import Job
from arpo.composer._yaml import Settings, read_settings
from arpo.errors import ConfigError, require
from arpo.evaluation._intervals import paired_difference
from arpo.runs._folder import RunFolder
from arpo.types import Progress, no_progress

RESULTS = "comparison.json"
_PGD_RADIUS = "0.05"


def compare(
    config: Settings | str | os.PathLike[str],
    methods: Sequence[str],
    overrides: Iterable[str] = (),
    *,
    seeds: int = 3,
    lr_factors: Sequence[float] = (),
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Fits each method for each seed, and returns what it saves as `out`/comparison.json.

    With no target, each domain of the source is held out in turn. Finished runs are reused.

    Args:
        config: As for `compose`. Every method shares it.
        methods: Each is a name, and then any keys of its own: "prompt train.steps=600". The others
            are compared with the first.
        overrides: "KEY=VALUE" strings, for all of them.
        seeds: How many, from the config's `seed` on.
        lr_factors: Multiples of each method's learning rate to choose from. The choice is made
            for each held-out domain, by the first seed's score on the source's validation rows.
        progress: Called with the name of a stage, how much of it is done, and its total.
    """
    require(len(set(methods)) == len(methods) > 1, "Name two different methods or more.")
    require(seeds >= 1 and min(lr_factors, default=1) > 0, "seeds and lr_factors must be above 0.")
    settings = config if isinstance(config, Mapping) else read_settings(config)
    shared = FIT.flatten(settings) | FIT.flatten(FIT.parse_overrides(overrides))
    base, objects = FIT.resolve(shared)
    if not base.out:
        raise ConfigError("The comparison needs a folder. Pass --out DIR, or set out.")
    folder, folds = RunFolder(base.out), _folds(base, objects)
    entries = [_Entry(folder, shared, method, progress) for method in methods]
    for entry in entries:
        entry.job(folds[0], base.seed, 1.0)  # finds a mistake before anything is trained

    runs = []
    for fold in folds:
        for entry in entries:
            factor = entry.best_factor(fold, base.seed, lr_factors)
            for seed in range(base.seed, base.seed + seeds):
                figures = _figures(entry.fit(fold, seed, factor))
                runs.append(
                    {
                        "method": entry.method,
                        "held_out": fold,
                        "seed": seed,
                        "lr_factor": factor,
                        "figures": figures,
                    }
                )
    results = {"baseline": methods[0], "table": _table(runs, methods), "runs": runs}
    folder.write_json(RESULTS, results)
    return results


def _folds(config: Any, objects: Mapping[str, Any]) -> list[str | None]:
    if config.tasks:
        raise ConfigError("A comparison takes one task, so leave `tasks` unset.")
    if config.data.target or config.data.hold_out:
        return [None]
    (corpus,) = read_corpora(config, objects).values()
    domains = list(dict.fromkeys(row.domain for row in corpus.validation))
    if len(domains) < 2:
        raise ConfigError(
            "A comparison needs a --target, or two source domains to hold out in turn."
        )
    return [*domains]


@dataclass(frozen=True)
class _Entry:
    """One method's runs."""

    folder: RunFolder
    shared: Settings
    method: str
    progress: Progress

    def job(self, fold: str | None, seed: int, factor: float, *, tuning: bool = False) -> Job:
        name, *keys = shlex.split(self.method) or [""]
        own = {"method": name, "seed": seed, **FIT.parse_overrides(keys)}
        own["train.lr"] = factor * FIT.resolve(self.shared, own)[0].train.lr
        own |= {} if fold is None else {"data.hold_out": [fold]}
        run = f"{'tuning' if tuning else 'seed'}-{seed}-lr-{factor:g}"
        out = self.folder.path / _file_name(self.method) / _file_name(fold or "target") / run
        job = Job(self.shared, own, {"out": out})
        if tuning:
            job._drop_targets()
        return job

    def fit(
        self, fold: str | None, seed: int, factor: float, *, tuning: bool = False
    ) -> dict[str, Any]:
        title = ", ".join(
            filter(None, (self.method, fold, f"lr x {factor:g}" if tuning else f"seed {seed}"))
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* holds this run, finished")
            job = self.job(fold, seed, factor, tuning=tuning)
            return job.fit(lambda stage, *done: self.progress(f"{title}: {stage}", *done)).metrics

    def best_factor(self, fold: str | None, seed: int, factors: Sequence[float]) -> float:
        def on_source(factor: float) -> float:
            domains = self.fit(fold, seed, factor, tuning=True)["source"].values()
            return statistics.fmean(scores[scores["metric"]] for scores in domains)

        return max(factors, key=on_source) if len(factors) > 1 else [*factors, 1.0][0]


def _file_name(text: str) -> str:
    safe = re.sub(r"[^\w=-]+", "_", text, flags=re.ASCII)[:60]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _figures(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Means over the run's targets."""
    by_target = []
    for scores in metrics["target"].values():
        name, pgd = scores["metric"], scores["embedding_pgd"]
        by_target.append(
            {name: scores[name], "text attack": scores[f"robust_{name}"]}
            | ({"embedding PGD": pgd["radii"][_PGD_RADIUS]["accuracy"]} if pgd else {})
            | {recipe: result["accuracy"] for recipe, result in scores["textattack"].items()}
        )
    means = {name: statistics.fmean(own[name] for own in by_target) for name in by_target[0]}
    work = metrics["search"]["work"] if metrics["search"] else metrics["training_tokens"]
    return means | {"tokens": work}


def _table(runs: Sequence[Mapping[str, Any]], methods: Sequence[str]) -> dict[str, Any]:
    """Runs pair up by their held-out domain and seed."""
    figures = {m: [run["figures"] for run in runs if run["method"] == m] for m in methods}
    names = [
        n for n in runs[0]["figures"] if n != "tokens" and all(n in r["figures"] for r in runs)
    ]

    def column(method: str, name: str) -> list[float]:
        return [own[name] for own in figures[method]]

    return {
        method: {
            "figures": {
                name: {"mean": statistics.fmean(column(method, name))}
                | paired_difference(column(method, name), column(methods[0], name))
                for name in names
            },
            "cost": sum(column(method, "tokens")) / sum(column(methods[0], "tokens")),
        }
        for method in methods
    }
