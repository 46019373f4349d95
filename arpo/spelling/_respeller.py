"""The public `Respeller`, which holds a vocabulary and applies the rules to rows."""

import base64
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from arpo.errors import require
from arpo.spelling import _vocabulary
from arpo.spelling._lexicon import Lexicon, read_lexicon
from arpo.spelling._rules import Rules
from arpo.spelling._sources import public_lexicon
from arpo.spelling._standalone import write_standalone
from arpo.types import Example

Row = TypeVar("Row", str, Example)


class Respeller:
    """Replaces an unknown word where a typo is likelier than a word that it does not know.

    It also reads a digit that stands for a letter, shortens stretched letters, and joins the halves
    of a broken word. Negations, known words, codes, links, other scripts and an `Example`'s
    `protected` spans stay as they are. A row in another language gets no English words.

    Args:
        frequencies: Each known word in lower case, with its uses in a billion words. They are kept
            as the attribute `frequencies`, from which the respeller can be rebuilt.
        glossary: Words and phrases that are never rewritten, and that a typo may be corrected to.

    Example:
        >>> respeller = Respeller.from_texts(["The battery is great."])
        >>> respeller(["The bat-tery of my X200 is graet!", "Venmo wasnt unrefundable"])
        ['The battery of my X200 is great!', 'Venmo wasnt unrefundable']
    """

    def __init__(self, frequencies: Mapping[str, int], *, glossary: Sequence[str] = ()) -> None:
        self.glossary = checked_glossary(glossary)
        self.frequencies = dict(frequencies)
        for word, frequency in _vocabulary.glossary_frequencies(self.glossary).items():
            self.frequencies[word] = max(frequency, self.frequencies.get(word, 0))
        # For each word that few texts have: its frequency without them, or 0 if it then is unknown.
        self._rare: dict[str, int] = {}

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[str | Example],
        tokenizer: Any = None,
        *,
        english: bool = True,
        glossary: Sequence[str] = (),
    ) -> "Respeller":
        """Builds a respeller that knows the words of `texts`, and prefers them.

        Args:
            texts: Strings or `Example`s, such as the training rows.
            tokenizer: A Hugging Face tokenizer, whose whole words are then known too.
            english: Whether a list of 82,000 English words is known too.
            glossary: As for the constructor.
        """
        require(not isinstance(texts, str), "Pass a list of texts, as in from_texts([text]).")
        public = _vocabulary.public_frequencies(tokenizer, english=english)
        respeller = cls(public, glossary=glossary)
        rows = ([row] if isinstance(row, str) else [row.text, row.pair or ""] for row in texts)
        added, rare = _vocabulary.learnt_frequencies(rows)
        frequencies = respeller.frequencies
        for word in sorted(added):  # the order of the rows would show which words stood together
            if word in rare:
                respeller._rare[word] = frequencies.get(word, 0)
            frequencies[word] = frequencies.get(word, 1) + added[word]
        return respeller

    def __call__(self, rows: Sequence[Row]) -> list[Row]:
        """Returns a respelt copy of each string or `Example`."""
        require(not isinstance(rows, str | Example), "Pass a list, as in respeller([text]).")
        return [self._row(row) for row in rows]

    def respell(self, text: str, protected: Sequence[str] = ()) -> str:
        """Returns one text, respelt. Each of `protected` stays as it is, wherever it occurs."""
        return self._rules.respell(text, protected)

    def without_rare_words(self) -> "Respeller":
        """Returns a copy that has learnt nothing of words that fewer than five texts have."""
        frequencies = self.frequencies | self._rare
        known = {word: frequency for word, frequency in frequencies.items() if frequency}
        respeller = type(self)(known, glossary=self.glossary)
        respeller._lexicon = self._lexicon
        return respeller

    def save_standalone(self, folder: str | os.PathLike[str]) -> None:
        """Writes a respell.py whose `respell(text)` needs only RapidFuzz, and its word lists.

        The files hold this respeller `without_rare_words`, as a run's folder does.
        """
        frequencies = self.without_rare_words().frequencies
        write_standalone(Path(folder), frequencies, self.glossary, self._lexicon)

    def __getstate__(self) -> dict[str, Any]:
        """Returns the state in JSON's types.

        The lexicon is part of it, so that no upgrade of a package changes an answer.
        """
        return {
            "frequencies": self.frequencies,
            "glossary": list(self.glossary),
            "rare": self._rare,
            "lexicon": base64.b64encode(self._lexicon.compressed).decode(),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.frequencies = dict(state["frequencies"])
        self.glossary = tuple(state["glossary"])
        self._rare = dict(state["rare"])
        self._lexicon = read_lexicon(base64.b64decode(state["lexicon"]))

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return public_lexicon()

    @functools.cached_property
    def _rules(self) -> Rules:
        return Rules(self.frequencies, self.glossary, self._lexicon)

    def _row(self, row: Row) -> Row:
        if isinstance(row, str):
            return self.respell(row)
        pair = None if row.pair is None else self.respell(row.pair, row.protected)
        return replace(row, text=self.respell(row.text, row.protected), pair=pair)


def checked_glossary(glossary: Sequence[str]) -> tuple[str, ...]:
    """Returns the glossary as a tuple, or raises `InputError` if it is no list of strings."""
    advice = 'The glossary is a list of words or phrases, as in ["Zelle", "top up"]'
    require(isinstance(glossary, Iterable) and not isinstance(glossary, str), f"{advice}.")
    entries = tuple(glossary)
    for entry in entries:
        require(isinstance(entry, str), f"{advice}, and {entry!r} is not text.")
    return entries


def stored_respeller(stored: Mapping[str, Any], tokenizer: Any) -> Respeller:
    """Rebuilds a respeller from its `__getstate__`, or from a format-2 run's bare frequencies."""
    if not isinstance(stored.get("frequencies"), dict):
        return Respeller(_vocabulary.without_rare_words(stored, tokenizer))
    respeller = Respeller({})
    respeller.__setstate__(stored)
    return respeller
