"""Moves a head by what the validation rows add to a closed-form fit."""

from dataclasses import replace

import torch
from torch import Tensor

from arpo.data import Corpus
from arpo.evaluation import Predictor
from arpo.models import Readout
from arpo.training._embedding import embed
from arpo.training._head.readouts import name_features, readout_of, rows_of
from arpo.training._head.recipe import HeadRecipe
from arpo.training._head.ridge import Linear, Ridge, Rows
from arpo.types import Progress

_NO_PENALTY = 1e-6


@torch.no_grad()
def refit_readout(
    predictor: Predictor, corpus: Corpus, recipe: HeadRecipe, progress: Progress
) -> None:
    """An untuned head becomes the fit to every row, and a tuned one moves by as much."""
    readout = readout_of(predictor)
    examples = [*corpus.train, *corpus.validation]
    features = embed(replace(predictor, respeller=None), examples, progress)
    inputs = _head_inputs(readout, features)
    rows = rows_of(predictor, corpus, examples, inputs, balanced=recipe.balanced)
    names = name_features(predictor, corpus) if recipe.names else None
    if names is not None:
        rows = replace(rows, names=_head_inputs(readout, names))
    # A narrow DI map has been shrunk already.
    penalty = _NO_PENALTY if readout.is_split else recipe.settled_penalty
    logits = readout(features)[0].cpu().double()
    change = _change(rows, len(corpus.train), logits, penalty)

    weight = change.weight.float().to(readout.weight)
    if readout.is_split:
        readout.weight.add_(weight)
    else:
        readout.invariant.copy_(readout.invariant @ readout.weight + weight)
        torch.nn.init.eye_(readout.weight)
    readout.bias.add_(change.bias.float().to(readout.bias))


def _head_inputs(readout: Readout, features: Tensor) -> Tensor:
    inputs = readout(features)[1] if readout.is_split else readout.standardise(features)
    return inputs.cpu().double()


def _change(rows: Rows, trained_on: int, logits: Tensor, penalty: float) -> Linear:
    """The fit to all the rows less that to the first `trained_on`, on the scale of the `logits`."""
    before = Ridge(rows[torch.arange(trained_on)]).solve(penalty)
    after = Ridge(rows).solve(penalty)
    scores = before(rows.features)
    scores = scores - scores.mean(0)
    logits = logits - logits.mean(0)
    if rows.has_classes:  # one factor for all, and what the labels share says nothing
        scores = scores - scores.mean(1, keepdim=True)
        factor = (scores * logits).sum() / scores.square().sum().clamp_min(1e-30)
    else:
        factor = (scores * logits).sum(0) / scores.square().sum(0).clamp_min(1e-30)
    bias = after.bias - before.bias
    if rows.has_classes:  # a label with no training rows has no fit to move
        bias = bias * (rows.labels[:trained_on].bincount(minlength=rows.outputs) > 0)
    return Linear(factor * (after.weight - before.weight), factor * bias)
