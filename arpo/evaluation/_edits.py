"""What the attacks of the text suites share. The training operators use none of it."""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from torch import Tensor

from arpo.types import Example, occurrences

T = TypeVar("T")
# Returns the model's margin on each row. A row is answered wrongly where that is 0 or less.
Margins = Callable[[Sequence[Example]], Tensor]
# Returns an attacked version of each row.
Attack = Callable[[Sequence[Example], Margins], list[Example]]

_WORD = re.compile(r"(?<![\w\[<])[^\W\d_]{3,}(?![\w\]>])")


class Place(NamedTuple):
    """Where a word is in a row."""

    part: int  # 0 for `text`, and 1 for `pair`
    start: int
    end: int

    def overlaps(self, other: "Place") -> bool:
        return self.part == other.part and self.start < other.end and other.start < self.end


Edits = dict[Place, str]  # the new word for each place


# Python promises the same stream across its versions for `random()` alone, so `rng.choice` and
# `rng.shuffle` will not do.
def choose(options: Sequence[T], rng: random.Random) -> T:
    return options[int(rng.random() * len(options))]


def shuffled(items: Iterable[T], rng: random.Random) -> list[T]:
    return sorted(items, key=lambda _: rng.random())


def row_rng(name: str, example: Example) -> random.Random:
    """Returns a generator seeded by the row, so that its edits do not depend on its neighbours."""
    return random.Random(f"{name} {example.text} {example.pair}")


def shuffled_places(example: Example, rng: random.Random) -> list[Place]:
    """Returns the places of the unprotected words of three letters or more, in a random order."""
    words = []
    protected = []
    for part, text in enumerate(_texts(example)):
        words += [Place(part, match.start(), match.end()) for match in _WORD.finditer(text)]
        for span in filter(None, example.protected):
            protected += [Place(part, at, at + len(span)) for at in occurrences(span, text)]
    editable = [word for word in words if not any(map(word.overlaps, protected))]
    return shuffled(editable, rng)


def word_at(example: Example, place: Place) -> str:
    return _texts(example)[place.part][place.start : place.end]


def apply_edits(example: Example, edits: Edits) -> Example:
    texts = _texts(example)
    # From the right, so that no edit moves the place of one that is still to come.
    for (part, start, end), word in sorted(edits.items(), reverse=True):
        texts[part] = texts[part][:start] + word + texts[part][end:]
    return replace(example, text=texts[0], pair=texts[1] if example.pair else example.pair)


def margins_by_row(
    versions_by_row: Sequence[Sequence[Example]], margins: Margins
) -> Sequence[Tensor]:
    """Returns, for each row, the margins of its versions. The model is called once."""
    flat = [version for versions in versions_by_row for version in versions]
    return margins(flat).split([len(versions) for versions in versions_by_row])


def _texts(example: Example) -> list[str]:
    return [example.text, example.pair or ""]
