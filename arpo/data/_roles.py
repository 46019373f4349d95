"""Finds a table's task, and the role that each of its columns has in it.

The label column is chosen first and the task follows from it, so naming that column changes
nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from arpo.data import _columns, _layouts
from arpo.data._columns import (
    CLASS_COLUMNS,
    LABEL_COLUMNS,
    SCORE_COLUMNS,
    column_key,
    find_column,
    first_named,
)
from arpo.data._labels import holds_labels, is_numeric, label_key
from arpo.data._layouts import PASSAGE_COLUMNS, QUESTION_COLUMNS, REPLY_COLUMNS
from arpo.data._limits import SAMPLE_ROWS
from arpo.data._multi_label import MULTI_LABEL, is_multi_label
from arpo.data._table import Reading, ReadOptions, Table

# The names that each task's label column may have, besides those of `LABEL_COLUMNS`.
_LABEL_NAMES = {
    "regression": ("label", "score", "rating"),
    "multiple_choice": ("answerkey", "correct"),
    "extractive_qa": ("answers", "answer"),
    "generation": REPLY_COLUMNS,
    "code": ("canonicalsolution", "solution"),
}
# For each of a task's texts, the names that its column may have.
_TEXT_NAMES = {
    "multiple_choice": (QUESTION_COLUMNS,),
    "extractive_qa": (("question",), PASSAGE_COLUMNS),
    "generation": (QUESTION_COLUMNS,),
    "code": (("prompt",),),
}


class Roles(NamedTuple):
    """A table's task, and the indices of the columns that it reads."""

    layout: str
    texts: list[int]
    label: int | None
    domain: int | None


class _ColumnNames(NamedTuple):
    text: tuple[str, ...]
    label: str | None
    domain: str | None


def find_roles(table: Table, options: ReadOptions, path: Path, *, labelled: bool) -> Roles:
    """Takes each role from the options, else from an earlier file, else from names and cells."""
    options = _as_earlier(table, options)
    layout = options.layout or _layouts.by_columns(table)
    domain = find_column(table, options.domain, "data.domain", path) if options.domain else None
    texts = [find_column(table, name, "data.text", path) for name in options.text]

    label = None
    if labelled and options.label:
        label = find_column(table, options.label, "data.label", path)
    elif labelled:
        label = _named_label(table, layout, {*texts, domain}, path)
    taken = {index for index in (label, domain) if index is not None}
    if labelled and label is None:  # it is guessed from the columns that the texts leave
        if not texts:
            texts = _texts(table, layout, taken, path)
        label = _columns.guess_label_column(table, taken | set(texts), path)

    if label is not None:
        if layout in (None, "classification") and is_multi_label(table, label, options, path):
            layout = MULTI_LABEL
        elif not layout:
            layout = _task(table, label)
    if not texts:
        texts = _texts(table, layout, taken, path)
    return Roles(layout or "classification", texts, label, domain)


def _as_earlier(table: Table, options: ReadOptions) -> ReadOptions:
    """Fills in the unset columns from the first training file that this table is like."""
    for reading in options.earlier:
        names = _same_names(table, reading)
        if names is None:
            names = _same_places(table, reading, options)
        if names is None or options.label in names.text or names.label in options.text:
            continue
        return replace(
            options,
            text=options.text or names.text,
            label=options.label or names.label,
            domain=options.domain or names.domain,
        )
    # No file has the same texts, but one may still have the same label or domain column.
    label = _first_present(table, [reading.label for reading in options.earlier])
    domain = _first_present(table, [reading.domain for reading in options.earlier])
    return replace(options, label=options.label or label, domain=options.domain or domain)


def _first_present(table: Table, names: Sequence[str | None]) -> str | None:
    """Returns the first of the names that a column has. A column's number is no name."""
    keys = set(map(column_key, table.columns))
    for name in names:
        if name and not name.isdecimal() and column_key(name) in keys:
            return name
    return None


def _same_names(table: Table, reading: Reading) -> _ColumnNames | None:
    """Returns the earlier file's columns, if this table has text columns of the same names."""
    if not reading.text or not all(_first_present(table, [name]) for name in reading.text):
        return None
    return _ColumnNames(
        text=tuple(reading.text),
        label=_first_present(table, [reading.label]),
        domain=_first_present(table, [reading.domain]),
    )


