"""From a table to examples."""

import json
from pathlib import Path
from typing import Any

from arpo.data import _labels, _layouts
from arpo.data._limits import check_row_lengths
from arpo.data._multi_label import MULTI_LABEL, label_lists, listed
from arpo.data._roles import Roles, find_roles
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify
from arpo.types import Example

_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


def examples_of(
    table: Table, options: ReadOptions, path: Path, *, labelled: bool
) -> tuple[list[Example], dict[str, Any]]:
    """The rows, and which column played which part."""
    if not table.rows:
        raise DataError(f"{path} has no rows.")
    check_row_lengths(table, path)
    layout, texts, label, domain = roles = find_roles(table, options, path, labelled=labelled)

    def name(column: int | None) -> str | None:
        """One that `data.text` or `data.label` would find again."""
        if column is None:
            return None
        title = table.columns[column]
        return title if title and table.columns.count(title) == 1 else str(column)

    how = {"task": layout, "text": list(map(name, texts)), "label": name(label)}
    if domain is not None:
        how["domain"] = name(domain)
    if layout == "classification" and not table.how.get("delimiter"):
        _notify_of_nests(table, roles, path)
    names: dict[str, str] = {}
    if label is not None:
        table, counts = _complete_rows(table, roles, label, options, path)
        how |= counts
        names = _label_names(table.cells(label), layout, options, path)
        _notify_of_total(table, texts[0], path)
    elif empty := _without_text(table, texts):
        notify(
            f"{path}: {len(empty)} row(s) have no text, from {table.where(empty[0])}.", DataWarning
        )

    file_domain = domain_name(path)
    examples = [
        Example(
            text=row[texts[0]].strip(),
            label=None if label is None else names[row[label]],
            domain=file_domain if domain is None else row[domain].strip() or file_domain,
            pair=row[texts[1]].strip() if len(texts) == 2 else None,
        )
        for row in table.rows
    ]
    return _layouts.complete(layout, examples, table, texts, path), how


def _notify_of_nests(table: Table, roles: Roles, path: Path) -> None:
    """A nested field reaches the table as JSON, which is seldom what was meant."""
    starts: dict[int | None, tuple[str, ...]] = dict.fromkeys(roles.texts, ('{"', '["', '[{"'))
    for column, openings in (starts | {roles.label: ('{"', '[{"')}).items():
        if column is not None and table.rows[0][column].startswith(openings):
            notify(
                f"{path}: column {table.columns[column]!r} holds lists or objects, which were read "
                "as JSON text. Give the part that is meant a field of its own, and name that in "
                f"data.{'label' if column == roles.label else 'text'}.",
                DataWarning,
            )


def _notify_of_total(table: Table, text: int, path: Path) -> None:
    if _labels.label_key(table.rows[-1][text]).rstrip(":") in ("total", "grand total", "sum"):
        where = table.where(len(table.rows) - 1)
        notify(
            f"{path}: took {where} as a row. If it is the sheet's total, delete it.", DataWarning
        )


def _label_names(cells: list[str], layout: str, options: ReadOptions, path: Path) -> dict[str, str]:
    """Each cell's label. Several are a JSON list."""
    if layout == MULTI_LABEL:
        lists = label_lists(cells)
        every = [name for cell in cells for name in lists[cell]]
        names = _labels.names_of(every, options.classes, path)
        return {
            cell: json.dumps(sorted({names[name] for name in parts}))
            for cell, parts in lists.items()
        }
    if layout != "classification":
        return {cell: cell if layout == "code" else cell.strip() for cell in set(cells)}
    bare = {cell: cell for cell in set(cells)}
    if options.multi_label is None:
        lists = {cell: listed(cell) or [] for cell in bare if cell not in options.classes}
        bare |= {cell: parts[0] for cell, parts in lists.items() if len(parts) == 1}
    names = _labels.names_of([bare[cell] for cell in cells], options.classes, path)
    spelled = {_labels.label_key(name): name for name in sorted(names.values())}
    _labels.notify_of_odd_classes(spelled, options, path)
    return {cell: names[label] for cell, label in bare.items()}


def _complete_rows(
    table: Table, roles: Roles, label: int, options: ReadOptions, path: Path
) -> tuple[Table, dict[str, Any]]:
    """Those that have a label and a text, and the counts of those that do not."""
    cells = table.cells(label)
    marks = _labels.placeholders(cells, options, roles.layout, path)
    missing = {cell for cell in set(cells) if _labels.label_key(cell) in marks}
    without = {"label": [index for index, cell in enumerate(cells) if cell in missing]}
    without["text"] = [i for i in _without_text(table, roles.texts) if cells[i] not in missing]
    dropped = {*without["label"], *without["text"]}
    if len(dropped) == len(cells):
        formulas = " A formula has no value until a spreadsheet program saves the file."
        raise DataError(
            f"No row of {path} has both a text in column {table.columns[roles.texts[0]]!r} and a "
            f"label in column {table.columns[label]!r}. Set data.text or data.label."
            + (formulas if table.how.get("format") == "xlsx" else "")
        )
    for what, rows in without.items():
        if rows:
            notify(
                f"{path}: left out {len(rows)} row(s) with no {what}, from {table.where(rows[0])}.",
                DataWarning,
            )
    if dropped:
        table = table.only(index for index in range(len(cells)) if index not in dropped)
    if halves := sum(not all(row[index].strip() for index in roles.texts) for row in table.rows):
        notify(f"{path}: {halves} row(s) have only one of their two texts.", DataWarning)
    counts: dict[str, Any] = {f"rows_without_{what}": len(rows) for what, rows in without.items()}
    found = sorted(set(map(_labels.label_key, missing)) - {""})
    return table, counts | ({"no_label": found} if found else {})


def _without_text(table: Table, texts: list[int]) -> list[int]:
    first, last = texts[0], texts[-1]
    return [i for i, row in enumerate(table.rows) if not (row[first].strip() or row[last].strip())]


def domain_name(path: Path) -> str:
    name = Path(path.name.removesuffix(".gz"))
    return name.stem if name.suffix.lower() in _SUFFIXES else name.name
