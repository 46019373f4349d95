import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeVar

from arpo.types import Example

T = TypeVar("T")


def batches(
    examples: Sequence[Example], size: int, *, balanced: bool, by_label: bool = True, seed: int
) -> Iterator[list[Example]]:
    """Endless batches. Balanced ones draw evenly from every pairing of a domain and a label.

    That keeps the domain from predicting the label, and gives each batch-level loss its groups.
    """
    rng = random.Random(seed)
    cells: dict[object, list[Example]] = defaultdict(list)
    for example in examples:
        cells[(example.domain, by_label and example.label) if balanced else None].append(example)
    streams = _reshuffled([_reshuffled(rows, rng) for rows in cells.values()], rng)
    while True:
        yield [next(next(streams)) for _ in range(size)]


def independent_batches(
    examples: Sequence[Example], size: int, *, seed: int
) -> Iterator[list[Example]]:
    """Endless batches in which the domain says nothing of the label, and each keeps its share.

    A rare label's rows are drawn no more often than the others, so they are not learnt by heart.
    """
    rng = random.Random(seed)
    cells: dict[tuple[str, str | None], list[Example]] = defaultdict(list)
    for example in examples:
        cells[example.domain, example.label].append(example)
    streams = {cell: _reshuffled(rows, rng) for cell, rows in cells.items()}
    draws = independent_draws(examples)
    order = _reshuffled([cell for cell, count in draws.items() for _ in range(count)], rng)
    while True:
        yield [next(streams[next(order)]) for _ in range(size)]


def independent_draws(examples: Sequence[Example]) -> dict[tuple[str, str | None], int]:
    """How often `independent_batches` draws each pairing of a domain and a label in one pass."""
    domains = Counter(row.domain for row in examples)
    labels = Counter(row.label for row in examples)
    cells = dict.fromkeys((row.domain, row.label) for row in examples)
    return {
        (domain, label): max(1, round(domains[domain] * labels[label] / len(examples)))
        for domain, label in cells
    }


def _reshuffled(items: Sequence[T], rng: random.Random) -> Iterator[T]:
    while True:
        yield from rng.sample(items, len(items))
