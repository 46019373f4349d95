"""What the suites' attacks share. The training operators share none of it."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from torch import Tensor

from arpo.types import Example, occurrences

T = TypeVar("T")
Margins = Callable[[Sequence[Example]], Tensor]
Attack = Callable[[Sequence[Example], Margins], list[Example]]
Place = tuple[int, int, int]  # which text of the row, and the word's start and end

_WORD = re.compile(r"(?<![\w\[<])[^\W\d_]{3,}(?![\w\]>])")


# Python promises the same stream across its versions for `random()` alone.
def choose(options: Sequence[T], rng: random.Random) -> T:
    return options[int(rng.random() * len(options))]


def shuffled_places(example: Example, rng: random.Random) -> list[Place]:
    texts = (example.text, example.pair or "")
    places = [
        (part, *match.span()) for part, text in enumerate(texts) for match in _WORD.finditer(text)
    ]
    kept = [
        (part, at, at + len(span))
        for part, text in enumerate(texts)
        for span in filter(None, example.protected)
        for at in occurrences(span, text)
    ]
    free = [
        p for p in places if not any(p[0] == k[0] and p[1] < k[2] and k[1] < p[2] for k in kept)
    ]
    return sorted(free, key=lambda _: rng.random())


def row_rng(name: str, example: Example) -> random.Random:
    """Seeded by the row itself, so its edits do not depend on its neighbours."""
    return random.Random(f"{name} {example.text} {example.pair}")


def applied(example: Example, edits: dict[Place, str]) -> Example:
    texts = [example.text, example.pair or ""]
    for (part, start, end), word in sorted(edits.items(), reverse=True):
        texts[part] = texts[part][:start] + word + texts[part][end:]
    return replace(example, text=texts[0], pair=example.pair and texts[1])


def word_at(example: Example, place: Place) -> str:
    part, start, end = place
    return (example.text, example.pair or "")[part][start:end]


def tried(versions: Sequence[Sequence[Example]], margins: Margins) -> Sequence[Tensor]:
    """The margin of each version of each row."""
    return margins([own for row in versions for own in row]).split(list(map(len, versions)))
