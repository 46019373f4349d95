"""Draws the rows of each step."""

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from arpo.data import Corpus, batches, independent_batches
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.optim import ProcessGroup
from arpo.training._arguments import TrainingArguments
from arpo.training._prior import draws_evenly
from arpo.types import Example


class BatchRows(NamedTuple):
    """This process's share of one batch."""

    labelled: list[Example]
    unlabelled: list[Example]


def step_batches(
    model: PromptedModel, corpora: Mapping[str, Corpus], args: TrainingArguments
) -> Iterator[tuple[str, list[BatchRows]]]:
    """Yields each step's task and its batches, without end. The tasks take turns."""
    streams = {}
    for task, corpus in corpora.items():
        labelled = _labelled_batches(Predictor.of(model, task), corpus, args)
        streams[task] = map(BatchRows, labelled, _unlabelled_batches(corpus, args))
    for task in itertools.cycle(streams):
        yield task, list(itertools.islice(streams[task], args.accumulate))


def _labelled_batches(
    predictor: Predictor, corpus: Corpus, args: TrainingArguments
) -> Iterator[list[Example]]:
    if args.balanced and corpus.has_classes and not draws_evenly(predictor, args):
        stream = independent_batches(corpus.train, args.batch_size, seed=args.seed)
    else:
        stream = batches(
            corpus.train,
            args.batch_size,
            balanced=args.balanced,
            by_label=corpus.has_classes,
            seed=args.seed,
        )
    return map(ProcessGroup().share, stream)


def _unlabelled_batches(corpus: Corpus, args: TrainingArguments) -> Iterator[list[Example]]:
    if not corpus.unlabelled:
        return itertools.repeat([])
    processes = ProcessGroup()
    size = max(processes.size, args.batch_size // 2)
    stream = batches(
        corpus.unlabelled, size, balanced=args.balanced, by_label=False, seed=args.seed
    )
    return map(processes.share, stream)
