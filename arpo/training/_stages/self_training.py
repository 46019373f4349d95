"""The stage that adapts a classifier to unlabelled rows."""

import copy
from dataclasses import replace
from typing import Any

import torch

from arpo.errors import TrainingWarning, notify
from arpo.evaluation import Predictor, fixed_sample
from arpo.heads import Adaptation, CurrentHead, adapt, checked_scaling
from arpo.training._embedding import embed
from arpo.training._prior import is_given_shares, source_shares, store_fact
from arpo.training._readouts import (
    domain_numbers,
    install,
    name_features,
    readout_of,
    rescale,
    rows_of,
    shares_of,
    standardised,
)
from arpo.training._stage import Records, Stage, StageContext
from arpo.training._stages.head import ClosedFormHead, head_stage

_MOST_ROWS = 8000  # of each kind


class SelfTraining(Stage):
    """Adapts a classifier's closed-form head, and its label shares, to the unlabelled rows.

    The head is fitted again with its surest guesses at those rows. That is kept only if it passes
    its checks, and the record says whether it was `used`, or else the `reason`. A corpus with no
    unlabelled rows is left alone.

    Example:
        >>> corpus = read_corpus("books.tsv", unlabelled="kitchen.tsv")
        >>> stages = [ClosedFormHead(), SelfTraining()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> list(trainer.stage_records["main"]["self_training"]["shares"])
        ['Bad', 'Good']
    """

    name = "self_training"

    def after_tuning(self, context: StageContext) -> Records:
        records = {}
        for task, corpus in context.corpora.items():
            has_head = ClosedFormHead.name in context.stage_records[task]
            if has_head and corpus.unlabelled and corpus.has_classes and not corpus.is_zero_shot:
                records[task] = _self_train(context, task)
        return records


@torch.no_grad()
def _self_train(context: StageContext, task: str) -> dict[str, Any]:
    predictor = context.predictor(task)
    corpus = context.corpora[task]
    labelled = fixed_sample(corpus.train, _MOST_ROWS)
    unlabelled = fixed_sample(corpus.unlabelled, _MOST_ROWS)
    features = embed(predictor, [*labelled, *unlabelled], context.progress)
    source_features, new_features = features.split([len(labelled), len(unlabelled)])
    current = _current_head(context, task, new_features)

    chosen = context.stage_records[task][ClosedFormHead.name]
    settings = {name: chosen[name] for name in ("penalty", "weight", "width")}
    recipe = replace(head_stage(context.stages).recipe(context.args), **settings)
    # On a copy, which takes the readout's place only if the checks pass.
    candidate = copy.deepcopy(readout_of(predictor))
    source = rows_of(predictor, corpus, labelled, source_features, balanced=recipe.balanced)
    if recipe.names:
        source = replace(source, names=name_features(predictor, corpus))
    source = standardised(source, candidate)
    standard = candidate.standardise(new_features).cpu().double()
    result = adapt(recipe, source, standard, domain_numbers(corpus, unlabelled), current)

    shares = shares_of(predictor)
    assert shares is not None
    if result.maps is not None:
        install(result.maps, candidate)
        readout_of(predictor).load(candidate.state_dict())
        context.heads[task].is_tuned = True
    included = shares if result.maps is None else result.shares
    if is_given_shares(corpus, context.args):
        result = replace(result, basis="given")
    elif context.args.wants_prior or result.maps is not None:
        shares = result.shares
    else:
        result = replace(result, basis="none")
    rescale(readout_of(predictor), 1.0, shares.log() - included.log())
    store_fact(context.model, task, "shares", shares.tolist())
    return _record(result, predictor, len(unlabelled))


def _current_head(context: StageContext, task: str, features: torch.Tensor) -> CurrentHead:
    """Describes the head as it is, calibrated first, as tuning may have made it too sure."""
    predictor = context.predictor(task)
    included = shares_of(predictor)
    assert included is not None
    evidence = readout_of(predictor)(features)[0].cpu().double() - included.log()
    shares = torch.tensor(source_shares(context.corpora[task]), dtype=torch.float64)
    held_out = context.held_out(task)
    scaling = checked_scaling(held_out.of_this_model, shares)
    if scaling is not None:
        evidence = scaling(evidence)
        validation = replace(held_out.validation, features=scaling(held_out.validation.features))
        held_out = replace(held_out, validation=validation)
    return CurrentHead(held_out.pooled, evidence, shares)


def _record(result: Adaptation, predictor: Predictor, rows: int) -> dict[str, Any]:
    task: Any = predictor.task
    reason = result.reason
    if result.overturned is not None:
        reason = f"{reason} of {task.labels[result.overturned]!r}"
    if reason and result.new_domain:
        notify(
            f"Self-training was dropped: {reason}. Is data.unlabelled text of the same task?",
            TrainingWarning,
        )
    return {
        "rows": rows,
        "used": result.maps is not None,
        "reason": reason,
        "new_domain": result.new_domain,
        "shares": dict(zip(task.labels, task.shares, strict=True)),
        "shares_from": result.basis,
    }
