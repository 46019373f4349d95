"""Which row is the header, and which columns hold the text and the label."""

import re
from collections.abc import Sequence
from pathlib import Path

from arpo.data._labels import is_number, label_key
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, notify, unknown

# Most specific first.
_TEXTS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("question", "passage"),
    ("question", "sentence"),
    *(
        (name,)
        for name in (
            "text",
            "sentence",
            "review",
            "reviewtext",
            "content",
            "comment",
            "body",
            "tweet",
            "message",
        )
    ),
)
_LABELS = (
    "goldlabel",
    "label",
    "labels",
    "class",
    "sentiment",
    "polarity",
    "target",
    "category",
    "answer",
)
_KNOWN = {*_LABELS, *(name for names in _TEXTS for name in names), "prompt", "input", "context"}
_USUAL_LABELS = {
    "0",
    "1",
    "2",
    "-1",
    "-",
    "true",
    "false",
    "yes",
    "no",
    "pos",
    "neg",
    "positive",
    "negative",
    "neutral",
}


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def first_named(table: Table, names: Sequence[str]) -> int | None:
    """The column with the first of these plain names that the table has."""
    present = list(map(plain, table.columns))
    return next((present.index(name) for name in names if name in present), None)


def is_named_header(cells: Sequence[str], options: ReadOptions) -> bool:
    """Whether the row names a column that we know, or that the user asked for."""
    asked = {
        plain(name)
        for name in (*options.text, options.label, options.domain)
        if name and not name.isdigit()
    }
    if options.header is False or any(
        is_number(cell) or label_key(cell) in _USUAL_LABELS for cell in cells
    ):
        return False
    named = [plain(cell) in _KNOWN or plain(cell) in asked for cell in cells]
    return sum(named) > 1 or (any(named) and all(len(cell.split()) <= 4 for cell in cells))


def has_header(rows: Sequence[Sequence[str]], options: ReadOptions) -> bool:
    first = rows[0]
    if is_named_header(first, options):
        return True
    if len(rows) < 3 or any(len(cell.split()) > 4 or is_number(cell) for cell in first):
        return False
    # A name above a column of labels or numbers is not one of them.
    for name, *cells in zip(*rows[:2000], strict=True):
        known = {label_key(cell) for cell in cells} - {""}
        alike = all(map(is_number, known)) or holds_labels(cells)
        if known and alike and name.strip() and label_key(name) not in known | _USUAL_LABELS:
            return True
    return False


def holds_labels(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    values = {label_key(cell) for cell in set(filled)}
    if 2 * len(filled) <= len(cells):
        return False
    return values <= _USUAL_LABELS or (
        2 * len(values) <= len(filled) and all(len(v.split()) <= 4 for v in values)
    )


def find_column(table: Table, name: str, key: str, path: Path) -> int:
    for same in (str.strip, plain):
        matches = [
            index for index, column in enumerate(table.columns) if same(column) == same(name)
        ]
        if len(matches) > 1:
            raise DataError(
                f"{path} has {len(matches)} columns named {name!r}. Set {key} to a number, from 0."
            )
        if matches:
            return matches[0]
    if name.isdecimal() and int(name) < len(table.columns):
        return int(name)
    raise DataError(f"{path}, {key}: {unknown('column', name, table.columns)}")


def text_columns(table: Table, options: ReadOptions, taken: set[int], path: Path) -> list[int]:
    present = {plain(column) for index, column in enumerate(table.columns) if index not in taken}
    names = options.text or next((names for names in _TEXTS if present.issuperset(names)), ())
    if names:
        return [find_column(table, name, "data.text", path) for name in names]
    sample = table.rows[:2000]
    free = [index for index in range(len(table.columns)) if index not in taken]
    free = [i for i in free if not holds_labels([row[i] for row in sample])] or free
    letters = {i: sum(len(row[i]) for row in sample if not is_number(row[i])) for i in free}
    ranked = sorted(free, key=letters.__getitem__, reverse=True)
    wordy = [i for i in ranked if sum(len(row[i].split()) for row in sample) >= 3 * len(sample)]
    if len(wordy) > 1 or not ranked or not letters[ranked[0]]:
        raise DataError(
            f"Cannot tell which column of {path} holds the text: it has {table.columns}. "
            "Set data.text=NAME, or data.text=[FIRST,SECOND] for a pair."
        )
    return wordy or ranked[:1]


def names_a_pair(table: Table) -> bool:
    present = set(map(plain, table.columns))
    return any(len(names) == 2 and present.issuperset(names) for names in _TEXTS)


def named_label_column(table: Table, options: ReadOptions, path: Path) -> int | None:
    column = first_named(table, _LABELS)
    name = options.label or (None if column is None else table.columns[column])
    return None if name is None else find_column(table, name, "data.label", path)


def guess_label_column(table: Table, taken: set[int], path: Path) -> int:
    columns = {
        i: [row[i] for row in table.rows] for i in range(len(table.columns)) if i not in taken
    }
    columns = {i: cells for i, cells in columns.items() if any(map(str.strip, cells))}
    if len(columns) == 1:
        return next(iter(columns))
    likely = [i for i, cells in columns.items() if holds_labels(cells)]
    if len(likely) > 1:
        likely = [
            i for i in likely if {label_key(cell) for cell in columns[i]} - {""} <= _USUAL_LABELS
        ]
    if len(likely) != 1:
        raise DataError(
            f"Cannot tell which column of {path} holds the label: it has {table.columns}. "
            "Set data.label to its name, or to its number from 0."
            if columns
            else f"{path} has texts but no labels. Add a column for them, after a tab or a comma."
        )
    notify(
        f"{path}: took column {table.columns[likely[0]]!r} as the label. Set data.label if "
        "that is wrong."
    )
    return likely[0]
