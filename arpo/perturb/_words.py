"""Finds the words of a text that an edit may touch."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from arpo.types import WORD

# Every repeat is bounded or cannot backtrack, so a scan is linear in the text.
_ALWAYS_PROTECTED = re.compile(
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
    """The place of a word, or of a phrase, in a text."""

    start: int
    end: int
    run: int  # words of one run have nothing protected between them


class Edit(NamedTuple):
    """Puts `replacement` in the place of `text[start:end]`."""

    start: int
    end: int
    replacement: str


def editable_words(text: str, protected: Sequence[str] = ()) -> list[Word]:
    """Returns the words that overlap no code, special token, number or `protected` string."""
    spans = _protected_spans(text, protected)
    words = []
    spans_passed = 0
    protected_until = 0
    for match in WORD.finditer(text):
        while spans_passed < len(spans) and spans[spans_passed][0] < match.end():
            protected_until = max(protected_until, spans[spans_passed][1])
            spans_passed += 1
        if match.start() >= protected_until:
            words.append(Word(match.start(), match.end(), run=spans_passed))
    return words


def _protected_spans(text: str, protected: Sequence[str]) -> list[tuple[int, int]]:
    spans = [match.span() for match in _ALWAYS_PROTECTED.finditer(text)]
    for part in protected:
        if part:
            spans += [match.span() for match in re.finditer(re.escape(part), text)]
    return sorted(spans)


def stretches(words: Sequence[Word], longest: int) -> Iterator[range]:
    """Cuts the indices of `words` into ranges of at most `longest` that each lie within a run."""
    first = 0
    for index in range(1, len(words) + 1):
        if index == len(words) or index - first == longest or words[index].run != words[first].run:
            yield range(first, index)
            first = index


def splice(text: str, edits: Iterable[Edit]) -> str:
    """Returns the text with the edits made. They must not overlap."""
    pieces = []
    position = 0
    for start, end, replacement in sorted(edits):
        pieces += [text[position:start], replacement]
        position = end
    return "".join([*pieces, text[position:]])
