"""From a table to examples."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from arpo.data import _columns, _labels, _layouts
from arpo.data._limits import check_row_lengths
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, notify
from arpo.types import Example

_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx")


def examples_of(
    table: Table, options: ReadOptions, path: Path, *, labelled: bool
) -> tuple[list[Example], dict[str, Any]]:
    """The rows, and which column played which part."""
    if not table.rows:
        raise DataError(f"{path} has no rows.")
    check_row_lengths(table.rows, path)
    layout = options.layout or _layouts.detect(table, options, path)
    options = _layouts.roles(table, options if labelled else replace(options, label=None), layout)
    label = _columns.named_label_column(table, options, path) if labelled else None
    domain = None
    if options.domain:
        domain = _columns.find_column(table, options.domain, "data.domain", path)
    taken = {index for index in (label, domain) if index is not None}
    texts = _columns.text_columns(table, options, taken, path)
    if labelled and label is None:
        label = _columns.guess_label_column(table, taken | set(texts), path)
    how = {"task": layout, "text": [table.columns[index] for index in texts], "label": None}

    names: dict[str, str] = {}
    if label is not None:
        table, counts = _complete_rows(table, texts, label, options, layout, path)
        how |= {"label": table.columns[label], **counts}
        cells = [row[label] for row in table.rows]
        names = {cell: cell if layout == "code" else cell.strip() for cell in set(cells)}
        if layout == "classification":
            spelled = _labels.spellings(cells, path)
            names = {cell: spelled[_labels.label_key(cell)] for cell in names}

    own_domain = domain_name(path)
    examples = [
        Example(
            text=row[texts[0]].strip(),
            label=None if label is None else names[row[label]],
            domain=own_domain if domain is None else row[domain].strip() or own_domain,
            pair=row[texts[1]].strip() if len(texts) == 2 else None,
        )
        for row in table.rows
    ]
    return _layouts.complete(layout, examples, table, texts, path), how


def _complete_rows(
    table: Table, texts: list[int], label: int, options: ReadOptions, layout: str, path: Path
) -> tuple[Table, dict[str, Any]]:
    """Those that have a label and a text, and the counts of those that do not."""
    cells = [row[label] for row in table.rows]
    # In any other task, -1 may well be the answer.
    given = options.no_label if layout == "classification" else options.no_label or ()
    marks = _labels.placeholders(cells, given, path)
    missing = {cell for cell in set(cells) if _labels.label_key(cell) in marks}
    labelled = [row for row in table.rows if row[label] not in missing]
    rows = [row for row in labelled if any(row[index].strip() for index in texts)]
    if not rows:
        raise DataError(
            f"No row of {path} has both a text and a label in column {table.columns[label]!r}."
        )
    counts = {"label": len(cells) - len(labelled), "text": len(labelled) - len(rows)}
    for what, count in counts.items():
        if count:
            notify(f"{path}: left out {count} row(s) with no {what}.")
    if halves := sum(not all(row[index].strip() for index in texts) for row in rows):
        notify(f"{path}: {halves} row(s) have only one of their two texts.")
    return replace(table, rows=rows), {f"rows_without_{what}": n for what, n in counts.items()}


def domain_name(path: Path) -> str:
    name = Path(path.name.removesuffix(".gz"))
    return name.stem if name.suffix.lower() in _SUFFIXES else name.name
