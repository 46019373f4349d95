"""Reads fastText's files: one text a line, with each label as a word that starts `__label__`."""

import json
import re

from arpo.data._table import Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?:\s+,(?=\s))?\s*")
_LINE = re.compile(r"^\s*__label__[^\s,;|]+(?: |\t__label__)| __label__\S+\s*$")
# Under a header, or beside further tabs, such a label is a cell of an ordinary table.
_TABBED = re.compile(r"__label__[^\s,;|]+\t[^\t]*|[^\t]*\t__label__[^\s,;|]+")
_SAMPLE_LINES = 50


def is_fasttext(text: str) -> bool:
    """Returns whether most of the first lines are in fastText's format."""
    lines = [line for line in text.lstrip().split("\n", _SAMPLE_LINES)[:-1] if line.strip()]
    marked = [line for line in lines if "__label__" in line]
    all_marked = marked == lines
    fitting = [
        line for line in marked if _LINE.search(line) or (all_marked and _TABBED.fullmatch(line))
    ]
    return 2 * len(fitting) > len(lines)


def read_fasttext(text: str, lines_before: int) -> Table:
    """Returns a table of labels and texts. A line with several labels gets a JSON list of them."""
    rows = []
    numbers = []
    for number, line in enumerate(text.split("\n"), lines_before + 1):
        if line.strip():
            labels = _LABEL.findall(line)
            cell = json.dumps(labels, ensure_ascii=False) if len(labels) > 1 else "".join(labels)
            rows.append([cell, _LABEL.sub("", line)])
            numbers.append(number)
    return Table(["label", "text"], rows, {"format": "fasttext", "header": True}, numbers)
