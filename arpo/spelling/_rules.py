"""How a text is respelt. An export carries a copy of this file, so it imports nothing of arpo."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rapidfuzz import process
from rapidfuzz.distance import OSA

PER = 10**9  # frequencies count a word's uses in so many words
# Every repeat is bounded or cannot backtrack, so a scan is linear in the text.
_LEFT_ALONE = re.compile(
    r"""
      ```.*?(?:```|\Z) | `[^`\n]{1,200}`           # code
    | \[[A-Z_]{2,20}\] | <[^<>\s]{1,40}> | \{\w{0,40}\}  # special tokens, tags and placeholders
    | [@\#$]\w++                                   # handles, hashtags and tickers
    | (?<!\S)(?=\S{0,200}?(?:://|www\.|\w@\w|\\|/\w++/|\.(?:com|org|net|io|edu|gov)\b))\S++
    """,
    re.VERBOSE | re.DOTALL,
)
# Latin letters and digits, with no other script, accent or apostrophe attached.
_TOKEN = re.compile(
    r"(?<![\w\u0300-\u036f])(?<!\w['\u2019])[A-Za-z0-9]{1,30}+(?![\w\u0300-\u036f]|['\u2019][tT]\b)"
)
_REPEAT = re.compile(r"(.)\1\1+")
_LOOKALIKES = {"0": "o", "1": "il", "3": "e", "4": "a", "5": "s", "7": "t", "9": "g"}
_BREAKS = (" ", "-", ".")
_CHANCE_OF_A_BREAK = 2e-4
# Uses in PER words. The less a word looks like a typo, the commoner its replacement must be.
_KNOWN, _COMMON, _VERY_COMMON = 500, 3_000, 40_000
_SHORTEST, _SHORT, _LONG = 3, 4, 8  # letters
_SUFFIXES = ("s", "es", "d", "ed", "er", "est", "ing", "ly")


class Rules:
    def __init__(self, frequencies: Mapping[str, int]) -> None:
        self.frequencies = dict(frequencies)
        self._corrections: dict[tuple[str, bool], str | None] = {}

    def respell(self, text: str, protected: Sequence[str] = ()) -> str:
        """One text. Each of `protected` stays as it is, wherever it occurs."""
        spans = [match.span() for match in _LEFT_ALONE.finditer(text)]
        for own in filter(None, protected):
            spans += [match.span(1) for match in re.finditer(f"(?=({re.escape(own)}))", text)]
        fixed = bytearray(len(text))
        for start, end in spans:
            fixed[start:end] = b"\1" * (end - start)
        tokens = [own for own in _TOKEN.finditer(text) if not any(fixed[own.start() : own.end()])]
        gains = [self._gain_from_joining(*pair) for pair in itertools.pairwise(tokens)] + [0.0] * 2
        pieces, done = [], 0
        for index, token in enumerate(tokens):
            if token.start() < done:
                continue
            pieces.append(text[done : token.start()])
            if gains[index] > max(1, gains[index + 1]):
                pieces.append(token[0] + tokens[index + 1][0])
                done = tokens[index + 1].end()
            else:
                pieces.append(self._word(token[0]))
                done = token.end()
        return "".join([*pieces, text[done:]])

    def _gain_from_joining(self, first: re.Match[str], second: re.Match[str]) -> float:
        """How many times likelier it is that these are one broken word than two words."""
        whole = (first[0] + second[0]).lower()
        if first.string[first.end() : second.start()] not in _BREAKS or not whole.isalpha():
            return 0.0
        a, b = (self.frequencies.get(part[0].lower(), 1) for part in (first, second))
        return self.frequencies.get(whole, 0) * _CHANCE_OF_A_BREAK * PER / (a * b)

    def _word(self, word: str) -> str:
        lower = word.lower()
        if len(word) < _SHORTEST or lower in self.frequencies:
            return word
        if word.isupper() and (len(word) <= _SHORT or not word.isalpha()):
            return word  # an acronym or a code
        key = lower, word[0].isupper()
        if key not in self._corrections:
            if len(self._corrections) > len(self.frequencies):
                self._corrections.clear()
            self._corrections[key] = self._nearest(*key) if lower.isalpha() else self._read(lower)
        if (new := self._corrections[key]) is None:
            return word
        keeps_capital = word[0].isupper() and new[0] == lower[0]
        return new.upper() if word.isupper() else new.capitalize() if keeps_capital else new

    def _read(self, word: str) -> str | None:
        """With its one digit as a letter. One beside a whole word, as in "iphone5", is meant."""
        digits = [character for character in word if character.isdigit()]
        beside = word.strip("".join(digits))
        if len(digits) != 1 or (beside != word and self._is_meant_beside_a_digit(beside)):
            return None
        readings = [word.replace(digits[0], letter) for letter in _LOOKALIKES.get(digits[0], "")]
        return self._likeliest(readings, _COMMON if len(word) <= _SHORT else 1)

    def _is_meant_beside_a_digit(self, letters: str) -> bool:
        return len(letters) < _SHORTEST or self.frequencies.get(letters, 0) >= _COMMON

    def _nearest(self, word: str, capitalised: bool) -> str | None:
        forms = [_REPEAT.sub(r"\1" * count, word) for count in (1, 2)]
        if forms[0] != word and (unstretched := self._likeliest(forms, 1)):
            return unstretched
        stems = (word.removesuffix(suffix) for suffix in _SUFFIXES if len(word) > len(suffix) + 3)
        if capitalised or self._likeliest(stems, _KNOWN):  # likely a name, or an inflection
            rarest = _VERY_COMMON
        else:
            rarest = _COMMON if len(word) <= _SHORT else _KNOWN
        if nearest := self._likeliest(self._within(word, 1, rarest), rarest):
            return nearest
        if rarest == _VERY_COMMON or len(word) < _LONG:
            return None
        return self._likeliest(self._within(word, 2, _COMMON), _COMMON)

    def _within(self, word: str, edits: int, rarest: int) -> list[str]:
        lengths = range(len(word) - edits, len(word) + edits + 1)
        lists = (self._by_length[length, rarest >= _COMMON] for length in lengths)
        options: dict[str, Any] = {"scorer": OSA.distance, "score_cutoff": edits, "limit": None}
        return [near for own in lists for near, *_ in process.extract(word, own, **options)]

    def _likeliest(self, words: Iterable[str], rarest: int) -> str | None:
        frequency, word = max(((self.frequencies.get(w, 0), w) for w in words), default=(0, ""))
        return word if frequency >= rarest else None

    @functools.cached_property
    def _by_length(self) -> dict[tuple[int, bool], list[str]]:
        """By length: the words that may replace another, and under True the common ones."""
        lists = defaultdict(list)
        for word, frequency in self.frequencies.items():
            for common in (
                {False, frequency >= _COMMON} if frequency >= _KNOWN and word.isalpha() else ()
            ):
                lists[len(word), common].append(word)
        return lists
