"""Several methods, over seeds and held-out domains."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from arpo.data import Corpus
from arpo.errors import ConfigError, DataError, InputError, TrainingError, TrainingWarning, notify
from arpo.evaluation import comparison_table, run_figures
from arpo.models import PromptedModel
from arpo.optim import ProcessGroup
from arpo.runs import Run
from arpo.training import _studies
from arpo.training._levels import scores_by_strength
from arpo.training._studies import Finished, Variants
from arpo.types import Progress


class Fit(Protocol):
    @property
    def _corpus(self) -> Corpus: ...

    def fit(self, progress: Progress) -> Run: ...

    def _check(self) -> None:
        """Raises what `fit` would before its first step."""

    def _source_score(self, progress: Progress) -> float:
        """Trains, but scores only the validation rows."""

    def _saved_model(self) -> PromptedModel: ...


def run_comparison(
    prepare: Callable[[str, str | None, int, float], Fit],
    methods: Sequence[str],
    folds: Sequence[str | None],
    seeds: range,
    lr_factors: Sequence[float],
    variants: Variants,
    strengths: Sequence[float],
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
            notify(
                f"{method} failed at {factor:g} times its learning rate. {error}", TrainingWarning
            )
            return -math.inf

    def finish(method: str, fold: str | None) -> Iterator[Finished]:
        scores = {factor: on_source(method, fold, factor) for factor in lr_factors if tunes_rate}
        factor = max(scores, key=scores.__getitem__) if scores else usual
        for seed in seeds:
            job = prepare(method, fold, seed, factor)
            told = titled(method, fold, f"seed {seed}")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* holds this run, finished")
                run = job.fit(told)
            place = {"method": method, "held_out": fold, "seed": seed, "lr_factor": factor}
            tried = sorted({0, *strengths}) if strengths and method in methods else []
            levels = scores_by_strength(run, job._corpus, job._saved_model, tried, seed, told)
            folder = "/".join(run.path.parts[-3:])  # the method, the fold and the seed
            record = place | {"folder": folder, "figures": run_figures(run.metrics)}
            yield Finished(record, run, len(job._corpus.train), levels)

    if ProcessGroup().size > 1:
        raise ConfigError("A comparison runs in one process. Start it without `accelerate launch`.")
    every = (name for sweep in variants.values() for row in sweep.values() for name in row.values())
    swept = [name for name in dict.fromkeys(every) if name not in methods]
    usual = lr_factors[0] if lr_factors else 1.0
    tunes_rate = len(lr_factors) > 1
    for method, fold in itertools.product((*methods, *swept), folds):
        try:
            job = prepare(method, fold, seeds[0], usual)
            _require_a_target(job._corpus)
            job._check()
        except (ConfigError, InputError) as error:
            raise type(error)(f"In {method!r}: {error}") from None

    results = dict[str, list[Finished]]()
    for fold in folds:
        for method in methods:
            results.setdefault(method, []).extend(finish(method, fold))
    for variant in swept:
        try:
            results[variant] = [run for fold in folds for run in finish(variant, fold)]
        except TrainingError as error:  # a sweep is meant to find where training breaks down
            notify(f"{variant} diverged, and is left out. {error}", TrainingWarning)

    def records(names: Sequence[str]) -> list[dict[str, Any]]:
        found = [run.record for name in names for run in results.get(name, ())]
        return sorted(found, key=lambda record: folds.index(record["held_out"]))

    return {
        "baseline": methods[0],
        "table": comparison_table(records(methods), methods),
        "runs": records(methods),
        "training_rows": {method: _studies.training_rows(results[method]) for method in methods},
        "curves": {method: _studies.curves(results[method]) for method in methods},
        "levels": _studies.levels(results, methods) if strengths else {},
        "sweeps": _studies.sweeps(results, variants),
        "sweep_runs": records(swept),
    }


def _require_a_target(corpus: Corpus) -> None:
    if corpus.repeated and not corpus.target:
        raise DataError(
            f"All {sum(corpus.repeated.values())} rows of {', '.join(corpus.repeated)} are also in "
            "the source, so there is nothing to compare the methods on. Pass a --target with "
            "other rows, or name other domains in data.hold_out."
        )
