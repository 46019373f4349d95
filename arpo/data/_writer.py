"""Writes a table in the format that its file's name asks for. A text never becomes a formula."""

import contextlib
import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from arpo.errors import DataError, notify, unknown

Rows = Sequence[Sequence[Any]]
Write = Callable[[Rows], None]

# East Asian Excel also runs the full-width signs.
_FORMULA = re.compile(
    r"[\t\r]|\s*[=@\uff1d\uff20\uff0b\uff0d]|\s*[+-](?!\d*[.,]?\d+(?:[eE][+-]?\d+)?\s*\Z|\s*\Z)"
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_MOST_SHEET_ROWS, _MOST_CELL_CHARACTERS = 2**20, 2**15 - 1


@contextlib.contextmanager
def table_writer(path: Path) -> Iterator[Callable[[Sequence[str], Rows], None]]:
    """Gives a function that takes the columns and some rows. The file ends whole, or absent."""
    suffix, partial = path.suffix.lower(), path.with_name(f"{path.name}.partial")
    if suffix not in _WRITERS:
        raise DataError(f"Cannot write {path}. {unknown('kind of file', suffix, _WRITERS)}")
    try:
        with contextlib.ExitStack() as stack:
            writers: list[Write] = []

            def write(columns: Sequence[str], rows: Rows) -> None:
                if not writers:
                    writers.append(stack.enter_context(_WRITERS[suffix](partial, columns, path)))
                writers[0](rows)

            path.parent.mkdir(parents=True, exist_ok=True)
            yield write
        partial.replace(path)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def _delimited(file: Path, columns: Sequence[str], path: Path) -> Iterator[Write]:
    marked = 0

    def as_text(cell: Any) -> Any:
        nonlocal marked
        risky = isinstance(cell, str) and bool(_FORMULA.match(cell))
        marked += risky
        return f"'{cell}" if risky else cell

    # Without a byte-order mark, Excel takes UTF-8 for the local code page.
    with file.open("w", newline="", encoding="utf-8-sig", errors="replace") as stream:
        writer = csv.writer(stream, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        writer.writerow(map(as_text, columns))
        yield lambda rows: writer.writerows(map(as_text, row) for row in rows)
    if marked:
        notify(
            f"{path}: put ' before {marked} cell(s) that a spreadsheet would run as a formula. "
            "The other formats keep every cell as it is."
        )


@contextlib.contextmanager
def _json_lines(file: Path, columns: Sequence[str], path: Path) -> Iterator[Write]:
    with file.open("w", encoding="utf-8") as stream:
        yield lambda rows: stream.writelines(
            json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows
        )


@contextlib.contextmanager
def _parquet(file: Path, columns: Sequence[str], path: Path) -> Iterator[Write]:
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        writers: list[Any] = []

        def write(rows: Rows) -> None:
            table = pyarrow.table(list(map(list, zip(*rows, strict=True))), names=list(columns))
            if not writers:
                writers.append(
                    stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                )
            writers[0].write_table(table)

        yield write


@contextlib.contextmanager
def _workbook(file: Path, columns: Sequence[str], path: Path) -> Iterator[Write]:
    import openpyxl

    book, count = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet("answers")

    def as_text(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        value = _CONTROL.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if len(value) > _MOST_CELL_CHARACTERS:
            raise DataError(f"Row {count} has a text too long for {path}. Write CSV or Parquet.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        return cell

    def write(rows: Rows) -> None:
        nonlocal count
        for row in rows:
            if (count := count + 1) > _MOST_SHEET_ROWS:
                raise DataError(f"There are too many rows for {path}. Write CSV or Parquet.")
            sheet.append(list(map(as_text, row)))

    try:
        write([columns])
        yield write
    finally:
        book.save(file)


_WRITERS: dict[str, Any] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
    ".xlsx": _workbook,
}
