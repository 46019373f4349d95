"""The attacks behind `robust_accuracy`.

Scores are comparable only within a version, so any change to what an attack does, or to how it
draws random numbers, needs a new VERSION. For the same reason nothing here is shared with the
training operators, not even the splitting into words.
"""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from arpo.types import Example, occurrences

VERSION = "text-v1"
T = TypeVar("T")
Margins = Callable[[Sequence[Example]], Tensor]
Attack = Callable[[Sequence[Example], Margins], list[Example]]
Respell = Callable[[str, random.Random], str]
Place = tuple[int, int, int]  # which text of the row, and the word's start and end

_WORD = re.compile(r"(?<![\w\[<])[^\W\d_]{3,}(?![\w\]>])")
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
    return word.replace(*_choose(rules, rng), 1) if rules else word + word[-1]


def _with_digits(word: str, rng: random.Random) -> str:
    places = [i for i, letter in enumerate(word) if letter.lower() in _DIGITS]
    if not places:
        return word
    at = _choose(places, rng)
    return word[:at] + _DIGITS[word[at].lower()] + word[at + 1 :]


def _broken(word: str, rng: random.Random) -> str:
    at = _choose(range(1, len(word)), rng)
    return word[:at] + _choose(" -.", rng) + word[at:]


def _stretched(word: str, rng: random.Random) -> str:
    at = _choose(
        [i for i, letter in enumerate(word) if letter.lower() in "aeiou"] or range(len(word)), rng
    )
    return word[:at] + word[at] * 3 + word[at:]


# Python promises the same stream across its versions for `random()` alone.
def _choose(options: Sequence[T], rng: random.Random) -> T:
    return options[int(rng.random() * len(options))]


def _shuffled_places(example: Example, rng: random.Random) -> list[Place]:
    texts = (example.text, example.pair or "")
    places = [
        (part, *match.span()) for part, text in enumerate(texts) for match in _WORD.finditer(text)
    ]
    kept = [
        (part, at, at + len(span))
        for part, text in enumerate(texts)
        for span in filter(None, example.protected)
        for at in occurrences(span, text)
    ]
    free = [
        p for p in places if not any(p[0] == k[0] and p[1] < k[2] and k[1] < p[2] for k in kept)
    ]
    return sorted(free, key=lambda _: rng.random())


def _budget(places: Sequence[Place]) -> int:
    return max(2, round(_SHARE_OF_WORDS * len(places)))


def _rng(name: str, example: Example) -> random.Random:
    """Seeded by the row itself, so its edits do not depend on its neighbours."""
    return random.Random(f"{VERSION} {name} {example.text} {example.pair}")


def _respellings(
    example: Example, places: Sequence[Place], respell: Respell, rng: random.Random
) -> dict[Place, str]:
    texts = (example.text, example.pair or "")
    return {(part, start, end): respell(texts[part][start:end], rng) for part, start, end in places}


def _applied(example: Example, edits: dict[Place, str]) -> Example:
    texts = [example.text, example.pair or ""]
    for (part, start, end), word in sorted(edits.items(), reverse=True):
        texts[part] = texts[part][:start] + word + texts[part][end:]
    return replace(example, text=texts[0], pair=example.pair and texts[1])


def at_random(name: str, respell: Respell) -> Attack:
    def edited(example: Example) -> Example:
        rng = _rng(name, example)
        places = _shuffled_places(example, rng)
        return _applied(example, _respellings(example, places[: _budget(places)], respell, rng))

    return lambda examples, margins: [edited(example) for example in examples]


def _aimed(examples: Sequence[Example], margins: Margins) -> list[Example]:
    """Tries up to eight disjoint edits of half the budget, then the two worst of them together."""
    plans = []
    for example in examples:
        rng = _rng("aimed", example)
        places = _shuffled_places(example, rng)
        size = _budget(places) // 2
        # In a short text there are more words than tries, and long words carry more of the meaning.
        places.sort(key=lambda place: place[2] - place[1] < 4)
        groups = [places[start : start + size] for start in range(0, len(places), size)][:_PROBES]
        respell = _choose((_with_digits, _broken, _stretched), rng)
        plans.append([_respellings(example, group, respell, rng) for group in groups] or [{}])
    tries = [
        _applied(example, edits)
        for example, plan in zip(examples, plans, strict=True)
        for edits in plan
    ]
    results = margins(tries).split([len(plan) for plan in plans])
    chosen = []
    for example, plan, scores in zip(examples, plans, results, strict=True):
        worst = torch.argsort(scores, stable=True)[: 1 if scores.min() <= 0 else 2].tolist()
        chosen.append(
            _applied(example, {place: word for i in worst for place, word in plan[i].items()})
        )
    return chosen


ATTACKS: dict[str, Attack] = {
    "by_ear": at_random("by_ear", _by_ear),
    "digits": at_random("digits", _with_digits),
    "broken_words": at_random("broken_words", _broken),
    "aimed": _aimed,
}
