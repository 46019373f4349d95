"""`compare`: several methods, over seeds and held-out domains."""

import hashlib
import math
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arpo.composer._corpora import read_corpora
from arpo.composer._defaults import resolve_run
from arpo.composer._fit_schema import FIT
from arpo.composer._job import FrozenStates, Job
from arpo.composer._yaml import Settings, read_settings
from arpo.errors import ConfigError, TrainingError, notify, require
from arpo.evaluation._comparison import comparison_table, run_figures
from arpo.models._backbone import process_state
from arpo.runs._folder import RunFolder
from arpo.types import Progress, no_progress

RESULTS = "comparison.json"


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
    require(len(set(methods)) == len(methods) > 0, "Name one method or more, each once.")
    require(seeds >= 1 and min(lr_factors, default=1) > 0, "seeds and lr_factors must be above 0.")
    if process_state().num_processes > 1:
        raise ConfigError("A comparison runs in one process. Start it without `accelerate launch`.")
    settings = config if isinstance(config, Mapping) else read_settings(config)
    shared = FIT.flatten(settings) | FIT.flatten(FIT.parse_overrides(overrides))
    base, objects = FIT.resolve(shared)
    if not base.out:
        raise ConfigError("The comparison needs a folder. Pass --out DIR, or set out.")
    folder, folds = RunFolder(base.out), _folds(base, objects)
    states: FrozenStates = {}
    entries = [_Entry(folder, shared, method, progress, states) for method in methods]
    for entry in entries:
        entry.job(folds[0], base.seed, 1.0)  # finds a mistake before anything is trained

    runs = []
    for fold in folds:
        for entry in entries:
            factor = entry.best_factor(fold, base.seed, lr_factors)
            runs += [entry.run(fold, base.seed + offset, factor) for offset in range(seeds)]
    results = {"baseline": methods[0], "table": comparison_table(runs, methods), "runs": runs}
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
    frozen_states: FrozenStates

    def job(self, fold: str | None, seed: int, factor: float) -> Job:
        name, *keys = shlex.split(self.method) or [""]
        own = {"method": name, "seed": seed, **FIT.parse_overrides(keys)}
        rate = {"train.lr": factor * resolve_run(self.shared, own, {"out": None})[0].train.lr}
        own |= rate if "train.lr" in {*self.shared, *own} else {}
        own |= {} if fold is None else {"data.hold_out": [fold]}
        parent = self.folder.path / _file_name(self.method) / _file_name(fold or "target")
        out = {"out": parent / f"seed-{seed}-lr-{factor:g}"}
        return Job(self.shared, own, out, fallback=rate, frozen_states=self.frozen_states)

    def run(self, fold: str | None, seed: int, factor: float) -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* holds this run, finished")
            run = self.job(fold, seed, factor).fit(self._progress(fold, f"seed {seed}"))
        return {
            "method": self.method,
            "held_out": fold,
            "seed": seed,
            "lr_factor": factor,
            "figures": run_figures(run.metrics),
        }

    def best_factor(self, fold: str | None, seed: int, factors: Sequence[float]) -> float:
        def on_source(factor: float) -> float:
            progress = self._progress(fold, f"lr x {factor:g}")
            try:
                return self.job(fold, seed, factor)._source_score(progress)
            except TrainingError as error:
                notify(f"{self.method} failed at {factor:g} times its learning rate. {error}")
                return -math.inf

        return max(factors, key=on_source) if len(factors) > 1 else [*factors, 1.0][0]

    def _progress(self, fold: str | None, run: str) -> Progress:
        title = ", ".join(filter(None, (self.method, fold, run)))
        return lambda stage, *done: self.progress(f"{title}: {stage}", *done)


def _file_name(text: str) -> str:
    safe = re.sub(r"[^\w=-]+", "_", text, flags=re.ASCII)[:60]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
