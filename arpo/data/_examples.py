"""Turns a table into examples."""

import json
from pathlib import Path
from typing import Any

from arpo.data import _labels, _layouts
from arpo.data._limits import check_row_lengths
from arpo.data._multi_label import MULTI_LABEL, label_lists, list_items
from arpo.data._roles import Roles, find_roles
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify
from arpo.types import Example

_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


def examples_of(
    table: Table, options: ReadOptions, path: Path, *, labelled: bool
) -> tuple[list[Example], dict[str, Any]]:
    """Returns the table's examples, and the choices that were made, for `DataFile.how`."""
    if not table.rows:
        raise DataError(f"{path} has no rows.")
    check_row_lengths(table, path)
    roles = find_roles(table, options, path, labelled=labelled)
    how = _described(table, roles)
    if roles.layout == "classification" and not table.how.get("delimiter"):
        _notify_of_nests(table, roles, path)

    label_of_cell: dict[str, str] = {}
    if roles.label is None:
        _notify_of_empty_rows(table, roles.texts, path)
    else:
        table, left_out = _complete_rows(table, roles, roles.label, options, path)
        how |= left_out
        label_of_cell = _labels_by_cell(table.cells(roles.label), roles.layout, options, path)
        _notify_of_total(table, roles.texts[0], path)

    examples = _plain_examples(table, roles, label_of_cell, domain_name(path))
    return _layouts.complete(roles.layout, examples, table, roles.texts, path), how


def _plain_examples(
    table: Table, roles: Roles, label_of_cell: dict[str, str], file_domain: str
) -> list[Example]:
    """Returns each row's texts, label and domain, which every task has."""
    _, texts, label, domain = roles
    return [
        Example(
            text=row[texts[0]].strip(),
            label=None if label is None else label_of_cell[row[label]],
            domain=file_domain if domain is None else (row[domain].strip() or file_domain),
            pair=row[texts[1]].strip() if len(texts) == 2 else None,
        )
        for row in table.rows
    ]


def _described(table: Table, roles: Roles) -> dict[str, Any]:
    how: dict[str, Any] = {
        "task": roles.layout,
        "text": [_column_name(table, column) for column in roles.texts],
        "label": None if roles.label is None else _column_name(table, roles.label),
    }
    if roles.domain is not None:
        how["domain"] = _column_name(table, roles.domain)
    return how


def _column_name(table: Table, column: int) -> str:
    """Returns a name by which `data.text` or `data.label` would find the column again."""
    name = table.columns[column]
    is_unique = table.columns.count(name) == 1
    return name if name and is_unique else str(column)


def _notify_of_empty_rows(table: Table, texts: list[int], path: Path) -> None:
    empty = _without_text(table, texts)
    if empty:
        notify(
            f"{path}: {len(empty)} row(s) have no text, from {table.where(empty[0])}.", DataWarning
        )


def _notify_of_nests(table: Table, roles: Roles, path: Path) -> None:
    """Warns of a nested field. It reaches the table as JSON, which is seldom what was meant."""
    openings: dict[int, tuple[str, ...]] = dict.fromkeys(roles.texts, ('{"', '["', '[{"'))
    if roles.label is not None:
        openings[roles.label] = ('{"', '[{"')  # a list of strings is a list of labels
    for column, starts in openings.items():
        if table.rows[0][column].startswith(starts):
            key = "data.label" if column == roles.label else "data.text"
            notify(
                f"{path}: column {table.columns[column]!r} holds lists or objects, which were read "
                "as JSON text. Give the part that is meant a field of its own, and name that in "
                f"{key}.",
                DataWarning,
            )


def _notify_of_total(table: Table, text: int, path: Path) -> None:
    if _labels.label_key(table.rows[-1][text]).rstrip(":") in ("total", "grand total", "sum"):
        where = table.where(len(table.rows) - 1)
        notify(
            f"{path}: took {where} as a row. If it is the sheet's total, delete it.", DataWarning
        )


