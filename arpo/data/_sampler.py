"""Endless streams of training batches.

A row is drawn in proportion to its weight, so every term of the loss is a weighted mean.
"""

import bisect
import itertools
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from arpo.data._weights import weighted_counts
from arpo.types import Example

T = TypeVar("T")


def batches(
    examples: Sequence[Example], size: int, *, balanced: bool, by_label: bool = True, seed: int
) -> Iterator[list[Example]]:
    """Yields batches without end, and reshuffles the rows after each pass.

    Balanced batches draw evenly from every domain, or with `by_label` from every pairing of a
    domain and a label. That keeps the domain from predicting the label, and gives each batch-level
    loss its groups.
    """
    rng = random.Random(seed)
    groups: dict[tuple[str | None, str | None], list[Example]] = defaultdict(list)
    for example in examples:
        domain = example.domain if balanced else None
        label = example.label if balanced and by_label else None
        groups[domain, label].append(example)
    streams = [_by_weight(rows, rng) for rows in groups.values()]
    stream_order = _reshuffled(streams, rng)
    while True:
        chosen_streams = itertools.islice(stream_order, size)
        yield [next(stream) for stream in chosen_streams]


def independent_batches(
    examples: Sequence[Example], size: int, *, seed: int
) -> Iterator[list[Example]]:
    """Yields batches without end, in which the domain is independent of the label.

    Each domain and each label keeps its share of the rows. So a rare label's rows are drawn no more
    often than the others, and are not learnt by heart.
    """
    rng = random.Random(seed)
    groups: dict[tuple[str, str | None], list[Example]] = defaultdict(list)
    for example in examples:
        groups[example.domain, example.label].append(example)
    streams = {group: _by_weight(rows, rng) for group, rows in groups.items()}
    draws = independent_draws(examples)
    order = _reshuffled([group for group, count in draws.items() for _ in range(count)], rng)
    while True:
        yield [next(streams[next(order)]) for _ in range(size)]


def independent_draws(examples: Sequence[Example]) -> dict[tuple[str, str | None], int]:
    """Returns how often `independent_batches` draws each (domain, label) in one pass."""
    domains = weighted_counts(examples, lambda row: row.domain)
    labels = weighted_counts(examples, lambda row: row.label)
    groups = dict.fromkeys((row.domain, row.label) for row in examples)
    return {
        (domain, label): max(1, round(domains[domain] * labels[label] / len(examples)))
        for domain, label in groups
    }


def _by_weight(rows: Sequence[Example], rng: random.Random) -> Iterator[Example]:
    """Systematic sampling: a pass holds each row as often as its weight says, to within one."""
    if len({row.weight for row in rows}) == 1:
        yield from _reshuffled(rows, rng)
        return
    *boundaries, total = itertools.accumulate(row.weight for row in rows)
    while True:
        start = rng.random()
        points = ((start + index) * total / len(rows) for index in range(len(rows)))
        drawn = [rows[bisect.bisect(boundaries, point)] for point in points]
        yield from rng.sample(drawn, len(drawn))


def _reshuffled(items: Sequence[T], rng: random.Random) -> Iterator[T]:
    while True:
        yield from rng.sample(items, len(items))
