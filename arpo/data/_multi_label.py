"""Cells that hold several labels: as a list, or parted by commas, semicolons or bars."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from arpo.data._columns import SCORES, plain
from arpo.data._labels import label_key
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify

MULTI_LABEL = "multi_label"
_SEPARATOR = re.compile(r"[,;|]")
# R's c("a", "b"), Python's ('a', 'b') and {'a', 'b'}, PostgreSQL's {a,b}, and a bare [a, b].
_WRAPPED = re.compile(r"""(?:c\(|\((?=['"]))([^()]*)\)|\{([^{}:]*)\}|\[([^][:]*)\]""")
_LIST_CHARACTERS = 2**14


def is_multi_label(table: Table, column: int, options: ReadOptions, path: Path) -> bool:
    if options.multi_label is not None:
        return options.multi_label
    if plain(table.columns[column]) in ("answer", "answers"):
        return False  # these list the answers that count as right
    # A class that the run was trained on is one label, whatever it looks like.
    classes = set(map(label_key, options.classes))
    cells = dict.fromkeys(cell.strip() for cell in table.cells(column))
    if any(len(items) > 1 and label_key(c) not in classes for c in cells if (items := listed(c))):
        return True
    joined = [c for c in cells if _SEPARATOR.search(c) and label_key(c) not in classes]
    if not joined:
        return False
    if all(re.fullmatch(r"[+\-\u2212]?\d+,\d+", cell) for cell in joined):
        _check_decimal_commas(table, column, joined, list(cells), path)
        return False
    parts = [list(map(label_key, labels_in(cell))) for cell in joined]
    if any(len(part.split()) > 4 for group in parts for part in group):
        return False
    if all(len(group) < 2 for group in parts) and any(map(_WRAPPED.fullmatch, joined)):
        return False  # tuples of one
    if all(part.isdecimal() for group in parts for part in group):
        return not all(re.fullmatch(r"\d{1,3}(,\d{3})+", cell) for cell in joined)
    # "Arts, Culture" is one class, unless its parts also come alone or in other company.
    alone = classes | {label_key(names[0]) for names in map(labels_in, cells) if len(names) == 1}
    seen = Counter(alone)
    for group in set(map(frozenset, parts)):
        seen.update(group)
    # Semicolons and bars are rare in a name, so there one such part in a cell is enough.
    with_known_part = [
        "," not in cell and any(seen[part] > 1 for part in group)
        for cell, group in zip(joined, parts, strict=True)
    ]
    every = {part for group in parts for part in group}
    known_parts = [seen[part] > 1 for part in every]
    return 2 * sum(with_known_part) > len(joined) or 2 * sum(known_parts) > len(every)


def label_lists(cells: Sequence[str]) -> dict[str, list[str]]:
    """The labels in each cell. Equally long lists of 0 and 1 mark the labels by position."""
    lists = {cell: labels_in(cell) for cell in dict.fromkeys(cells)}
    flags = [list(map(label_key, marks)) for marks in lists.values()]
    same_length = len(set(map(len, flags))) == 1 and len(flags[0]) > 1
    if same_length and all(set(marks) <= {"0", "1"} for marks in flags):
        return {
            cell: [str(index) for index, flag in enumerate(marks) if flag == "1"]
            for cell, marks in zip(lists, flags, strict=True)
        }
    return lists


def labels_in(cell: str) -> list[str]:
    parts = listed(cell)
    if parts is None and (wrapped := _WRAPPED.fullmatch(cell.strip())):
        parts = [part.strip(" '\"") for part in "".join(wrapped.groups("")).split(",")]
    return [p.strip() for p in (_SEPARATOR.split(cell) if parts is None else parts) if p.strip()]


def listed(cell: str) -> list[str] | None:
    """The items of a list, as JSON or pandas writes one. None for any other cell."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")) or len(cell) > _LIST_CHARACTERS:
        return None
    # NumPy prints an array with no commas.
    spaced = re.sub(r"(?<=['\d.])\s+(?=['\d])", ", ", cell) if "," not in cell else cell
    for parse, text in ((json.loads, cell), (ast.literal_eval, spaced)):
        try:
            items = parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
            return list(map(str, items))
    return None


def _check_decimal_commas(
    table: Table, column: int, joined: list[str], cells: list[str], path: Path
) -> None:
    """`4,17` is a number in much of the world, and two labels in the rest."""
    name = plain(table.columns[column])
    if name.endswith(SCORES) or all(cell.endswith(",0") for cell in cells if cell):
        return
    row = next(i for i, cell in enumerate(table.cells(column)) if cell.strip() == joined[0])
    where = f"{path}, {table.where(row)}"
    # Spreadsheets part cells with semicolons just where the comma is the decimal mark.
    if table.how.get("delimiter") != ";" and any(map(str.isdecimal, cells)):
        raise DataError(
            f"{where}: is {joined[0]!r} two labels or one number? Set data.multi_label=true for "
            "labels, or data.multi_label=false for a number."
        )
    notify(
        f"{where}: read {joined[0]!r} as a number. For two labels, set data.multi_label=true.",
        DataWarning,
    )
