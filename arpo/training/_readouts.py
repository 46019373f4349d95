"""Carries a model's features to the head's fit, and the fitted head back to its readout."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from arpo.data import Corpus, folded_content, name_sentences
from arpo.evaluation import Predictor
from arpo.heads import (
    FittedHead,
    HeadRecipe,
    Linear,
    Maps,
    Rows,
    refit_change,
    unsplit_maps,
    zero_shot_head,
)
from arpo.models import Readout
from arpo.training._embedding import embed
from arpo.types import Example, Progress

_NO_PENALTY = 1e-6


def fit_readout(
    predictor: Predictor, corpus: Corpus, features: Tensor, recipe: HeadRecipe
) -> FittedHead:
    """Fits the predictor's readout to the `features` of the training rows."""
    return fit_to_features(readout_of(predictor), predictor, corpus, corpus.train, features, recipe)


def fit_to_features(
    readout: Readout,
    predictor: Predictor,
    corpus: Corpus,
    examples: Sequence[Example],
    features: Tensor,
    recipe: HeadRecipe,
) -> FittedHead:
    """Fits any readout to the examples' `features`. Its logits include the task's label shares."""
    rows = rows_of(predictor, corpus, examples, features, balanced=recipe.balanced)
    if recipe.names:
        rows = replace(rows, names=name_features(predictor, corpus))
    fitted = recipe.fit(standardised(rows, readout), shares_of(predictor))
    install(fitted.maps, readout)
    return fitted


def fit_to_names(
    predictor: Predictor, corpus: Corpus, features: Tensor, unlabelled: Tensor | None
) -> None:
    """Fits the readout of a zero-shot corpus, whose training rows are the labels' names."""
    features = features.cpu().double()
    targets = predictor.task.targets(corpus.train).cpu()
    names = torch.stack([features[targets == label].mean(0) for label in targets.unique()])
    head = zero_shot_head(names, None if unlabelled is None else unlabelled.cpu().double())
    shares = shares_of(predictor)
    assert shares is not None
    readout = readout_of(predictor)
    readout.centre.copy_(names.mean(0))
    bias = head(names.mean(0)) + shares.log()
    install(unsplit_maps(Linear(head.weight, bias)), readout)


@torch.no_grad()
def refit_readout(
    predictor: Predictor, corpus: Corpus, recipe: HeadRecipe, progress: Progress
) -> None:
    """Lets the readout learn from the validation rows too.

    An untuned head becomes the fit to every row, and a tuned one moves by as much.
    """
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
    change = refit_change(rows, len(corpus.train), logits, penalty)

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


def rows_of(
    predictor: Predictor,
    corpus: Corpus,
    examples: Sequence[Example],
    features: Tensor,
    *,
    balanced: bool,
) -> Rows:
    """Pairs the `features` of the examples with their targets, domains and weights."""
    task = predictor.task
    targets = task.targets(examples).cpu()
    labels = task.classes_of_targets(targets)
    if targets.is_floating_point():
        targets = targets.double()
    first_copy: dict[object, int] = {}
    copies = [first_copy.setdefault(folded_content(row), at) for at, row in enumerate(examples)]
    outputs = len(task.labels) if task.labels else task.head.outputs
    domains = domain_numbers(corpus, examples)
    weights = torch.tensor([row.weight for row in examples], dtype=torch.float64)
    return Rows(
        features,
        targets,
        labels,
        domains,
        outputs,
        balanced,
        torch.tensor(copies),
        sample_weights=weights,
    )


def name_features(predictor: Predictor, corpus: Corpus) -> Tensor | None:
    """Returns the (labels, width) features of the labels' names, or None where they cannot help.

    They cannot for pairs, whose label is a relation and not a topic.
    """
    if not corpus.has_classes or corpus.reader.pairs:
        return None
    sentences = name_sentences(predictor.task.labels, corpus.label_names)
    if sentences is None:
        return None
    rows = corpus.reader.templated(Example(sentence) for sentence in sentences)
    features = replace(predictor, respeller=None).features(rows)["head"]
    return features.to(predictor.model.device)


def standardised(rows: Rows, readout: Readout) -> Rows:
    """Sets the readout's scale by these rows, and returns them on that scale."""
    readout.fit_scale(rows.features, rows.weights.float().to(rows.features))
    features = readout.standardise(rows.features).cpu().double()
    names = None if rows.names is None else readout.standardise(rows.names).cpu().double()
    return replace(rows, features=features, names=names)


def domain_numbers(corpus: Corpus, examples: Sequence[Example]) -> Tensor:
    """Numbers each row's domain. One that training never saw comes after the others."""
    numbers = {name: number for number, name in enumerate(corpus.domains)}
    return torch.tensor([numbers.setdefault(row.domain, len(numbers)) for row in examples])


def shares_of(predictor: Predictor) -> Tensor | None:
    shares = getattr(predictor.task, "shares", None)
    return None if shares is None else torch.tensor(shares, dtype=torch.float64)


def readout_of(predictor: Predictor) -> Readout:
    readout = predictor.model.readout(predictor.head)
    assert readout is not None
    return readout


def install(maps: Maps, readout: Readout) -> None:
    fitted = {"invariant": maps.invariant, "specific": maps.specific, **maps.head._asdict()}
    readout.load(readout.state_dict() | {name: value.float() for name, value in fitted.items()})


def soften(predictor: Predictor, temperature: float) -> None:
    """Divides a classifier's evidence by the temperature, and leaves its prior as it is."""
    shares = shares_of(predictor)
    if shares is not None and temperature != 1:
        rescale(readout_of(predictor), 1 / temperature, (1 - 1 / temperature) * shares.log())


@torch.no_grad()
def rescale(readout: Readout, factor: float, offsets: Tensor) -> None:
    """Changes the readout's logits to factor * logits + offsets."""
    readout.weight.mul_(factor)
    readout.bias.mul_(factor).add_(offsets.float().to(readout.bias))
