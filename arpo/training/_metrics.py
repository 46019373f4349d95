"""The figures of a finished training, as metrics.json has them."""

import contextlib
import statistics
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ConfigWarning, notify
from arpo.evaluation import (
    Predictor,
    Scoring,
    clean_scores,
    fixed_sample,
    notify_of_sampling,
    probe_model,
    projection,
    scored_domains,
    wholly_repeated,
)
from arpo.losses import Disentanglement
from arpo.training._baseline import baseline_scores
from arpo.training._embedding import cache_lower_states
from arpo.training._outcome import Selection
from arpo.training._prior import validation_predictor
from arpo.training._stage import StageContext
from arpo.training._wrong_labels import wrong_label_summary

_MOST_COUNTED_ROWS = 5000
_MOST_TESTED_ROWS = 500
_FEWEST_OF_A_LABEL = 4


def run_metrics(
    context: StageContext,
    record: Mapping[str, Any],
    selection: Selection,
    scoring: Scoring,
    *,
    attack_sources: bool,
    probes: bool,
    baseline: bool,
) -> dict[str, Any]:
    """`record` is that of the tuning's `Outcome`. The options are those of `Trainer.evaluate`."""
    if any(corpus.is_zero_shot for corpus in context.corpora.values()):
        baseline = False
        probes = False
    if baseline:  # it reads the same rows as the model, so their lower states are worth keeping
        for domain in scored_domains(context.corpora):
            if domain.role == "target":
                predictor = Predictor.of(context.model, domain.task)
                cache_lower_states(predictor, domain.sample(scoring), context.progress)

    metrics = {
        "trial": selection.trial,
        "trials": selection.trials,
        "search": selection.summary,
        "strategy": record.get("strategy"),
        "training_tokens": record.get("training_tokens"),
        "kept": record.get("kept"),
        "gate": record.get("gate"),
        "objectives": record["scores"],
        "start_tokens": _start_tokens(context),
        "steps": context.step,
        "stages": context.stage_records,
        **_domain_scores(context, scoring, attack_sources),
        "wholly_repeated": wholly_repeated(context.corpora),
        "wrong_labels": wrong_label_summary(context),
        "baseline": baseline_scores(context, scoring) if baseline else None,
        "probes": None,
        "projection": None,
    }
    if probes:
        task, corpus = next(iter(context.corpora.items()))
        predictor = context.predictor(task)
        metrics["probes"] = probe_model(predictor, corpus.holdout)
        metrics["projection"] = projection(predictor, [*corpus.holdout, *corpus.target])
    return metrics


def validation_score(context: StageContext) -> float:
    """Returns the mean over the tasks of each one's metric on its validation rows."""
    scores = []
    for task, corpus in context.corpora.items():
        predictor = validation_predictor(context.predictor(task), corpus, context.args)
        with context.before_refit(task):
            figures = clean_scores(predictor, corpus.validation)
        scores.append(figures[figures["metric"]])
    return statistics.fmean(scores)


def independence_tests(context: StageContext, method: str) -> dict[str, Any] | None:
    """Runs `Disentanglement.test` on the first task's held-out rows, if they allow it."""
    task, corpus = next(iter(context.corpora.items()))
    chosen = set(fixed_sample(corpus.holdout, _MOST_TESTED_ROWS, context.args.seed))
    rows = [row for row in corpus.holdout if row in chosen][:_MOST_TESTED_ROWS]
    labels = _numbered([row.label if corpus.has_classes else None for row in rows])
    features = context.predictor(task).features(rows)
    if "invariant" not in features:
        lack = "this model has no DI and DS features"
    elif labels.bincount().max() < _FEWEST_OF_A_LABEL:
        lack = f"no label has {_FEWEST_OF_A_LABEL} held-out rows"
    else:
        tests = Disentanglement.test(
            features["invariant"],
            features["specific"],
            labels,
            _numbered([row.domain for row in rows]),
            method=method,
            seed=context.args.seed,
        )
        results = {name: test._asdict() for name, test in tests.items()}
        return {"method": method, "rows": len(rows)} | results
    notify(f"evaluation.independence_test is left out: {lack}.", ConfigWarning)
    return None


def _domain_scores(context: StageContext, scoring: Scoring, attack_sources: bool) -> dict[str, Any]:
    scorings = {"source": scoring.of_sources(attacked=attack_sources), "target": scoring}
    domains = scored_domains(context.corpora)
    scores: dict[str, Any] = {"source": {}, "target": {}}
    for domain in domains:
        with contextlib.ExitStack() as stack:
            if domain.is_validation:
                stack.enter_context(context.before_refit(domain.task))
            predictor = context.predictor(domain.task)
            figures = domain.score(predictor, scorings[domain.role], context.progress)
        context.log(f"{domain.role}/{domain.name}", figures, context.step)
        scores[domain.role][domain.name] = figures
    notify_of_sampling(domains, scoring)
    return scores


def _start_tokens(context: StageContext) -> float:
    """Estimates the work of fitting the heads: a pass with no gradient, which counts half."""
    model = context.model
    tokens = 0.0
    for task in model.tasks_with_readouts:
        rows = context.corpora[task].train
        sample = model.tasks[task].sequences(rows[:: 1 + len(rows) // _MOST_COUNTED_ROWS])
        mean_length = sum(len(sequence) for (sequence,) in sample) / len(sample)
        tokens += len(rows) * (mean_length + model.tuning.length) / 2
    return tokens


def _numbered(names: list[Any]) -> Tensor:
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return torch.tensor([numbers[name] for name in names])
