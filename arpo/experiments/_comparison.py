"""Several methods, over seeds and held-out domains."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from arpo.data import Corpus
from arpo.errors import ConfigError, DataError, InputError, TrainingError, TrainingWarning, notify
from arpo.evaluation import comparison_table, run_figures
from arpo.experiments import _summaries
from arpo.experiments._levels import scores_by_strength
from arpo.experiments._summaries import Finished, Variants
from arpo.models import PromptedModel
from arpo.optim import ProcessGroup
from arpo.runs import Run
from arpo.types import Progress


class ComparedFit(Protocol):
    """What a comparison needs of each of its runs."""

    @property
    def corpus(self) -> Corpus: ...

    def check(self) -> None:
        """Raises what `fit` would before its first step."""

    def source_score(self, progress: Progress) -> float:
        """Trains, but scores only the validation rows."""

    def fit(self, progress: Progress) -> Run: ...

    def saved_model(self) -> PromptedModel: ...


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Fits each method on each fold with each seed.

    Attributes:
        prepare: Takes a method, the held-out domain, a seed and a multiple of the learning rate.
        methods: The others are compared with the first.
        folds: The domains that are held out in turn, or [None] where there is a target.
        lr_factors: Multiples of the learning rate, among which the validation rows choose.
        variants: The methods of any sweeps.
        strengths: Those at which each level of perturbation is scored.
    """

    prepare: Callable[[str, str | None, int, float], ComparedFit]
    methods: Sequence[str]
    folds: Sequence[str | None]
    seeds: range
    lr_factors: Sequence[float]
    variants: Variants
    strengths: Sequence[float]
    progress: Progress

    def run(self) -> dict[str, Any]:
        """Returns what comparison.json holds."""
        if ProcessGroup().size > 1:
            raise ConfigError(
                "A comparison runs in one process. Start it without `accelerate launch`."
            )
        swept = self._swept_methods()
        for method, fold in itertools.product((*self.methods, *swept), self.folds):
            self._check(method, fold)

        results: dict[str, list[Finished]] = {method: [] for method in self.methods}
        for fold in self.folds:
            for method in self.methods:
                results[method] += self._fit_each_seed(method, fold)
        for variant in swept:
            try:
                results[variant] = [
                    run for fold in self.folds for run in self._fit_each_seed(variant, fold)
                ]
            except TrainingError as error:  # a sweep is meant to find where training breaks down
                notify(f"{variant} diverged, and is left out. {error}", TrainingWarning)

        methods = self.methods
        records = self._records(results, methods)
        return {
            "baseline": methods[0],
            "table": comparison_table(records, methods),
            "runs": records,
            "training_rows": {name: _summaries.training_rows(results[name]) for name in methods},
            "curves": {name: _summaries.curves(results[name]) for name in methods},
            "levels": _summaries.levels(results, methods) if self.strengths else {},
            "sweeps": _summaries.sweeps(results, self.variants),
            "sweep_runs": self._records(results, swept),
        }

    def _swept_methods(self) -> list[str]:
        names: list[str] = []
        for by_method in self.variants.values():
            for by_value in by_method.values():
                names += by_value.values()
        return [name for name in dict.fromkeys(names) if name not in self.methods]

    def _check(self, method: str, fold: str | None) -> None:
        factor = self.lr_factors[0] if self.lr_factors else 1.0
        try:
            job = self.prepare(method, fold, self.seeds[0], factor)
            _require_a_target(job.corpus)
            job.check()
        except (ConfigError, InputError) as error:
            raise type(error)(f"In {method!r}: {error}") from None

    def _fit_each_seed(self, method: str, fold: str | None) -> Iterator[Finished]:
        factor = self._best_lr_factor(method, fold)
        strengths = []
        if self.strengths and method in self.methods:
            strengths = sorted({0, *self.strengths})
        for seed in self.seeds:
            job = self.prepare(method, fold, seed, factor)
            progress = self._titled(method, fold, f"seed {seed}")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* holds this run, finished")
                run = job.fit(progress)
            levels = scores_by_strength(run, job.corpus, job.saved_model, strengths, seed, progress)
            record = {
                "method": method,
                "held_out": fold,
                "seed": seed,
                "lr_factor": factor,
                "folder": "/".join(run.path.parts[-3:]),  # the method, the fold and the seed
                "figures": run_figures(run.metrics),
            }
            yield Finished(record, run, len(job.corpus.train), levels)

    def _best_lr_factor(self, method: str, fold: str | None) -> float:
        if len(self.lr_factors) < 2:
            return self.lr_factors[0] if self.lr_factors else 1.0
        return max(self.lr_factors, key=lambda factor: self._source_score(method, fold, factor))

    def _source_score(self, method: str, fold: str | None, factor: float) -> float:
        try:
            job = self.prepare(method, fold, self.seeds[0], factor)
            return job.source_score(self._titled(method, fold, f"lr x {factor:g}"))
        except TrainingError as error:
            notify(
                f"{method} failed at {factor:g} times its learning rate. {error}", TrainingWarning
            )
            return -math.inf

    def _records(self, results: _summaries.Results, names: Sequence[str]) -> list[dict[str, Any]]:
        records = [run.record for name in names for run in results.get(name, ())]
        return sorted(records, key=lambda record: self.folds.index(record["held_out"]))

    def _titled(self, *parts: str | None) -> Progress:
        title = ", ".join(part for part in parts if part)
        return lambda stage, done, total: self.progress(f"{title}: {stage}", done, total)


def _require_a_target(corpus: Corpus) -> None:
    if corpus.repeated and not corpus.target:
        raise DataError(
            f"All {sum(corpus.repeated.values())} rows of {', '.join(corpus.repeated)} are also in "
            "the source, so there is nothing to compare the methods on. Pass a --target with "
            "other rows, or name other domains in data.hold_out."
        )
