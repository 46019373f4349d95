"""Finds the words of a text, and those among them that must stay as they are."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# Every repeat is bounded or cannot backtrack, so a scan is linear in the text.
_LEFT_ALONE = re.compile(
    r"""
      ```.*?(?:```|\Z) | `[^`\n]{1,200}`           # code
    | \[[A-Z_]{2,20}\] | <[^<>\s]{1,40}> | \{\w{0,40}\}  # special tokens, tags and placeholders
    | [@\#$]\w++                                   # handles, hashtags and tickers
    | (?<!\w)\w++=\w++ | \[\w\]\w++                # settings, and a quotation's "[t]he"
    | &\w{2,8};                                    # HTML's entities
    | (?<!\S)(?=\S{0,200}?(?:://|www\.|\w@\w|\\|/\w++/|\.(?:com|org|net|io|edu|gov)\b))\S++
    """,
    re.VERBOSE | re.DOTALL,
)
# Latin letters and digits, with no other script, accent or apostrophe attached.
_TOKEN = re.compile(
    r"(?<![\w\u0300-\u036f])(?<!\w['\u2019])[A-Za-z0-9]{1,30}+(?![\w\u0300-\u036f]|['\u2019][tT]\b)"
)
_RUN_OF_LETTERS = re.compile(r"\w+")


class Token(NamedTuple):
    typed: str
    lower: str
    start: int
    end: int
    is_fixed: bool  # whether it must stay as it is


class Glossary:
    """Words and phrases, which are found in any case, and with any space between their words."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._by_first_word = defaultdict(list)
        for entry in entries:
            first = _RUN_OF_LETTERS.search(entry)
            if first:
                pattern = r"\s+".join(map(re.escape, entry[first.start() :].split()))
                self._by_first_word[first[0].lower()].append(re.compile(rf"(?i){pattern}(?!\w)"))

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the start and end of each entry that the text has."""
        if not self._by_first_word:
            return
        for word in _RUN_OF_LETTERS.finditer(text):
            for pattern in self._by_first_word.get(word[0].lower(), ()):
                match = pattern.match(text, word.start())
                if match:
                    yield match.span()


def tokens_of(text: str, protected: Sequence[str], glossary: Glossary) -> list[Token]:
    """Returns the text's words. Those in code, links, `protected` or the glossary are fixed."""
    spans = [match.span() for match in _LEFT_ALONE.finditer(text)]
    spans += glossary.spans(text)
    for phrase in filter(None, protected):
        spans += [match.span(1) for match in re.finditer(f"(?=({re.escape(phrase)}))", text)]
    fixed = bytearray(len(text))
    for start, end in spans:
        fixed[start:end] = b"\1" * (end - start)
    tokens = []
    for match in _TOKEN.finditer(text):
        start, end = match.span()
        is_fixed = 1 in fixed[start:end]
        tokens.append(Token(match[0], match[0].lower(), start, end, is_fixed))
    return tokens
