"""The stage that records how far the model can be trusted."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from arpo.data import folded_content
from arpo.evaluation import Predictor, fixed_sample
from arpo.training._embedding import embed
from arpo.training._readouts import shares_of
from arpo.training._stage import Records, Stage, StageContext
from arpo.trust import (
    MOST_NOVELTY,
    HeldOutAnswers,
    Limits,
    Novelty,
    answered_labels,
    label_indicators,
    probability_of,
    with_spread_of,
)
from arpo.types import Example

_MOST_TRAINING_ROWS = 5000
_MOST_VALIDATION_ROWS = 2000


class Trust(Stage):
    """Stores the statistics behind a model's `decide`, `novelty` and `check`. It changes no answer.

    Put it after `Calibration`. It leaves out a task that has no labels, or no labelled rows. The
    record's "coverage" has the share of the held-out rows that is answered at each accuracy.

    Example:
        >>> stages = [ClosedFormHead(), Calibration(), Trust()]
        >>> Trainer(model, corpus, TrainingArguments(steps=0), stages=stages).train()
        >>> arpo.inference.TrainedModel(model).novelty(["Broke after a week."]).shape
        torch.Size([1])
    """

    name = "trust"

    def after_tuning(self, context: StageContext) -> Records:
        records = {}
        for task, corpus in context.corpora.items():
            if corpus.labels and not corpus.is_zero_shot:
                with context.before_refit(task):
                    limits = _limits(context, task)
                context.model.limits[task] = limits.tensors()
                records[task] = {"rows": len(limits.held_out), "coverage": limits.coverage()}
        return records


def _limits(context: StageContext, task: str) -> Limits:
    predictor = context.predictor(task)
    corpus = context.corpora[task]
    validation = _without_copies(fixed_sample(corpus.validation, _MOST_VALIDATION_ROWS))
    validation_logits, validation_features = predictor.logits_and_features(validation)

    out_of_fold = _out_of_fold_logits(context, task, predictor)
    training = list(out_of_fold)[:_MOST_TRAINING_ROWS]
    if not training:
        training = fixed_sample(corpus.train, _MOST_TRAINING_ROWS)
    training = _without_copies(training)
    # Respelling changes next to nothing in these rows, and their states are cached as they stand.
    training_features = embed(replace(predictor, respeller=None), training, context.progress).cpu()

    rows = [*validation, *training]
    targets = predictor.task.targets(rows).cpu()
    features = torch.cat([validation_features, training_features])
    novelty, novelties = Novelty.fit(features, predictor.task.classes_of_targets(targets))
    given = label_indicators(predictor.task, targets)

    logits = validation_logits.double()
    if out_of_fold:
        logits = torch.cat([logits, torch.stack([out_of_fold[row] for row in training])])
    scored = slice(len(logits))
    answers = answered_labels(predictor.task, logits)
    confidences = probability_of(predictor.task, logits, answers)
    is_from_start = torch.zeros(len(logits), dtype=torch.bool)
    if out_of_fold and context.heads[task].is_tuned:
        # Tuning can make a model surer without making it better. So its surest share of the rows
        # is taken to be as accurate as the start's, whatever probabilities it gives them.
        is_from_start[len(validation) :] = True
        of_start = confidences[is_from_start]
        confidences[is_from_start] = with_spread_of(of_start, confidences[~is_from_start])
    held_out = HeldOutAnswers(
        confidences=confidences,
        is_right=(answers == given[scored]).all(1),
        is_novel=novelties[scored] > MOST_NOVELTY,
        is_from_start=is_from_start,
        weights=_weights(context, predictor, rows[scored], targets[scored]),
    )
    return Limits(novelty, held_out, given.double().mean(0))


def _out_of_fold_logits(
    context: StageContext, task: str, predictor: Predictor
) -> dict[Example, Tensor]:
    """Returns the closed-form head's logits for training rows, which come in a random order."""
    rows = context.heads[task].out_of_fold
    if rows is None or rows.positions is None:
        return {}
    shares = shares_of(predictor)
    logits = rows.features if shares is None else rows.features + shares.log()
    examples = [context.corpora[task].train[position] for position in rows.positions.tolist()]
    return dict(zip(examples, logits, strict=True))


def _weights(
    context: StageContext, predictor: Predictor, rows: Sequence[Example], targets: Tensor
) -> Tensor:
    """Returns the rows' weights, changed to give the labels the shares that the model expects."""
    weights = torch.tensor([row.weight for row in rows], dtype=torch.float64)
    shares = shares_of(predictor)
    if shares is None or not context.args.wants_prior:
        return weights
    return weights * shares[targets] / targets.bincount(weights)[targets]


def _without_copies(rows: Sequence[Example]) -> list[Example]:
    """A copy would vouch for its original, and count as more evidence than it is."""
    return list({folded_content(row): row for row in rows}.values())
