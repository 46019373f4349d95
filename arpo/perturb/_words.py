"""Finds the words of a text that an edit may touch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from arpo.types import WORD

# Every repeat is bounded or cannot backtrack, so a scan is linear in the text.
_FIXED = re.compile(
    r"""
      ```.*?(?:```|\Z)                # fenced code
    | `[^`\n]{1,200}`                 # inline code
    | \[[A-Z_]{2,20}\]                # [MASK]
    | <[^<>\s]{1,40}>                 # </s>, <|endoftext|>, <SPLIT>
    | \{\w{0,40}\}                    # a placeholder
    | (?<!\S)(?=[^\s\d_]*+[\d_])\S++  # anything with a digit or an underscore
    """,
    re.VERBOSE | re.DOTALL,
)


class Word(NamedTuple):
    start: int
    end: int
    run: int  # words of one run have nothing protected between them


def editable_words(text: str, protected: Sequence[str] = ()) -> list[Word]:
    fixed = [match.span() for match in _FIXED.finditer(text)]
    fixed += [m.span() for part in protected if part for m in re.finditer(re.escape(part), text)]
    fixed.sort()
    words, passed, fixed_until = [], 0, 0
    for match in WORD.finditer(text):
        while passed < len(fixed) and fixed[passed][0] < match.end():
            fixed_until, passed = max(fixed_until, fixed[passed][1]), passed + 1
        if match.start() >= fixed_until:
            words.append(Word(*match.span(), run=passed))
    return words


def stretches(words: Sequence[Word], longest: int) -> Iterator[range]:
    """Cuts the indices of `words` into stretches that each lie within a run."""
    first = 0
    for index in range(1, len(words) + 1):
        if index == len(words) or index - first == longest or words[index].run != words[first].run:
            yield range(first, index)
            first = index


def splice(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Replaces each (start, end) by its string. The spans must not overlap."""
    pieces, position = [], 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])
