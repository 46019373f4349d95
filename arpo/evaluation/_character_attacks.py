"""Attacks on the spelling of words."""

import random
from collections.abc import Callable, Sequence

import torch

from arpo.evaluation._edits import (
    Attack,
    Edits,
    Margins,
    Place,
    apply_edits,
    choose,
    margins_by_row,
    row_rng,
    shuffled_places,
    word_at,
)
from arpo.types import Example

Respell = Callable[[str, random.Random], str]

_SHARE_OF_WORDS = 0.15
_AIMED_TRIES = 8
_DIGITS = dict(zip("aeiostlg", "43105719", strict=True))
_SOUNDS = (
    ("ph", "f"), ("ck", "k"), ("qu", "kw"), ("ght", "te"), ("tion", "shun"), ("ou", "u"),
    ("ee", "ea"), ("ea", "ee"), ("ie", "ee"), ("oo", "u"), ("ll", "l"), ("ss", "s"), ("tt", "t"),
    ("rr", "r"), ("ce", "se"), ("co", "ko"), ("ca", "ka"), ("er", "ur"), ("ble", "bel"),
    ("th", "f"), ("y", "ie"), ("x", "ks"), ("s", "z"),
)  # fmt: skip


def _by_ear(word: str, rng: random.Random) -> str:
    rules = [(letters, sound) for letters, sound in _SOUNDS if letters in word]
    if not rules:
        return word + word[-1]
    letters, sound = choose(rules, rng)
    return word.replace(letters, sound, 1)


def _with_digits(word: str, rng: random.Random) -> str:
    positions = [i for i, letter in enumerate(word) if letter.lower() in _DIGITS]
    if not positions:
        return word
    at = choose(positions, rng)
    return word[:at] + _DIGITS[word[at].lower()] + word[at + 1 :]


def _broken(word: str, rng: random.Random) -> str:
    at = choose(range(1, len(word)), rng)
    return word[:at] + choose(" -.", rng) + word[at:]


def _stretched(word: str, rng: random.Random) -> str:
    vowels = [i for i, letter in enumerate(word) if letter.lower() in "aeiou"]
    at = choose(vowels if vowels else range(len(word)), rng)
    return word[:at] + word[at] * 3 + word[at:]


def _budget(places: Sequence[Place]) -> int:
    """Returns how many of a row's words an attack may edit."""
    return max(2, round(_SHARE_OF_WORDS * len(places)))


def _respellings(
    example: Example, places: Sequence[Place], respell: Respell, rng: random.Random
) -> Edits:
    return {place: respell(word_at(example, place), rng) for place in places}


def at_random(name: str, respell: Respell) -> Attack:
    """Returns an attack that respells random words, and never queries the model."""

    def edit(example: Example) -> Example:
        rng = row_rng(f"text-v1 {name}", example)
        places = shuffled_places(example, rng)
        return apply_edits(example, _respellings(example, places[: _budget(places)], respell, rng))

    def attack(examples: Sequence[Example], margins: Margins) -> list[Example]:
        return [edit(example) for example in examples]

    return attack


def _aimed(examples: Sequence[Example], margins: Margins) -> list[Example]:
    """Tries up to eight disjoint edits of half the budget, then the two worst of them together."""
    tries_by_row = [_disjoint_edits(example) for example in examples]
    versions_by_row = [
        [apply_edits(example, edits) for edits in tries]
        for example, tries in zip(examples, tries_by_row, strict=True)
    ]
    results = margins_by_row(versions_by_row, margins)
    attacked = []
    for example, tries, try_margins in zip(examples, tries_by_row, results, strict=True):
        count = 1 if try_margins.min() <= 0 else 2  # one is enough if it flips the row
        combined: Edits = {}
        for index in torch.argsort(try_margins, stable=True)[:count].tolist():
            combined |= tries[index]
        attacked.append(apply_edits(example, combined))
    return attacked


def _disjoint_edits(example: Example) -> list[Edits]:
    rng = row_rng("text-v1 aimed", example)
    places = shuffled_places(example, rng)
    if not places:
        return [{}]
    size = _budget(places) // 2
    # In a short text there are more words than tries, and long words carry more of the meaning.
    places.sort(key=lambda place: place.end - place.start < 4)
    groups = [places[start : start + size] for start in range(0, len(places), size)]
    respell = choose((_with_digits, _broken, _stretched), rng)
    return [_respellings(example, group, respell, rng) for group in groups[:_AIMED_TRIES]]


ATTACKS: dict[str, Attack] = {
    "by_ear": at_random("by_ear", _by_ear),
    "digits": at_random("digits", _with_digits),
    "broken_words": at_random("broken_words", _broken),
    "aimed": _aimed,
}
