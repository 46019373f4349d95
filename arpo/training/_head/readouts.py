"""Carries a model's features to the head's fit, and the fitted head back to its readout."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from arpo.data import Corpus, folded_content, name_sentences
from arpo.evaluation import Predictor
from arpo.models import Readout
from arpo.training._head.maps import Maps, unsplit_maps
from arpo.training._head.recipe import FittedHead, HeadRecipe
from arpo.training._head.ridge import Linear, Rows
from arpo.training._head.zero_shot import zero_shot_head
from arpo.types import Example


def fit_readout(
    predictor: Predictor, corpus: Corpus, features: Tensor, recipe: HeadRecipe
) -> FittedHead:
    """To the `features` of the training rows. The logits include the task's label shares."""
    readout = readout_of(predictor)
    rows = rows_of(predictor, corpus, corpus.train, features, balanced=recipe.balanced)
    if recipe.names:
        rows = replace(rows, names=name_features(predictor, corpus))
    fitted = recipe.fit(standardised(rows, readout), shares_of(predictor))
    install(fitted.maps, readout)
    return fitted


def fit_to_names(
    predictor: Predictor, corpus: Corpus, features: Tensor, unlabelled: Tensor | None
) -> None:
    """For a zero-shot corpus, whose training rows have these `features`."""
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


def rows_of(
    predictor: Predictor,
    corpus: Corpus,
    examples: Sequence[Example],
    features: Tensor,
    *,
    balanced: bool,
) -> Rows:
    task = predictor.task
    targets = task.targets(examples).cpu()
    labels = task.classes_of_targets(targets)
    if targets.is_floating_point():
        targets = targets.double()
    first_copy: dict[object, int] = {}
    copies = [first_copy.setdefault(folded_content(row), at) for at, row in enumerate(examples)]
    outputs = len(task.labels) if task.labels else task.head.outputs
    domains = domain_numbers(corpus, examples)
    return Rows(features, targets, labels, domains, outputs, balanced, torch.tensor(copies))


def name_features(predictor: Predictor, corpus: Corpus) -> Tensor | None:
    """(labels, width). None where the names cannot help: a pair's label is not what it is about."""
    if not corpus.has_classes or corpus.reader.pairs:
        return None
    sentences = name_sentences(predictor.task.labels, corpus.label_names)
    if sentences is None:
        return None
    rows = corpus.reader.templated(Example(sentence) for sentence in sentences)
    features = replace(predictor, respeller=None).features(rows)["head"]
    return features.to(predictor.model.device)


def standardised(rows: Rows, readout: Readout) -> Rows:
    """Sets the readout's scale by these rows."""
    readout.fit_scale(rows.features, rows.weights.float().to(rows.features))
    features = readout.standardise(rows.features).cpu().double()
    names = None if rows.names is None else readout.standardise(rows.names).cpu().double()
    return replace(rows, features=features, names=names)


def domain_numbers(corpus: Corpus, examples: Sequence[Example]) -> Tensor:
    """A domain that training never saw, such as a validation row's, comes after the others."""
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
    """Its logits become factor * logits + offsets."""
    readout.weight.mul_(factor)
    readout.bias.mul_(factor).add_(offsets.float().to(readout.bias))
