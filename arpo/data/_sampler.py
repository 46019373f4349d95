import random
from collections import defaultdict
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


def _reshuffled(items: Sequence[T], rng: random.Random) -> Iterator[T]:
    while True:
        yield from rng.sample(items, len(items))
