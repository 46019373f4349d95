"""Attacks on the spelling of words."""

import random
from collections.abc import Callable, Sequence

import torch

from arpo.evaluation._edits import (
    Attack,
    Margins,
    Place,
    applied,
    choose,
    row_rng,
    shuffled_places,
    tried,
    word_at,
)
from arpo.types import Example

Respell = Callable[[str, random.Random], str]

_SHARE_OF_WORDS = 0.15
_PROBES = 8
_DIGITS = dict(zip("aeiostlg", "43105719", strict=True))
_SOUNDS = (
    ("ph", "f"), ("ck", "k"), ("qu", "kw"), ("ght", "te"), ("tion", "shun"), ("ou", "u"),
    ("ee", "ea"), ("ea", "ee"), ("ie", "ee"), ("oo", "u"), ("ll", "l"), ("ss", "s"), ("tt", "t"),
    ("rr", "r"), ("ce", "se"), ("co", "ko"), ("ca", "ka"), ("er", "ur"), ("ble", "bel"),
    ("th", "f"), ("y", "ie"), ("x", "ks"), ("s", "z"),
)  # fmt: skip


def _by_ear(word: str, rng: random.Random) -> str:
    rules = [rule for rule in _SOUNDS if rule[0] in word]
    return word.replace(*choose(rules, rng), 1) if rules else word + word[-1]


def _with_digits(word: str, rng: random.Random) -> str:
    places = [i for i, letter in enumerate(word) if letter.lower() in _DIGITS]
    if not places:
        return word
    at = choose(places, rng)
    return word[:at] + _DIGITS[word[at].lower()] + word[at + 1 :]


def _broken(word: str, rng: random.Random) -> str:
    at = choose(range(1, len(word)), rng)
    return word[:at] + choose(" -.", rng) + word[at:]


def _stretched(word: str, rng: random.Random) -> str:
    at = choose(
        [i for i, letter in enumerate(word) if letter.lower() in "aeiou"] or range(len(word)), rng
    )
    return word[:at] + word[at] * 3 + word[at:]


def _budget(places: Sequence[Place]) -> int:
    return max(2, round(_SHARE_OF_WORDS * len(places)))


def _respellings(
    example: Example, places: Sequence[Place], respell: Respell, rng: random.Random
) -> dict[Place, str]:
    return {place: respell(word_at(example, place), rng) for place in places}


def at_random(name: str, respell: Respell) -> Attack:
    def edited(example: Example) -> Example:
        rng = row_rng(f"text-v1 {name}", example)
        places = shuffled_places(example, rng)
        return applied(example, _respellings(example, places[: _budget(places)], respell, rng))

    return lambda examples, margins: [edited(example) for example in examples]


def _aimed(examples: Sequence[Example], margins: Margins) -> list[Example]:
    """Tries up to eight disjoint edits of half the budget, then the two worst of them together."""
    plans = []
    for example in examples:
        rng = row_rng("text-v1 aimed", example)
        places = shuffled_places(example, rng)
        size = _budget(places) // 2
        # In a short text there are more words than tries, and long words carry more of the meaning.
        places.sort(key=lambda place: place[2] - place[1] < 4)
        groups = [places[start : start + size] for start in range(0, len(places), size)][:_PROBES]
        respell = choose((_with_digits, _broken, _stretched), rng)
        plans.append([_respellings(example, group, respell, rng) for group in groups] or [{}])
    tries = [[applied(row, own) for own in plan] for row, plan in zip(examples, plans, strict=True)]
    results, chosen = tried(tries, margins), []
    for example, plan, scores in zip(examples, plans, results, strict=True):
        worst = torch.argsort(scores, stable=True)[: 1 if scores.min() <= 0 else 2].tolist()
        chosen.append(
            applied(example, {place: word for i in worst for place, word in plan[i].items()})
        )
    return chosen


ATTACKS: dict[str, Attack] = {
    "by_ear": at_random("by_ear", _by_ear),
    "digits": at_random("digits", _with_digits),
    "broken_words": at_random("broken_words", _broken),
    "aimed": _aimed,
}
