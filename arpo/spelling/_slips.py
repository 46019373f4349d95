"""The chance that a word which is mistyped comes out as a given string."""

import itertools
import re
from collections.abc import Iterator

from rapidfuzz.distance import OSA

_STRETCH = re.compile(r"([a-z])\1\1+")
_MOST_STRETCHES = 3
_LONG = 8  # letters
_LOOKALIKES = {"0": "o", "1": "il", "3": "e", "4": "a", "5": "s", "7": "t", "9": "g"}
_VOWEL_SPELLINGS = (
    "a", "e", "i", "o", "u", "y", "ai", "ay", "au", "ea", "ee", "ei", "ey", "ia", "ie", "io", "oa",
    "oo", "ou",
)  # fmt: skip
# The spellings in each group can stand for one sound.
_SOUNDS = (
    ("f", "ph", "gh"), ("c", "k", "ck"), ("s", "c", "z", "sc"), ("x", "ks", "cks"), ("qu", "kw"),
    ("g", "j", "dg"), ("w", "wh"), ("ite", "ight"), ("le", "el", "al"),
    ("tion", "sion", "shun", "shon"),
)  # fmt: skip
_KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_KEYS = {
    key: (row, column) for row, keys in enumerate(_KEYBOARD) for column, key in enumerate(keys)
}
CHANCE_OF_A_DISGUISE = 0.05  # a digit for a letter, a stretched letter, or a break
_CHANCES_OF_TWO_EDITS = (3e-4, 2e-5, 2e-6)  # by how many consonants they change
SHORTEST_WITH_TWO_EDITS = 7  # letters, and one more for each such consonant
_CHANCE_OF_A_DOUBLING = 0.05
_CHANCE_OF_A_SOUND = 0.04
_CHANCE_OF_A_VOWEL = 0.01
_CHANCE_OF_AN_EDIT = 0.15  # of each of the four kinds, anywhere in the word
_AT_THE_START = 0.3  # the first letter is seldom the wrong one


def undisguised(typed: str) -> list[str]:
    """Returns the string with its one digit as a letter, or stretched letters once or twice."""
    digits = [character for character in typed if character.isdigit()]
    if len(digits) == 1:
        return [typed.replace(digits[0], letter) for letter in _LOOKALIKES.get(digits[0], "")]
    pieces = _STRETCH.split(typed)  # every second piece is a stretched letter
    if digits or len(set(typed)) == 1 or not 1 <= len(pieces) // 2 <= _MOST_STRETCHES:
        return []
    choices = [(piece, piece * 2) if at % 2 else (piece,) for at, piece in enumerate(pieces)]
    return ["".join(choice) for choice in itertools.product(*choices)]


def spellings_by_ear(typed: str) -> Iterator[tuple[str, float]]:
    """Yields strings that sound like this one, each with the chance of the slip."""
    groups = [(group, _CHANCE_OF_A_SOUND) for group in _SOUNDS]
    for group, chance in [*groups, (_VOWEL_SPELLINGS, _CHANCE_OF_A_VOWEL)]:
        for spelling in group:
            start = typed.find(spelling)
            while start >= 0:
                before = typed[:start]
                after = typed[start + len(spelling) :]
                for other in group:
                    if other == "e" and not after:
                        continue  # it is silent there: "pricy" is not "price"
                    yield before + other + after, chance if before else chance * _AT_THE_START
                start = typed.find(spelling, start + 1)


def chance_of_edit(meant: str, typed: str) -> float:
    """Returns the chance that `meant` is mistyped as `typed`, which is one edit away."""
    at = 0  # the first place where they differ
    while meant[at : at + 1] == typed[at : at + 1]:
        at += 1
    chance = _CHANCE_OF_AN_EDIT / len(meant)
    if at == 0:
        chance *= _AT_THE_START
    if len(meant) != len(typed):
        longer = max(meant, typed, key=len)
        if at > 0 and longer[at] == longer[at - 1]:
            return _CHANCE_OF_A_DOUBLING
        return chance if longer == meant else chance / 26  # an added letter is one of 26
    if meant[at + 1 :] != typed[at + 1 :]:  # two letters changed places
        return chance
    return chance / 10 if _are_neighbours(meant[at], typed[at]) else chance / 40


def is_habitual(meant: str, typed: str, chance: float) -> bool:
    """Returns whether people make this kind of slip so often that word lists have it.

    A short word with another vowel is more often a name: "cleese" is not "close".
    """
    if sorted(meant) == sorted(typed) or chance >= _CHANCE_OF_A_SOUND:
        return True
    return len(typed) >= _LONG and meant[0] == typed[0] and chance >= _CHANCE_OF_A_VOWEL


def chance_of_two_edits(meant: str, typed: str) -> float:
    """Returns the chance of two slips, or 0 where `typed` is likelier to be a name."""
    changed = min(2, OSA.distance(_consonants(meant), _consonants(typed)))
    if len(typed) < SHORTEST_WITH_TWO_EDITS + changed or typed.startswith(meant):
        return 0.0
    return _CHANCES_OF_TWO_EDITS[changed]


def _consonants(word: str) -> str:
    return "".join(letter for letter, _ in itertools.groupby(word) if letter not in "aeiouy")


def _are_neighbours(key: str, other: str) -> bool:
    """Returns whether two letters are next to each other on a QWERTY keyboard."""
    if key not in _KEYS or other not in _KEYS:
        return False
    return all(abs(a - b) <= 1 for a, b in zip(_KEYS[key], _KEYS[other], strict=True))
