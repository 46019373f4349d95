"""Measures how much of a set of texts is not in English."""

from collections.abc import Sequence

from arpo.spelling._language import foreign_language
from arpo.spelling._sources import dictionary, public_lexicon
from arpo.spelling._words import Words


def foreign_share(texts: Sequence[str]) -> float:
    """Returns the share of the texts that are in another language or script."""
    words = Words(dictionary(), public_lexicon())
    foreign = [_is_in_another_script(text) or bool(foreign_language(text, words)) for text in texts]
    return sum(foreign) / len(texts)


def _is_in_another_script(text: str) -> bool:
    """Returns whether most letters are not ASCII. Chinese or Thai has no words to look up."""
    letters = [character for character in text[:500] if character.isalpha()]
    return 2 * sum(not letter.isascii() for letter in letters) > len(letters)