def _labels_by_cell(
    cells: list[str], layout: str, options: ReadOptions, path: Path
) -> dict[str, str]:
    """Returns the label that each distinct cell stands for."""
    if layout == "classification":
        return _classes_by_cell(cells, options, path)
    if layout == MULTI_LABEL:
        return _label_lists_by_cell(cells, options, path)
    if layout == "code":  # a program's spaces count
        return {cell: cell for cell in set(cells)}
    return {cell: cell.strip() for cell in set(cells)}


def _classes_by_cell(cells: list[str], options: ReadOptions, path: Path) -> dict[str, str]:
    unwrapped = {cell: cell for cell in set(cells)}
    if options.multi_label is None:
        for cell in unwrapped.keys() - options.classes:
            items = list_items(cell)
            if items is not None and len(items) == 1:  # ["spam"] is the class "spam"
                unwrapped[cell] = items[0]
    names = _labels.names_of([unwrapped[cell] for cell in cells], options.classes, path)
    names_by_key = {_labels.label_key(name): name for name in sorted(names.values())}
    _labels.notify_of_odd_classes(names_by_key, options, path)
    return {cell: names[label] for cell, label in unwrapped.items()}


def _label_lists_by_cell(cells: list[str], options: ReadOptions, path: Path) -> dict[str, str]:
    """Returns each cell's labels as a sorted JSON list."""
    lists = label_lists(cells)
    every_label = [label for cell in cells for label in lists[cell]]
    names = _labels.names_of(every_label, options.classes, path)
    return {
        cell: json.dumps(sorted({names[label] for label in labels}))
        for cell, labels in lists.items()
    }


def _complete_rows(
    table: Table, roles: Roles, label: int, options: ReadOptions, path: Path
) -> tuple[Table, dict[str, Any]]:
    """Returns the rows that have a label and a text, and a record of those that were left out."""
    cells = table.cells(label)
    marks = _labels.placeholders(cells, options, roles.layout, path)
    missing = {cell for cell in set(cells) if _labels.label_key(cell) in marks}
    no_label = [index for index, cell in enumerate(cells) if cell in missing]
    no_text = [index for index in _without_text(table, roles.texts) if cells[index] not in missing]
    dropped = {*no_label, *no_text}
    if len(dropped) == len(cells):
        message = (
            f"No row of {path} has both a text in column {table.columns[roles.texts[0]]!r} and a "
            f"label in column {table.columns[label]!r}. Set data.text or data.label."
        )
        if table.how.get("format") == "xlsx":
            message += " A formula has no value until a spreadsheet program saves the file."
        raise DataError(message)
    _notify_of_dropped_rows(table, no_label, "label", path)
    _notify_of_dropped_rows(table, no_text, "text", path)
    if dropped:
        table = table.only(index for index in range(len(cells)) if index not in dropped)
    _notify_of_half_pairs(table, roles.texts, path)

    left_out: dict[str, Any] = {
        "rows_without_label": len(no_label),
        "rows_without_text": len(no_text),
    }
    marks_found = sorted(set(map(_labels.label_key, missing)) - {""})
    if marks_found:
        left_out["no_label"] = marks_found
    return table, left_out


def _notify_of_dropped_rows(table: Table, rows: list[int], lacking: str, path: Path) -> None:
    if rows:
        notify(
            f"{path}: left out {len(rows)} row(s) with no {lacking}, from {table.where(rows[0])}.",
            DataWarning,
        )


def _notify_of_half_pairs(table: Table, texts: list[int], path: Path) -> None:
    halves = sum(not all(row[column].strip() for column in texts) for row in table.rows)
    if halves:
        notify(f"{path}: {halves} row(s) have only one of their two texts.", DataWarning)


def _without_text(table: Table, texts: list[int]) -> list[int]:
    """Returns the indices of the rows whose one or two texts are all blank."""
    first = texts[0]
    last = texts[-1]
    return [
        index
        for index, row in enumerate(table.rows)
        if not row[first].strip() and not row[last].strip()
    ]


def domain_name(path: Path) -> str:
    """Returns the file's name without the suffixes of its format: "books" for books.csv.gz."""
    name = Path(path.name.removesuffix(".gz"))
    return name.stem if name.suffix.lower() in _SUFFIXES else name.name
