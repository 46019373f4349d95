"""Detects rewrites that would add a negation, or take one away."""

import functools
import re
from collections.abc import Callable, Mapping

from rapidfuzz.distance import OSA

# What stands before the "'t" of a contraction.
_CONTRACTED = (
    "ain", "amn", "aren", "can", "couldn", "daren", "didn", "doesn", "don", "hadn", "hasn",
    "haven", "isn", "mayn", "mightn", "mustn", "needn", "oughtn", "shan", "shouldn", "wasn",
    "weren", "won", "wouldn",
)  # fmt: skip
CONTRACTIONS = tuple(f"{stem}t" for stem in _CONTRACTED)
NEGATORS = frozenset(
    (
        *CONTRACTIONS,
        *(f"{contraction}ve" for contraction in CONTRACTIONS),
        *(set(_CONTRACTED) - {"can", "don", "haven", "won"}),  # as in "didn t"
        "no", "not", "non", "nor", "none", "never", "neither", "nothing", "nobody", "nowhere",
        "cannot", "without", "hardly", "barely", "scarcely", "nope", "nah", "noone", "dunno",
        "nt", "dnt", "cnt", "wnt", "nvr", "nuthin", "nothin",
    )
)  # fmt: skip
# Before a word these nearly always negate it. The others often do not, as in "inside".
_SURE_PREFIXES = ("un", "non", "dis", "mis", "anti", "dys")
NEGATING_PREFIXES = (*_SURE_PREFIXES, "in", "im", "il", "ir", "de", "a")
NEGATING_SUFFIXES = ("less", "free")
# A negator whose space was left out acts as an affix: "notworking" is not "networking".
_STARTS = (*NEGATING_PREFIXES, "no", "not", "never", "dont", "cant", "wont")
_ENDS = (*NEGATING_SUFFIXES, "not", "nt")
_END_OF_A_CONTRACTION = re.compile(r"[dsvz]e?nt$")

IsWord = Callable[[str], bool]


def is_negated(word: str, is_word: IsWord) -> bool:
    """Returns whether the word is a negator, or a word with an affix that surely negates it."""
    if word in NEGATORS:
        return True
    sure = (*_SURE_PREFIXES, "less")
    return any(affix in sure and is_word(stem) for affix, stem in _affixes(word).items())


def changes_negation(typed: str, reading: str, is_word: IsWord) -> bool:
    """Returns whether reading `typed` as `reading` removes, replaces or adds a negation."""
    if reading in NEGATORS:
        return False  # whether it was meant is for the odds to say
    if _looks_contracted(typed):
        return True
    distance = OSA.distance(typed, reading)
    affixes = _affixes(reading)
    for affix, stem in _affixes(typed).items():
        if OSA.distance(stem, reading) < distance:
            return True
        if affix not in affixes and is_word(stem):
            return True
    return any(OSA.distance(typed, stem) < distance for stem in affixes.values())


def may_add_negation(typed: str, reading: str, is_word: IsWord) -> bool:
    """Returns whether the reading is negated by something that was not typed in full."""
    return is_negated(reading, is_word) and _affixes(typed).keys().isdisjoint(_affixes(reading))


def are_opposed(word: str, other: str, is_word: IsWord) -> bool:
    """Returns whether one of two readings has a negation that the other lacks."""
    if is_negated(word, is_word) != is_negated(other, is_word):
        return True
    return word in _affixes(other).values() or other in _affixes(word).values()


def joining_changes_negation(
    first: str, second: str, is_word: IsWord, can_be_negated: IsWord
) -> bool:
    """Returns whether joining two words changes a negation.

    Examples are "no table", "now here", "a typical" and "use less".
    """
    is_negator = first + second in NEGATORS
    if first in NEGATORS or second in NEGATORS:
        return not is_negator and can_be_negated(first) and can_be_negated(second)
    if is_negator or first in NEGATING_PREFIXES or second in NEGATING_SUFFIXES:
        return is_word(first) and is_word(second)
    return False


@functools.lru_cache(maxsize=10_000)
def _affixes(word: str) -> Mapping[str, str]:
    """Maps each negating affix that the word may have to the stem that remains without it."""
    stems = {start: word.removeprefix(start) for start in _STARTS if word.startswith(start)}
    stems |= {end: word.removesuffix(end) for end in _ENDS if word.endswith(end)}
    affixes = {}
    for affix, stem in stems.items():
        shortest_stem = 2 if affix == "not" else 3
        if len(stem) >= shortest_stem:
            affixes[affix] = stem
    return affixes


def _looks_contracted(typed: str) -> bool:
    """Returns whether the string is near a contraction such as "shouldnt".

    "shudnt" is two edits from that, and only one from "shunt".
    """
    if not _END_OF_A_CONTRACTION.search(typed):
        return False
    return any(word[0] == typed[0] and OSA.distance(word, typed) <= 2 for word in CONTRACTIONS)
