"""Reads cells that hold several labels: as a list, or separated by commas, semicolons or bars."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from arpo.data._columns import SCORE_COLUMNS, column_key
from arpo.data._labels import label_key
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify

MULTI_LABEL = "multi_label"
_SEPARATOR = re.compile(r"[,;|]")
# R's c("a", "b"), Python's ('a', 'b') and {'a', 'b'}, PostgreSQL's {a,b}, and a bare [a, b].
_WRAPPED = re.compile(r"""(?:c\(|\((?=['"]))([^()]*)\)|\{([^{}:]*)\}|\[([^][:]*)\]""")
_DECIMAL_COMMA = re.compile(r"[+\-\u2212]?\d+,\d+")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")
_MOST_LIST_CHARACTERS = 2**14


def is_multi_label(table: Table, column: int, options: ReadOptions, path: Path) -> bool:
    """Returns whether the column gives some rows several labels."""
    if options.multi_label is not None:
        return options.multi_label
    if column_key(table.columns[column]) in ("answer", "answers"):
        return False  # these list the answers that count as right

    # A class that the run was trained on is one label, whatever it looks like.
    classes = set(map(label_key, options.classes))
    cells = list(dict.fromkeys(cell.strip() for cell in table.cells(column)))
    for cell in cells:
        items = list_items(cell)
        if items is not None and len(items) > 1 and label_key(cell) not in classes:
            return True

    joined = [cell for cell in cells if _SEPARATOR.search(cell) and label_key(cell) not in classes]
    if not joined:
        return False
    if all(_DECIMAL_COMMA.fullmatch(cell) for cell in joined):
        _check_decimal_commas(table, column, joined, cells, path)
        return False

    groups = [list(map(label_key, labels_in(cell))) for cell in joined]
    parts = {part for group in groups for part in group}
    if any(len(part.split()) > 4 for part in parts):
        return False  # sentences
    if all(len(group) < 2 for group in groups) and any(map(_WRAPPED.fullmatch, joined)):
        return False  # tuples of one
    if all(part.isdecimal() for part in parts):
        return not all(_THOUSANDS.fullmatch(cell) for cell in joined)

    # "Arts, Culture" is one class, unless its parts also come alone or in other company.
    recurring = _recurring_labels(cells, groups, classes)
    # Semicolons and bars are rare in a name, so there one such part in a cell is enough.
    clear_cells = sum(
        "," not in cell and not recurring.isdisjoint(group)
        for cell, group in zip(joined, groups, strict=True)
    )
    return 2 * clear_cells > len(joined) or 2 * len(parts & recurring) > len(parts)


def _recurring_labels(cells: list[str], groups: list[list[str]], classes: set[str]) -> set[str]:
    """Returns the keys that come in two distinct groups, or both in a group and alone."""
    alone = set(classes)
    for cell in cells:
        labels = labels_in(cell)
        if len(labels) == 1:
            alone.add(label_key(labels[0]))
    counts = Counter(alone)
    for group in set(map(frozenset, groups)):
        counts.update(group)
    return {key for key, count in counts.items() if count > 1}


def label_lists(cells: Sequence[str]) -> dict[str, list[str]]:
    """Returns the labels in each cell. Equally long lists of 0 and 1 mark labels by position."""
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
    """Returns the labels in one cell, however it lists them."""
    parts = list_items(cell)
    if parts is None:
        wrapped = _WRAPPED.fullmatch(cell.strip())
        if wrapped:
            inside = "".join(wrapped.groups(default=""))
            parts = [part.strip(" '\"") for part in inside.split(",")]
        else:
            parts = _SEPARATOR.split(cell)
    return [part.strip() for part in parts if part.strip()]


def list_items(cell: str) -> list[str] | None:
    """Returns the items of a list as JSON or pandas writes one, or None for any other cell."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")) or len(cell) > _MOST_LIST_CHARACTERS:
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
    """Warns of a cell such as `4,17`, or refuses it: it may be a number or two labels."""
    name = column_key(table.columns[column])
    if name.endswith(SCORE_COLUMNS) or all(cell.endswith(",0") for cell in cells if cell):
        return
    row = [cell.strip() for cell in table.cells(column)].index(joined[0])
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
