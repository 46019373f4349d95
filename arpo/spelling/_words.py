"""Weighs what one string may have been meant as, apart from its row."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA

from arpo.spelling._lexicon import PER, Lexicon
from arpo.spelling._negation import (
    CONTRACTIONS,
    NEGATING_PREFIXES,
    NEGATING_SUFFIXES,
    NEGATORS,
    changes_negation,
)
from arpo.spelling._slips import (
    CHANCE_OF_A_DISGUISE,
    SHORTEST_WITH_TWO_EDITS,
    chance_of_edit,
    chance_of_two_edits,
    is_habitual,
    spellings_by_ear,
    undisguised,
)

# Uses in PER words.
_RAREST_READING = 300
_COMMON = 3_000  # no misspelling is this common
_ESTABLISHED = 100
_RAREST_TWO_LETTER_WORD = 300_000
_USES_OF_A_CODE = 100  # as "iphone5" or "4ft"
_IN_ITS_FIELD = 5  # how much commoner a rare word is in the texts that have it at all
SHARE_OF_NEW_WORDS = 0.005  # of the words of a text, those that no list has
_MOST_CACHED_READINGS = 50_000
_PREFIXES = (
    *NEGATING_PREFIXES, "re", "pre", "post", "co", "sub", "over", "under", "out", "up", "multi",
    "inter", "super", "semi", "micro", "mini", "auto", "bi", "e", "i",
)  # fmt: skip
_SUFFIXES = (
    *NEGATING_SUFFIXES, "s", "es", "ed", "er", "ers", "est", "ing", "ly", "y", "ish", "ness",
    "able", "ful", "ize", "ise", "ify", "ism", "ist", "like",
)  # fmt: skip


class Readings(NamedTuple):
    """Each weight is how often, in `PER` words, the string is typed with that meaning."""

    as_typed: float
    mistyped: dict[str, float]  # by the word that was meant, were every word mistyped


class Words:
    """A vocabulary, which says how common a word is and what an unknown string may stand for."""

    def __init__(self, frequencies: Mapping[str, int], lexicon: Lexicon) -> None:
        self.frequencies = frequencies
        self.lexicon = lexicon
        self.is_english = frequencies.get("the", 0) >= PER / 100
        self._cached_readings: dict[str, Readings] = {}

    def frequency(self, word: str) -> float:
        if not self.is_english and word in self.frequencies:
            return self.frequencies[word]
        return max(self.frequencies.get(word, 0), self.lexicon.english.get(word, 0))

    def is_known(self, word: str) -> bool:
        return word in self.frequencies or word in NEGATORS or self.frequency(word) >= _COMMON

    def is_word(self, letters: str) -> bool:
        """Returns whether the string is known, and common enough for its length to be a word.

        This is stricter than `is_known`, since the lists have most strings of a few letters.
        """
        if len(letters) < 2:
            return letters in ("a", "i")
        if len(letters) == 2:
            return self.frequency(letters) >= _RAREST_TWO_LETTER_WORD
        rarest = _COMMON if len(letters) <= 4 else _ESTABLISHED
        return self.is_known(letters) and self.frequency(letters) >= rarest

    def as_new_word(self, word: str) -> float:
        """Returns how often, in `PER` words, this string would be a word that no list has."""
        weight = SHARE_OF_NEW_WORDS * PER * self.lexicon.chance_of_spelling(word)
        return weight if self.is_english else weight / 10  # that chance is for English words

    def readings(self, typed: str) -> Readings:
        """Returns the weighted readings of an unknown string in lower case."""
        readings = self._cached_readings.get(typed)
        if readings is None:
            if len(self._cached_readings) >= _MOST_CACHED_READINGS:
                self._cached_readings.clear()
            readings = self._weighed(typed)
            self._cached_readings[typed] = readings
        return readings

    def _weighed(self, typed: str) -> Readings:
        disguised = [word for word in undisguised(typed) if self._can_be_disguised(word)]
        if disguised or not typed.isalpha():
            slips = dict.fromkeys(disguised, CHANCE_OF_A_DISGUISE)
        else:
            slips = self._slips(typed)
        mistyped = {word: self.frequency(word) * chance for word, chance in slips.items()}
        written = self.lexicon.english.get(typed, 0)
        uses = {word: self._uses_as_a_slip(typed, word) for word in slips}
        if any(written < uses[word] and is_habitual(word, typed, slips[word]) for word in slips):
            written = 0  # a common misspelling, as "recieve" is
        elif written >= max([_ESTABLISHED, *uses.values()]) and not disguised:
            return Readings(written, {})
        else:
            written *= _IN_ITS_FIELD
        if not typed.isalpha():
            return Readings(written + self._as_code(typed), mistyped)
        return Readings(written + self.as_new_word(typed) + self._as_derived(typed), mistyped)

    def _can_be_disguised(self, word: str) -> bool:
        return word in self.frequencies or self.frequency(word) >= _ESTABLISHED

    def _slips(self, typed: str) -> dict[str, float]:
        """Returns the words that a slip turns into this string, each with its chance."""
        slips = {word: chance_of_edit(word, typed) for word in self._words_within(typed, edits=1)}
        for word, chance in spellings_by_ear(typed):
            if word in self._replacements:
                slips[word] = max(chance, slips.get(word, 0))
        if not slips and len(typed) >= SHORTEST_WITH_TWO_EDITS:
            for word in self._words_within(typed, edits=2, initial=typed[0]):
                chance = chance_of_two_edits(word, typed)
                if chance > 0:
                    slips[word] = chance
        return {
            word: chance
            for word, chance in slips.items()
            if not changes_negation(typed, word, self.is_word)
        }

    def _uses_as_a_slip(self, typed: str, meant: str) -> float:
        """Returns the most often that people write `typed` in error for `meant`.

        A string that is commoner than this is a word itself. Short words lie an edit apart by
        accident, but a long string that does is seldom another word.
        """
        share = min(0.05, 1e-4 * 5.0 ** (len(typed) - 3))
        return share * self.lexicon.english.get(meant, 0)

    def _as_code(self, typed: str) -> float:
        """Returns the weight of a string with digits as a code, such as "iphone5".

        A digit beside a word or a unit is usually meant. One inside a long word is not.
        """
        letters = typed.strip("0123456789")
        if letters != typed and (len(letters) <= 2 or self.is_word(letters)):
            return _USES_OF_A_CODE
        return 1.0 if len(typed) <= 4 else 1e-3

    def _as_derived(self, typed: str) -> float:
        """Returns the weight of the string as a known word with an affix, or as two words."""
        weights = [0.0]
        for prefix in _PREFIXES:
            stem = typed.removeprefix(prefix)
            if stem != typed and len(stem) >= 3 and self.is_word(stem):
                weights.append(self._coined_from(stem, prefix))
        for suffix in _SUFFIXES:
            stem = typed.removesuffix(suffix)
            if stem != typed and len(stem) >= 4:
                stems = (stem, f"{stem}e") if suffix[0] in "aeiy" else (stem,)
                weights += [self._coined_from(word, suffix) for word in stems if self.is_word(word)]
        for at in range(3, len(typed) - 2):
            if self.is_word(typed[:at]) and self.is_word(typed[at:]):
                together = self.frequency(typed[:at]) * self.frequency(typed[at:]) / PER
                weights.append(min(1.0, together))
        return max(weights)

    def _coined_from(self, stem: str, affix: str) -> float:
        """Returns the weight of a word that is newly made of this stem and affix.

        It is capped: had a common word taken the affix often, the lists would have the result.
        """
        weight = min(10.0, self.frequency(stem) * 1e-3)
        if affix in NEGATING_PREFIXES or affix in NEGATING_SUFFIXES:
            weight *= 5  # these attach most freely, and cost most to misread
        return weight / 10 if len(affix) == 1 else weight

    def _words_within(self, typed: str, *, edits: int, initial: str = "") -> list[str]:
        """Returns the replacements that are at most `edits` away, and start with `initial`."""
        near = []
        for length in range(len(typed) - edits, len(typed) + edits + 1):
            words = self._replacements_by_length.get((length, initial), [])
            matches = process.extract(
                typed, words, scorer=OSA.distance, score_cutoff=edits, limit=None
            )
            near += [word for word, _, _ in matches]
        return near

    @functools.cached_property
    def _replacements(self) -> set[str]:
        """The words that may replace another."""
        words = (word for word in (*self.frequencies, *CONTRACTIONS) if word.isalpha())
        return {word for word in words if self.frequency(word) >= _RAREST_READING}

    @functools.cached_property
    def _replacements_by_length(self) -> dict[tuple[int, str], list[str]]:
        """The replacements by their length and first letter, which is "" for any.

        Each list is sorted, so that sums over it are the same in every process.
        """
        lists = defaultdict(list)
        for word in sorted(self._replacements):
            lists[len(word), ""].append(word)
            lists[len(word), word[0]].append(word)
        return lists
