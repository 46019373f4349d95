"""Fits a model's readout to its own features, before tuning and after it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from arpo.data import Corpus
from arpo.errors import TrainingError
from arpo.evaluation import Predictor, fixed_sample
from arpo.models import Readout
from arpo.training._head.maps import Maps
from arpo.training._head.recipe import HeadRecipe
from arpo.training._head.ridge import Rows
from arpo.types import Example, Progress

_CHUNK_ROWS = 512
_MOST_ROWS_TO_SELF_TRAIN = 8000  # of each kind


def fit_readout(
    predictor: Predictor, corpus: Corpus, recipe: HeadRecipe, progress: Progress
) -> dict[str, Any]:
    """Returns the settings that were chosen, and the trials."""
    features = _features(predictor, corpus.train, progress)
    progress("Fitting the head", 0, 1)
    maps, record = recipe.fit(_source_rows(predictor, corpus, corpus.train, features, recipe))
    _install(maps, _readout(predictor))
    progress("Fitting the head", 1, 1)
    return record


def self_train_readout(
    predictor: Predictor,
    corpus: Corpus,
    recipe: HeadRecipe,
    chosen: dict[str, Any],
    progress: Progress,
) -> dict[str, Any]:
    """Fits it again, at the `chosen` settings, with its guesses at `corpus.unlabelled`."""
    source, extra = (
        fixed_sample(rows, _MOST_ROWS_TO_SELF_TRAIN) for rows in (corpus.train, corpus.unlabelled)
    )
    features = _features(predictor, [*source, *extra], progress)
    rows = _source_rows(predictor, corpus, source, features[: len(source)], recipe)
    recipe = replace(recipe, **{name: chosen[name] for name in ("penalty", "weight", "width")})
    readout = _readout(predictor)
    unlabelled = readout.standardise(features[len(source) :]).double().cpu()
    maps, shares = recipe.self_train(rows, unlabelled, _domains(corpus, extra))
    _install(maps, readout)
    return {"rows": len(extra), "shares": dict(zip(predictor.task.labels, shares, strict=True))}


def _features(predictor: Predictor, examples: Sequence[Example], progress: Progress) -> Tensor:
    # Sorted, so that each chunk's batches need little padding.
    order = [index for batch in predictor.batches(examples) for index in batch]
    parts = []
    for start in range(0, len(order), _CHUNK_ROWS):
        progress("Embedding", start, len(order))
        chunk = [examples[index] for index in order[start : start + _CHUNK_ROWS]]
        parts.append(predictor.features(chunk)["head"])
    progress("Embedding", len(order), len(order))
    features = torch.cat(parts)[torch.tensor(order).argsort()]
    if not features.isfinite().all():
        raise TrainingError("The backbone's states are not finite. Try model.dtype=float32.")
    return features.to(predictor.model.device)


def _source_rows(
    predictor: Predictor,
    corpus: Corpus,
    examples: Sequence[Example],
    features: Tensor,
    recipe: HeadRecipe,
) -> Rows:
    """Also sets the readout's scale."""
    task, readout = predictor.task, _readout(predictor)
    targets = task.targets(examples)
    labels = task.classes_of_targets(targets)
    targets = targets.double() if targets.is_floating_point() else targets
    domains = _domains(corpus, examples)
    rows = Rows(features, targets, labels, domains, task.head.outputs, recipe.balanced)
    readout.fit_scale(features, rows.weights.to(features))
    return replace(rows, features=readout.standardise(features).double().cpu())


def _domains(corpus: Corpus, examples: Sequence[Example]) -> Tensor:
    numbers = {name: number for number, name in enumerate(corpus.domains)}
    return torch.tensor([numbers[row.domain] for row in examples])


def _readout(predictor: Predictor) -> Readout:
    readout = predictor.model.readout(predictor.head)
    assert readout is not None
    return readout


def _install(maps: Maps, readout: Readout) -> None:
    fitted = {"invariant": maps.invariant, "specific": maps.specific, **maps.head._asdict()}
    readout.load(readout.state_dict() | fitted)
