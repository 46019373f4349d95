"""What public word lists say of English, and of the languages that it may be mistaken for."""

import functools
import gzip
import json
from collections.abc import Mapping

PER = 10**9  # a frequency is a word's uses per billion words
_RAREST_PAIR = 500  # in PER pairs; the list of pairs stops there
_SHARE_OF_ABBREVIATIONS = {3: 0.03, 4: 0.06, 5: 0.02}  # among new words, by length
_LETTERS = 27  # with the end of a word


class Lexicon:
    """Reads gzipped JSON, which `public_lexicon` describes. Tables are built when first used."""

    def __init__(self, compressed: bytes) -> None:
        self.compressed = compressed
        packed = json.loads(gzip.decompress(compressed))
        self._english: dict[str, str] = packed["english"]
        self._languages: dict[str, dict[str, str]] = packed["languages"]
        self._pairs: dict[str, str] = packed["pairs"]
        self._letters: dict[str, int] = packed["letters"]
        self._followers: dict[str, dict[str, str]] = {}

    @functools.cached_property
    def english(self) -> dict[str, float]:
        """The frequency of every word in English text, with names, jargon and misspellings."""
        return _unpacked(self._english)

    @functools.cached_property
    def languages(self) -> dict[str, dict[str, float]]:
        """The frequencies of the commonest words of each other language."""
        return {name: _unpacked(words) for name, words in self._languages.items()}

    def lift(self, first: str, second: str) -> float:
        """Returns how many times likelier `second` is to follow `first` than by chance."""
        if first not in self.english or second not in self.english:
            return 1.0
        if first in self._pairs and first not in self._followers:
            fields = self._pairs[first].split()
            self._followers[first] = dict(zip(fields[::2], fields[1::2], strict=True))
        exponent = self._followers.get(first, {}).get(second)
        if exponent is not None:
            return 2.0 ** int(exponent)
        by_chance = self.english[first] * self.english[second] / PER
        return max(0.1, min(0.7, _RAREST_PAIR / by_chance))

    def chance_of_spelling(self, word: str) -> float:
        """Returns the chance that a new word is spelt so, by a model of letter trigrams.

        A short word may also be an abbreviation, whose letters are drawn at random.
        """
        padded = f"  {word} "
        chance = 1.0
        for end in range(3, len(padded) + 1):
            trigram_count = self._letters.get(padded[end - 3 : end], 0)
            context_count = self._letters.get(padded[end - 3 : end - 1], 0)
            chance *= (trigram_count + 1) / (context_count + _LETTERS)
        return chance + _SHARE_OF_ABBREVIATIONS.get(len(word), 0) / 26 ** len(word)


@functools.lru_cache(maxsize=2)
def read_lexicon(compressed: bytes) -> Lexicon:
    """Returns a cached `Lexicon`, so that models with the same one share its tables."""
    return Lexicon(compressed)


def _unpacked(words_by_frequency: Mapping[str, str]) -> dict[str, float]:
    frequencies: dict[str, float] = {}
    for frequency, words in words_by_frequency.items():
        frequencies.update(dict.fromkeys(words.split(), float(frequency)))
    return frequencies
