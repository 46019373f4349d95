"""Several methods, over seeds and held-out domains."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from arpo.errors import ConfigError, TrainingError, notify
from arpo.evaluation import comparison_table, run_figures
from arpo.optim import ProcessGroup
from arpo.runs import Run
from arpo.types import Progress


class Fit(Protocol):
    def fit(self, progress: Progress) -> Run: ...

    def _source_score(self, progress: Progress) -> float:
        """Trains, but scores only the validation rows."""


def run_comparison(
    prepare: Callable[[str, str | None, int, float], Fit],
    methods: Sequence[str],
    folds: Sequence[str | None],
    seeds: range,
    lr_factors: Sequence[float],
    progress: Progress,
) -> dict[str, Any]:
    """`prepare` takes a method, the held-out domain, a seed and a multiple of the learning rate."""

    def titled(*parts: str | None) -> Progress:
        return lambda stage, *done: progress(f"{', '.join(filter(None, parts))}: {stage}", *done)

    def on_source(method: str, fold: str | None, factor: float) -> float:
        try:
            job = prepare(method, fold, seeds[0], factor)
            return job._source_score(titled(method, fold, f"lr x {factor:g}"))
        except TrainingError as error:
            notify(f"{method} failed at {factor:g} times its learning rate. {error}")
            return -math.inf

    if ProcessGroup().size > 1:
        raise ConfigError("A comparison runs in one process. Start it without `accelerate launch`.")
    for method in methods:
        prepare(method, folds[0], seeds[0], 1.0)  # finds a mistake before anything is trained
    runs = []
    for fold in folds:
        for method in methods:
            scores = {own: on_source(method, fold, own) for own in lr_factors if lr_factors[1:]}
            factor = max(scores, key=scores.__getitem__) if scores else [*lr_factors, 1.0][0]
            for seed in seeds:
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", ".* holds this run, finished")
                    run = prepare(method, fold, seed, factor).fit(
                        titled(method, fold, f"seed {seed}")
                    )
                place = {"method": method, "held_out": fold, "seed": seed, "lr_factor": factor}
                runs.append(place | {"figures": run_figures(run.metrics)})
    return {"baseline": methods[0], "table": comparison_table(runs, methods), "runs": runs}
