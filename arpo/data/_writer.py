"""Writes a table again with columns added, in the format that the file's name asks for.

Each cell keeps its type where the format has one. A text never becomes a formula.
"""

import contextlib
import csv
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from arpo.data._columns import column_key
from arpo.data._table import Table
from arpo.data._values import as_json, as_sheet_value, as_text, typed_rows
from arpo.errors import DataError, DataWarning, notify, unknown

Rows = Sequence[Sequence[Any]]
Write = Callable[[Table, Rows], None]

# East Asian Excel also runs the full-width signs.
_FORMULA = re.compile(
    r"[\t\r]|\s*[=@\uff1d\uff20\uff0b\uff0d]|\s*[+-](?!\d*[.,]?\d+(?:[eE][+-]?\d+)?\s*\Z|\s*\Z)"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MOST_SHEET_ROWS = 2**20
_MOST_CELL_CHARACTERS = 2**15 - 1


def check_table_format(path: Path) -> None:
    """Raises `DataError` unless `table_writer` can write a file of that name."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise DataError(f"Cannot write {path}. {unknown('kind of file', suffix, _WRITERS)}")


@contextlib.contextmanager
def table_writer(path: Path) -> Iterator[Callable[[Table, Sequence[Mapping[str, Any]]], None]]:
    """Yields a function that writes a block of rows, given the cells to add to each.

    The rows go to a temporary file, which replaces `path` only once it is whole.
    """
    check_table_format(path)
    suffix = path.suffix.lower()
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with contextlib.ExitStack() as stack:
            write_block: Write | None = None

            def write(table: Table, added: Sequence[Mapping[str, Any]]) -> None:
                nonlocal write_block
                if write_block is None:
                    names = [*table.names, *_unused_names(list(added[0]), table.names)]
                    write_block = stack.enter_context(_WRITERS[suffix](partial, names, path))
                if suffix != ".jsonl":
                    _notify_of_late_fields(table, path)
                write_block(table, [list(cells.values()) for cells in added])

            path.parent.mkdir(parents=True, exist_ok=True)
            yield write
        partial.replace(path)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
    except RecursionError:
        raise DataError(f"Cannot write {path}: a cell is nested too deeply.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _unused_names(added: Sequence[str], present: Sequence[str]) -> list[str]:
    """Returns names for the added columns that hide no column of the input, such as its label."""
    taken = {name.strip().casefold() for name in present}
    names = []
    for name in added:
        while name.casefold() in taken:
            name = f"predicted_{name}" if name.isalpha() else f"{name}_"
        taken.add(name.casefold())
        names.append(name)
    return names


def _distinct(names: Sequence[str], path: Path) -> list[str]:
    """Renames duplicate columns, for a format that finds a cell by its column's name."""
    distinct: list[str] = []
    for name in names:
        new_name = name
        while new_name in distinct or (new_name != name and new_name in names):
            new_name += "_"
        if new_name != name:
            notify(
                f"{path} cannot hold two columns named {name!r}, so one is {new_name!r}. "
                "CSV and .xlsx keep both names.",
                DataWarning,
            )
        distinct.append(new_name)
    return distinct


def _notify_of_late_fields(table: Table, path: Path) -> None:
    fields = {name for row in table.originals if isinstance(row, Mapping) for name in row}
    known = set(map(column_key, table.columns))
    late = sorted(name for name in fields if column_key(name) not in known)
    if late:
        notify(
            f"{path}: left out the field(s) {late[:9]}, which the first records lack. To keep "
            "them, write .jsonl, or add them to the first record.",
            DataWarning,
        )


@contextlib.contextmanager
def _delimited_writer(file: Path, names: Sequence[str], path: Path) -> Iterator[Write]:
    escaped = 0

    def safe_text(value: Any) -> str:
        nonlocal escaped
        text = as_text(value)
        if isinstance(value, str | bytes) and _FORMULA.match(text):
            escaped += 1
            return f"'{text}"
        return text

    def write(table: Table, added: Rows) -> None:
        for values, answers in zip(typed_rows(table), added, strict=True):
            writer.writerow(map(safe_text, [*values, *answers]))

    # Without a byte-order mark, Excel takes UTF-8 for the local code page.
    with file.open("w", newline="", encoding="utf-8-sig", errors="replace") as stream:
        delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
        writer = csv.writer(stream, delimiter=delimiter)
        writer.writerow(map(safe_text, names))
        yield write
    if escaped:
        notify(
            f"{path}: put ' before {escaped} cell(s) that a spreadsheet would run as a formula. "
            "The other formats keep every cell as it is.",
            DataWarning,
        )


@contextlib.contextmanager
def _json_lines_writer(file: Path, names: Sequence[str], path: Path) -> Iterator[Write]:
    names = _distinct(names, path)

    def write(table: Table, added: Rows) -> None:
        columns = names[: len(table.columns)]
        answer_names = names[len(table.columns) :]
        records = table.originals
        if not records or not isinstance(records[0], Mapping):
            records = [dict(zip(columns, values, strict=True)) for values in typed_rows(table)]
        for record, answers in zip(records, added, strict=True):
            # A late record may have a field that the first ones lack.
            fields = zip(_unused_names(answer_names, list(record)), answers, strict=True)
            stream.write(as_json({**record, **dict(fields)}) + "\n")

    with file.open("w", encoding="utf-8") as stream:
        yield write


@contextlib.contextmanager
def _parquet_writer(file: Path, names: Sequence[str], path: Path) -> Iterator[Write]:
    from arpo.data._parquet_writer import ParquetBlocks

    with contextlib.closing(ParquetBlocks(file, _distinct(names, path))) as blocks:
        yield blocks.write
        blocks.finish()


@contextlib.contextmanager
def _workbook_writer(file: Path, names: Sequence[str], path: Path) -> Iterator[Write]:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("answers")
    row_count = 0

    def as_cell(value: Any) -> Any:
        value = as_sheet_value(value)
        if not isinstance(value, str):
            return value
        value = _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(value) > _MOST_CELL_CHARACTERS:
            raise DataError(
                f"Row {row_count} has a text too long for {path}. Write CSV or Parquet."
            )
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # a string, even if it starts with "="
        return cell

    def append(values: Sequence[Any]) -> None:
        nonlocal row_count
        row_count += 1
        if row_count > _MOST_SHEET_ROWS:
            raise DataError(f"There are too many rows for {path}. Write CSV or Parquet.")
        sheet.append(list(map(as_cell, values)))

    def write(table: Table, added: Rows) -> None:
        for values, answers in zip(typed_rows(table), added, strict=True):
            append([*values, *answers])

    try:
        append(names)
        yield write
    finally:
        book.save(file)


# Each takes the temporary file, the column names and the final path, and yields a `Write`.
_WRITERS: dict[str, Any] = {
    ".csv": _delimited_writer,
    ".tsv": _delimited_writer,
    ".jsonl": _json_lines_writer,
    ".parquet": _parquet_writer,
    ".xlsx": _workbook_writer,
}