def _same_places(table: Table, reading: Reading, options: ReadOptions) -> _ColumnNames | None:
    """Returns the columns that are where the earlier file's were, if their cells fit the roles."""
    width = len(table.columns)
    earlier_columns = list(reading.columns or map(str, range(width)))
    used = {*reading.text, reading.label} - {None}
    if len(earlier_columns) != width or not used or not used <= set(earlier_columns):
        return None
    if table.how.get("header"):
        has_other_header = reading.header and reading.columns and earlier_columns != table.columns
        has_known_name = first_named(table, (*LABEL_COLUMNS, *QUESTION_COLUMNS)) is not None
        if has_other_header or has_known_name:
            return None

    def cells_at(earlier_name: str) -> list[str]:
        return table.cells(earlier_columns.index(earlier_name), SAMPLE_ROWS)

    def name_at(earlier_name: str) -> str:
        index = earlier_columns.index(earlier_name)
        return table.columns[index] or str(index)

    if any(is_numeric(cells_at(name)) for name in reading.text):
        return None
    if reading.label is not None and not _could_be_labels(cells_at(reading.label), options):
        return None
    return _ColumnNames(
        text=tuple(name_at(name) for name in reading.text),
        label=None if reading.label is None else name_at(reading.label),
        domain=name_at(reading.domain) if reading.domain in earlier_columns else None,
    )


def _could_be_labels(cells: Sequence[str], options: ReadOptions) -> bool:
    keys = [key for key in map(label_key, cells) if key not in ("", "-", "-1", "?")]
    if options.classes:
        classes = set(map(label_key, options.classes))
        return 2 * sum(key in classes for key in keys) >= len(keys)
    return options.layout != "regression" or not keys or is_numeric(keys)


def _named_label(
    table: Table, layout: str | None, taken: set[int | None], path: Path
) -> int | None:
    """Returns the column whose name best suits a label, or None if no name does."""
    keys = [
        None if index in taken else column_key(name) for index, name in enumerate(table.columns)
    ]

    def named(names: Sequence[str], *, task: str | None = None) -> list[int]:
        """Returns the columns with these names. With `task`, only those that would give it."""
        columns = [keys.index(name) for name in names if name in keys]
        return [column for column in columns if task is None or _task(table, column) == task]

    if layout:
        ranked = named(_LABEL_NAMES.get(layout, ())) + named(LABEL_COLUMNS)
    else:
        ranked = named(["answers"], task="extractive_qa")
        ranked += named(CLASS_COLUMNS)
        ranked += named(["score"], task="regression")
        replies = named(REPLY_COLUMNS)
        if replies and _is_reply(table, replies[0], taken):
            ranked.append(replies[0])
        ranked += named(LABEL_COLUMNS)
    if not ranked:
        return None
    label = find_column(table, table.columns[ranked[0]], "data.label", path)

    stock_replies = [] if layout else named(REPLY_COLUMNS, task="generation")
    alternatives = list(dict.fromkeys(ranked + stock_replies + named(SCORE_COLUMNS)))
    _columns.notify_of_alternatives(table, [label], alternatives, "label", path)
    return label


def _is_reply(table: Table, column: int, taken: set[int | None]) -> bool:
    """Returns whether the column holds the answers that a model is to learn.

    A few stock replies beside a column of classes do not count: the classes are the task.
    """
    if _task(table, column) == "classification":
        return False
    replies = table.cells(column, SAMPLE_ROWS)
    if 2 * len(set(replies)) > len(replies):
        return True
    excluded = {column, first_named(table, QUESTION_COLUMNS), *taken}
    for index in range(len(table.columns)):
        if index not in excluded:
            cells = table.cells(index, SAMPLE_ROWS)
            if holds_labels(cells) and len(set(cells)) > 1:
                return False
    return True


def _task(table: Table, label: int) -> str:
    """Returns the task that the table would have with this column as its label."""
    name = column_key(table.columns[label])
    cells = table.cells(label, SAMPLE_ROWS)
    if _layouts.holds_scores(cells) and name not in ("answer", "answers"):
        return "regression"

    def has_column(names: Sequence[str]) -> bool:
        return first_named(table, names) is not None

    is_open_ended = name not in CLASS_COLUMNS and not holds_labels(cells)
    has_passages = has_column(PASSAGE_COLUMNS) and has_column(["question"])
    if has_passages and (name == "answers" or is_open_ended):
        return "extractive_qa"
    has_varied_replies = name in REPLY_COLUMNS and len(cells) > 9 and len(set(cells)) > 1
    if is_open_ended and has_varied_replies and has_column(QUESTION_COLUMNS):
        return "generation"
    return "classification"


def _texts(table: Table, layout: str | None, taken: set[int], path: Path) -> list[int]:
    """Returns the text columns: by the task's names for them, or else as for any table."""
    groups = list(_TEXT_NAMES.get(layout or "", ()))
    if layout == "multiple_choice" and first_named(table, PASSAGE_COLUMNS) is not None:
        groups.append(PASSAGE_COLUMNS)
    matches = [first_named(table, names) for names in groups]
    found = [index for index in matches if index is not None]
    if found and len(found) == len(groups):
        # `find_column` refuses a name that two columns have.
        return [find_column(table, table.columns[index], "data.text", path) for index in found]
    return _columns.text_columns(table, taken, path)
