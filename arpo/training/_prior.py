"""The label shares that a classifier's logits include.

The head is fitted, and batches are drawn, with the labels balanced. That gives the evidence for
each label. The shares are added to it as one prior for all domains, so that they are no shortcut.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from arpo.data import Corpus, independent_draws, weighted_counts
from arpo.errors import require
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.tasks import Classification, completed_shares
from arpo.training._arguments import TrainingArguments


def set_priors(model: PromptedModel, corpora: dict[str, Corpus], args: TrainingArguments) -> None:
    """Gives each task its shares. Call it before the head is fitted or a step is taken."""
    for name, shares in chosen_shares(model, corpora, args).items():
        store_fact(model, name, "shares", shares)
        store_fact(model, name, "thresholds", None)


def chosen_shares(
    model: PromptedModel, corpora: dict[str, Corpus], args: TrainingArguments
) -> dict[str, list[float]]:
    """Returns the shares of each single-label task.

    With several tasks, `args.shares` applies to those that have all the labels that it names.
    """
    names = [name for name, task in model.tasks.items() if isinstance(task, Classification)]
    given = dict(args.shares or {})
    require(bool(names) or not given, "head.shares is for classification, with one label a row.")
    takers = [name for name in names if is_given_shares(corpora[name], args)]
    chosen = {}
    for name in names:
        labels = corpora[name].labels
        shares = source_shares(corpora[name])
        if given and (name in takers or not takers):
            shares = completed_shares(given, labels, shares)
        elif args.prior is False and args.balanced:
            shares = [1 / len(labels)] * len(labels)
        chosen[name] = shares
    return chosen


def is_given_shares(corpus: Corpus, args: TrainingArguments) -> bool:
    given = set(map(str, args.shares or ()))
    return bool(given) and corpus.has_classes and given <= set(corpus.labels)


def source_shares(corpus: Corpus) -> list[float]:
    """Returns the labels' shares of the training rows' weight, over all domains."""
    return _normalised(weighted_counts(corpus.train, lambda row: row.label), corpus.labels)


def training_predictor(predictor: Predictor, corpus: Corpus, args: TrainingArguments) -> Predictor:
    """Returns a predictor whose logits include the shares that batches are drawn at.

    This is logit adjustment. The model keeps its prior, and the loss is that of a balanced model
    whatever the prior is.
    """
    if not _has_prior(predictor, args):
        return predictor
    if not args.balanced:
        return predictor.at_shares(source_shares(corpus))
    if not draws_evenly(predictor, args):
        draws: Counter[str | None] = Counter()
        for (_, label), count in independent_draws(corpus.train).items():
            draws[label] += count
        return predictor.at_shares(_normalised(draws, corpus.labels))
    groups = {(row.domain, row.label) for row in corpus.train}
    return predictor.at_shares(_normalised(Counter(label for _, label in groups), corpus.labels))


def draws_evenly(predictor: Predictor, args: TrainingArguments) -> bool:
    """Whether balanced batches have as many rows of each label."""
    if args.even_labels is not None:
        return args.even_labels
    # Without a prior, nothing would take the drawn shares out of the logits again.
    return predictor.model.readout(predictor.head) is None or not _has_prior(predictor, args)


def validation_predictor(
    predictor: Predictor, corpus: Corpus, args: TrainingArguments
) -> Predictor:
    """Returns a predictor at the source's shares, which are those of the validation rows."""
    if not _has_prior(predictor, args):
        return predictor
    return predictor.at_shares(source_shares(corpus))


def store_fact(model: PromptedModel, task: str, name: str, value: list[float] | None) -> None:
    """Sets an attribute of a task, so that a saved run and its exports have it too."""
    setattr(model.tasks[task], name, value)
    facts = model.specs[task].facts
    if value is None:
        facts.pop(name, None)
    else:
        facts[name] = value


def _has_prior(predictor: Predictor, args: TrainingArguments) -> bool:
    return args.wants_prior and getattr(predictor.task, "shares", None) is not None


def _normalised(counts: Mapping[str | None, float], labels: Sequence[str]) -> list[float]:
    """A label that only a held-out domain has gets half a row, as a share of 0 has no logarithm."""
    sizes = [counts.get(label, 0.5) for label in labels]
    return [size / sum(sizes) for size in sizes]
