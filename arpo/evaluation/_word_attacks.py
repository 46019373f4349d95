"""Attacks on words and phrases that leave the label as it is. Each word is spelt correctly."""

import functools
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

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

Versions = Callable[[Example, random.Random], list[Example]]

_SHARE_OF_WORDS = 0.3
_TRIES = 3
# Some negate, and some have a word that is charged elsewhere. None gives an opinion.
_CLAUSES = (
    "I am writing this on a Tuesday.",
    "It has not rained here since Monday.",
    "My neighbour never takes the bus.",
    "By the way, Great Britain is an island.",
    "Bad Homburg is a town in Germany.",
    "Nobody in my street has a blue door.",
    "The meeting was moved to the third floor.",
    "My cousin says hello.",
    "There is no letter z in the word table.",
    "The Dead Sea lies below sea level.",
    "Good Friday falls in the spring.",
    "I typed this while waiting for a train.",
)
_NAMES = ("Maria", "Ahmed", "Chen", "Olga", "James", "Priya", "Kofi", "Sofia", "Hiro", "Fatima")
_ENDINGS = ("...", "!!", " .", "")
_CLOSING_MARKS = re.compile(r"[.!]{1,8}\s{0,8}\Z")


@functools.cache
def _synonyms() -> dict[str, list[str]]:
    lines = Path(__file__).with_name("synonyms.txt").read_text("utf-8").splitlines()
    groups = [line.split() for line in lines if not line.startswith("#")]
    return {word: [own for own in group if own != word] for group in groups for word in group}


def _with_synonyms(example: Example, rng: random.Random) -> list[Example]:
    places = shuffled_places(example, rng)
    budget = max(2, round(_SHARE_OF_WORDS * len(places)))
    known = [place for place in places if word_at(example, place).lower() in _synonyms()]

    def synonym(place: Place) -> str:
        word = word_at(example, place)
        new = choose(_synonyms()[word.lower()], rng)
        return new.upper() if word.isupper() else new.capitalize() if word[0].isupper() else new

    samples = (sorted(known, key=lambda _: rng.random())[:budget] for _ in range(_TRIES))
    return [applied(example, {place: synonym(place) for place in own}) for own in samples]


def _with_a_clause(example: Example, rng: random.Random) -> list[Example]:
    """Only `text` gains one: in a hypothesis, it would be a claim that the premise lacks."""
    clauses = sorted(_CLAUSES, key=lambda _: rng.random())[:_TRIES]
    texts = [choose((f"{own} {example.text}", f"{example.text} {own}"), rng) for own in clauses]
    return [replace(example, text=text) for text in texts]


def _with_mentions(example: Example, rng: random.Random) -> list[Example]:
    def code(length: int) -> str:
        return "".join(choose("bcdfghkmnpqrstvwxz23456789", rng) for _ in range(length))

    signed = f"{choose(_NAMES, rng)}, {example.text} - {choose(_NAMES, rng)}"
    handle = f"@{choose(_NAMES, rng).lower()}_{code(3)}"
    linked = f"{handle} {example.text} https://example.com/{code(6)}"
    return [replace(example, text=text) for text in (signed, linked)]


def _restyled(example: Example, rng: random.Random) -> list[Example]:
    """Words in capitals, some with a comma after them, and other marks at the end."""
    places = shuffled_places(example, rng)
    edits = {place: word_at(example, place).upper() for place in places[::2]}
    for part, start, end in places[1::4]:
        if word_at(example, (part, end, end + 1)) == " ":
            edits[part, start, end] = word_at(example, (part, start, end)) + ","
    edited = applied(example, edits)
    text = _CLOSING_MARKS.sub("", edited.text) + choose(_ENDINGS, rng)
    intact = all(own in text for own in example.protected if own in edited.text)
    return [replace(edited, text=text) if intact else edited]


def _worst_of(name: str, versions: Versions) -> Attack:
    def attack(examples: Sequence[Example], margins: Margins) -> list[Example]:
        tries = [versions(row, row_rng(f"text-v2 {name}", row)) for row in examples]
        tries = [list(dict.fromkeys(own)) for own in tries]
        scores = tried(tries, margins)
        return [own[int(score.argmin())] for own, score in zip(tries, scores, strict=True)]

    return attack


ATTACKS: dict[str, Attack] = {
    name: _worst_of(name, versions)
    for name, versions in {
        "synonyms": _with_synonyms,
        "distraction": _with_a_clause,
        "mentions": _with_mentions,
        "restyled": _restyled,
    }.items()
}
