"""Decides when two rows are copies of one text."""

import re
import unicodedata
from collections.abc import Hashable

from arpo.types import Example

# Punctuation that belongs to a number, as in "1.5", "3 - 4" or "-3".
_IN_A_NUMBER = re.compile(r"((?<=\d)\W++(?=\d)|(?<!\w)-(?=\d))")
# Symbols that are typed as punctuation, and the marks that choose how an emoji is drawn.
_ALSO_IGNORED = "`~\ufe0e\ufe0f"


class _Ignored(dict[int, int | None]):
    """A table for `str.translate` that drops punctuation, spaces and invisible characters."""

    def __missing__(self, code: int) -> int | None:
        category = unicodedata.category(chr(code))
        is_ignored = category[0] in "PZ" or category in ("Cc", "Cf") or chr(code) in _ALSO_IGNORED
        self[code] = None if is_ignored else code
        return self[code]


_IGNORED = _Ignored()


def folded_content(row: Example) -> Hashable:
    """Returns a key that ignores the case, spacing, punctuation and Unicode form of the texts."""
    if row.tests:  # in a program, all of those count
        return exact_content(row)
    return tuple(map(_folded, (row.text, row.pair or "", *row.choices)))


def exact_content(row: Example) -> Hashable:
    """Returns a key that is equal only for rows whose texts are identical."""
    return row.text, row.pair, row.choices


def _folded(text: str) -> str:
    # Folding the case can undo the normal form, and the normal form can hold capitals.
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    parts = _IN_A_NUMBER.split(text)  # every second part is the punctuation of a number
    parts[::2] = [words.translate(_IGNORED) for words in parts[::2]]
    parts[1::2] = [marks.strip() or " " for marks in parts[1::2]]
    folded = "".join(parts)
    if not folded:  # as for ":)", which is no copy of ":("
        return "".join(text.split())
    return folded
