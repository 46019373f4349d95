import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from arpo.errors import require
from arpo.spelling._rules import Rules
from arpo.spelling._vocabulary import word_frequencies
from arpo.types import Example

Row = TypeVar("Row", str, Example)

_LOADER = """

import json
import pathlib

respell = Rules(json.loads(pathlib.Path(__file__).with_name("words.json").read_text())).respell
"""


class Respeller(Rules):
    """Replaces each unknown word by the likeliest known one within an edit or two.

    It also reads digits that stand for letters, shortens stretched letters, and joins the halves
    of a broken word. Numbers, codes, links, handles, code, other scripts and an `Example`'s
    `protected` spans stay as they are. So does a capitalised word, unless a very common word is
    one edit away.

    Args:
        frequencies: Each known word in lower case, with its uses in a billion words. They are kept
            as the attribute `frequencies`, from which the respeller can be rebuilt.

    Example:
        >>> respeller = Respeller.from_texts(["The battery is great."])
        >>> respeller(["The bat-tery of my X200 is graet!"])
        ['The battery of my X200 is great!']
    """

    @classmethod
    def from_texts(
        cls, texts: Iterable[str], tokenizer: Any = None, *, english: bool = True
    ) -> "Respeller":
        """Knows the words of `texts`, and prefers them.

        Args:
            texts: Such as the training rows'.
            tokenizer: A Hugging Face tokenizer, whose whole words are then known too.
            english: Whether a list of 82,000 English words is known too.
        """
        require(not isinstance(texts, str), "Pass a list of texts, as in from_texts([text]).")
        return cls(word_frequencies(texts, tokenizer, english=english))

    def __call__(self, rows: Sequence[Row]) -> list[Row]:
        """A respelt copy of each string or `Example`."""
        require(not isinstance(rows, str | Example), "Pass a list, as in respeller([text]).")
        return [self._row(row) for row in rows]

    def save_standalone(self, folder: str | os.PathLike[str]) -> None:
        """Writes words.json, and a respell.py whose `respell(text)` needs only RapidFuzz."""
        rules = Path(__file__).with_name("_rules.py").read_text("utf-8")
        Path(folder, "words.json").write_text(json.dumps(self.frequencies))
        Path(folder, "respell.py").write_text(rules + _LOADER, encoding="utf-8")

    def _row(self, row: Row) -> Row:
        if isinstance(row, str):
            return self.respell(row, ())
        pair = row.pair and self.respell(row.pair, row.protected)
        return replace(row, text=self.respell(row.text, row.protected), pair=pair)
