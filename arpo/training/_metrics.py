"""The figures of a finished training, as metrics.json has them."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from arpo.data import Corpus
from arpo.errors import ReliabilityWarning, notify
from arpo.evaluation import (
    Predictor,
    Scoring,
    clean_scores,
    fixed_sample,
    guessing_warning,
    on_labels,
    probe_model,
    projection,
)
from arpo.training._embedding import embed
from arpo.training._head.held_out import HeldOut
from arpo.training._head.readouts import fit_readout
from arpo.training._head.recipe import HeadRecipe
from arpo.training._head.refit import refit_readout
from arpo.training._prior import store_fact
from arpo.training._stages.calibration import Calibration
from arpo.training._stages.head import head_stage
from arpo.training._stages.refit import Refit, before_the_refit
from arpo.types import Example, Progress

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

Score = Callable[[str, str, str, list[Example]], dict[str, Any]]  # of a task, role, domain and rows


def run_metrics(
    trainer: "Trainer", scoring: Scoring, attack_sources: bool, probes: bool, baseline: bool
) -> dict[str, Any]:
    record, tasks = trainer._outcome or {}, list(trainer.corpora)
    scorings = {"source": scoring.of_sources(attacked=attack_sources), "target": scoring}
    sampled = []

    def score(task: str, role: str, name: str, rows: list[Example]) -> dict[str, Any]:
        stage = f"Scoring {role} {name}"
        if 0 < scoring.rows < len(rows):
            sampled.append(f"{name} ({len(rows):,})")
        predictor = _for_domain(trainer.predictor(task), trainer.corpora[task], rows)
        corpus = trainer.corpora[task]
        were_refitted_on = role == "source" and corpus.holdout == corpus.validation
        with before_the_refit(trainer, task) if were_refitted_on else contextlib.nullcontext():
            scores = scorings[role](predictor, rows, trainer.progress, stage)
        repeated = trainer.corpora[task].repeated.get(rows[0].domain)
        if role == "target" and repeated:
            scores["repeated_rows"] = repeated
        trainer.log(f"{role}/{name}", scores, trainer.step)
        if warning := guessing_warning(scores):
            notify(f"On {name}: {warning}", ReliabilityWarning)
        return scores

    if any(corpus.is_zero_shot for corpus in trainer.corpora.values()):
        baseline = False
        probes = False
    if baseline:  # which reads the same rows
        for task, corpus in trainer.corpora.items():
            for rows in _domains_of(corpus.target):
                trainer._cache_lower_states(task, _scored(rows, scoring))
    scores = _by_domain(trainer, tasks, score)
    if sampled:
        notify(
            f"The scores are of {scoring.rows:,} rows from each of: {', '.join(sampled)}. "
            "evaluation.rows=0 scores every row, as does `arpo evaluate`.",
            ReliabilityWarning,
        )
    first, corpus = trainer.predictor(tasks[0]), trainer.corpora[tasks[0]]
    return {
        **trainer._choice,
        **{key: record.get(key) for key in ("strategy", "training_tokens", "kept", "gate")},
        "objectives": record["scores"],
        "start_tokens": sum(_start_tokens(trainer)),
        "steps": trainer.step,
        "stages": trainer.stage_records,
        **scores,
        "wholly_repeated": _wholly_repeated(trainer),
        "baseline": _baseline(trainer, scoring) if baseline else None,
        "probes": probe_model(first, corpus.holdout) if probes else None,
        "projection": projection(first, [*corpus.holdout, *corpus.target]) if probes else None,
    }


def _for_domain(predictor: Predictor, corpus: Corpus, rows: list[Example]) -> Predictor:
    """A target of another task is scored on its own labels."""
    return on_labels(predictor, corpus.target_labels.get(rows[0].domain))


def _by_domain(trainer: "Trainer", tasks: list[str], score: Score) -> dict[str, Any]:
    scores: dict[str, Any] = {"source": {}, "target": {}}
    for task in tasks:
        corpus = trainer.corpora[task]
        for role, examples in (("source", corpus.holdout), ("target", corpus.target)):
            for rows in _domains_of(examples):
                domain = rows[0].domain
                name = f"{task}: {domain}" if len(trainer.corpora) > 1 else domain
                scores[role][name] = score(task, role, name, rows)
    return scores


def _scored(rows: list[Example], scoring: Scoring) -> Sequence[Example]:
    return fixed_sample(rows, scoring.rows or len(rows), scoring.seed)


def _domains_of(examples: list[Example]) -> Iterator[list[Example]]:
    for domain in dict.fromkeys(row.domain for row in examples):
        yield [row for row in examples if row.domain == domain]


def _wholly_repeated(trainer: "Trainer") -> dict[str, int]:
    """The targets that have no score, as each of their rows repeats the source. By their rows."""
    counts: dict[str, int] = {}
    for corpus in trainer.corpora.values():
        scored = {row.domain for row in corpus.target}
        counts |= {name: rows for name, rows in corpus.repeated.items() if name not in scored}
    return counts


def _baseline(trainer: "Trainer", scoring: Scoring) -> dict[str, Any] | None:
    """The scores of a closed-form head on the frozen backbone."""
    tasks = [name for name, task in trainer.model.tasks.items() if task.takes_closed_form_head]
    if not tasks:
        return None

    def progress(stage: str, done: int, total: int) -> None:
        trainer.progress("Scoring the baseline", done, total)

    frozen = {}
    to_refit = {}
    for task in tasks:
        frozen[task], recipe = _frozen_head(trainer, task, progress)
        if Refit.name in trainer.stage_records[task]:
            to_refit[task] = recipe

    def score(task: str, role: str, name: str, rows: list[Example]) -> dict[str, Any]:
        corpus = trainer.corpora[task]
        # As in the run, the head learns from the validation rows once they have been scored.
        if task in to_refit and (role == "target" or corpus.holdout != corpus.validation):
            refit_readout(frozen[task], corpus, to_refit.pop(task), progress)
        predictor = _for_domain(frozen[task], corpus, rows)
        return clean_scores(predictor, _scored(rows, scoring))

    return _by_domain(trainer, tasks, score)


def _frozen_head(trainer: "Trainer", task: str, progress: Progress) -> tuple[Predictor, HeadRecipe]:
    """With the run's label shares, and calibrated as the run was, so that neither flatters it."""
    model = trainer._untuned
    corpus = trainer.corpora[task]
    shares = getattr(trainer.model.tasks[task], "shares", None)
    if shares is not None:
        store_fact(model, task, "shares", shares)
    predictor = Predictor.of(model, task).remembering(model.backbone.untuned_states)
    features = embed(predictor, corpus.train, progress)
    recipe = replace(head_stage(trainer)._recipe(trainer.args), build_terms=None)
    _, record, out_of_fold = fit_readout(predictor, corpus, features, recipe)

    def held_out() -> HeldOut:
        return HeldOut.of(predictor, corpus, out_of_fold, is_tuned=False, balanced=recipe.balanced)

    for stage in trainer.stages:
        if isinstance(stage, Calibration) and corpus.labels:
            stage._apply(predictor, task, corpus, trainer.args, held_out)
    return predictor, replace(recipe, penalty=record["penalty"])


def _start_tokens(trainer: "Trainer") -> Iterator[float]:
    """Fitting a head takes a pass with no gradient, which counts half. It is judged by a sample."""
    model = trainer.model
    for name in model.tasks_with_readouts:
        rows = trainer.corpora[name].train
        sample = model.tasks[name].sequences(rows[:: 1 + len(rows) // 5000])
        yield (
            len(rows) * (sum(len(own) for (own,) in sample) / len(sample) + model.tuning.length) / 2
        )
