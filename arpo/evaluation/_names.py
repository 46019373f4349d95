"""Swaps the first names and the places in a row for others of the same kind."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from arpo.evaluation._edits import Edits, Place, apply_edits, choose, row_rng, word_at
from arpo.types import Example

_VERSIONS = 3
# What shows a name to be part of a longer one, as in "St. Paul" or "Vietnam Airlines".
_PREFIX = re.compile(
    r"\b(?:new|north|northern|south|great|san|santa|saint|st|mount|fort|lake)\.? \Z", re.IGNORECASE
)
_LONGEST_PREFIX = 10
_CAPITALISED_WORD = re.compile(r" [A-Z][A-Za-z]")


class _Group(NamedTuple):
    """Names that can stand for one another, such as women's first names or countries."""

    is_place: bool
    names: list[str]


def with_swapped_names(row: Example) -> list[Example]:
    """Returns a few versions of the row, or none if it has no name that can be swapped.

    Every mention of a name gets the same new name, and no two names get the same one.
    """
    mentions = _mentions(row)
    swappable = {name: places for name, places in mentions.items() if _can_swap(row, name, places)}
    if not swappable:
        return []
    rng = row_rng("names", row)
    versions = []
    for _ in range(_VERSIONS):
        taken = set(mentions)
        edits: Edits = {}
        for name, places in swappable.items():
            free = [other for other in _groups()[name].names if other.lower() not in taken]
            if free:
                new_name = choose(free, rng)
                taken.add(new_name.lower())
                edits |= {place: _in_case_of(word_at(row, place), new_name) for place in places}
        if edits:
            versions.append(apply_edits(row, edits))
    return list(dict.fromkeys(versions))


@functools.cache
def _groups() -> dict[str, _Group]:
    """Returns each name's group, by the name in lower case."""
    groups: dict[str, _Group] = {}
    for line in Path(__file__).with_name("names.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            kind, names = line.split(": ")
            group = _Group(kind == "place", names.split(", "))
            groups |= {name.lower(): group for name in group.names}
    return groups


@functools.cache
def _name_pattern() -> re.Pattern[str]:
    """Matches a name in any case, but not in a handle, a link or an address."""
    names = "|".join(sorted(_groups(), key=len, reverse=True))
    return re.compile(rf"(?<![\w@#/.-])(?a:{names})(?![\w@/]|\.\w)", re.IGNORECASE)


def _mentions(row: Example) -> dict[str, list[Place]]:
    mentions = defaultdict(list)
    for part, text in enumerate((row.text, row.pair or "")):
        for match in _name_pattern().finditer(text):
            mentions[match[0].lower()].append(Place(part, match.start(), match.end()))
    return mentions


def _can_swap(row: Example, name: str, places: list[Place]) -> bool:
    if any(name in span.lower() for span in row.protected):
        return False
    # The other text of a pair may refer to it in other words, as "French" does to "France".
    if row.pair and {place.part for place in places} != {0, 1}:
        return False
    for part, start, end in places:
        text = (row.text, row.pair or "")[part]
        if _PREFIX.search(text, max(0, start - _LONGEST_PREFIX), start):
            return False
        if _groups()[name].is_place and _CAPITALISED_WORD.match(text, end):
            return False
    return True


def _in_case_of(old: str, new: str) -> str:
    if old.isupper():
        return new.upper()
    return new.lower() if old.islower() else new
