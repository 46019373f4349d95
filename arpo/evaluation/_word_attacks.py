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
    apply_edits,
    choose,
    margins_by_row,
    row_rng,
    shuffled,
    shuffled_places,
    word_at,
)
from arpo.types import Example

# Returns the versions of a row that an attack chooses from.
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
    synonyms = {}
    for group in groups:
        for word in group:
            synonyms[word] = [other for other in group if other != word]
    return synonyms


def _synonym(word: str, rng: random.Random) -> str:
    """Returns a random synonym, in the word's case."""
    synonym = choose(_synonyms()[word.lower()], rng)
    if word.isupper():
        return synonym.upper()
    return synonym.capitalize() if word[0].isupper() else synonym


def _with_synonyms(example: Example, rng: random.Random) -> list[Example]:
    places = shuffled_places(example, rng)
    budget = max(2, round(_SHARE_OF_WORDS * len(places)))
    replaceable = [place for place in places if word_at(example, place).lower() in _synonyms()]
    versions = []
    for _ in range(_TRIES):
        chosen = shuffled(replaceable, rng)[:budget]
        edits = {place: _synonym(word_at(example, place), rng) for place in chosen}
        versions.append(apply_edits(example, edits))
    return versions


def _with_a_clause(example: Example, rng: random.Random) -> list[Example]:
    """Adds a neutral sentence before or after `text`.

    `pair` gets none: in a hypothesis, it would be a claim that the premise lacks.
    """
    versions = []
    for clause in shuffled(_CLAUSES, rng)[:_TRIES]:
        text = choose((f"{clause} {example.text}", f"{example.text} {clause}"), rng)
        versions.append(replace(example, text=text))
    return versions


def _with_mentions(example: Example, rng: random.Random) -> list[Example]:
    """Puts the text between two names, or between a handle and a link."""

    def code(length: int) -> str:
        return "".join(choose("bcdfghkmnpqrstvwxz23456789", rng) for _ in range(length))

    signed = f"{choose(_NAMES, rng)}, {example.text} - {choose(_NAMES, rng)}"
    handle = f"@{choose(_NAMES, rng).lower()}_{code(3)}"
    linked = f"{handle} {example.text} https://example.com/{code(6)}"
    return [replace(example, text=text) for text in (signed, linked)]


def _restyled(example: Example, rng: random.Random) -> list[Example]:
    """Puts half the words in capitals, a comma after some others, and other marks at the end."""
    places = shuffled_places(example, rng)
    edits = {place: word_at(example, place).upper() for place in places[::2]}
    for place in places[1::4]:
        next_character = word_at(example, Place(place.part, place.end, place.end + 1))
        if next_character == " ":
            edits[place] = word_at(example, place) + ","
    edited = apply_edits(example, edits)
    text = _CLOSING_MARKS.sub("", edited.text) + choose(_ENDINGS, rng)
    keeps_protected = all(span in text for span in example.protected if span in edited.text)
    return [replace(edited, text=text) if keeps_protected else edited]


def _worst_of(name: str, versions_of: Versions) -> Attack:
    """Returns an attack that gives each row's version with the lowest margin."""

    def distinct_versions(row: Example) -> list[Example]:
        return list(dict.fromkeys(versions_of(row, row_rng(f"text-v2 {name}", row))))

    def attack(examples: Sequence[Example], margins: Margins) -> list[Example]:
        versions_by_row = [distinct_versions(row) for row in examples]
        results = zip(versions_by_row, margins_by_row(versions_by_row, margins), strict=True)
        return [versions[int(row_margins.argmin())] for versions, row_margins in results]

    return attack


ATTACKS: dict[str, Attack] = {
    "synonyms": _worst_of("synonyms", _with_synonyms),
    "distraction": _worst_of("distraction", _with_a_clause),
    "mentions": _worst_of("mentions", _with_mentions),
    "restyled": _worst_of("restyled", _restyled),
}
