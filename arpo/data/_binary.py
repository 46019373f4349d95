"""Parquet files and spreadsheets."""

import contextlib
import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from arpo.data._header import Row, split_header, table_of_rows, without_repeats
from arpo.data._limits import check_bytes, check_expansion, check_shape
from arpo.data._records import cell, table_of, with_class_names
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError

PARQUET, ZIP, OLD_EXCEL = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PARQUET_ROWS = 2048
# One long value can be stored once and fill every row, so few rows are unpacked at a time.
_UNPACKED_ROWS = 32


def read_binary(content: bytes, path: Path, options: ReadOptions) -> dict[str, Table] | None:
    """Each sheet's table, where a Parquet file is the one section "". None for any other file."""
    if content.startswith(OLD_EXCEL):
        raise DataError(f"{path} is an old or locked spreadsheet. Save it as .xlsx or CSV.")
    if content.startswith(ZIP):
        return _sheets(content, path, options)
    if not content.startswith(PARQUET):
        return None
    whole, size = Table([], [], {}), 0
    for part in parquet_tables(io.BytesIO(content), path):
        whole.columns, whole.how = part.columns, part.how
        whole.rows += part.rows
        size += sum(len(text) + 1 for row in part.rows for text in row)
        check_bytes(size, path)
        check_shape(len(whole.rows), len(whole.columns), path)
    return {"": whole}


def parquet_tables(file: BinaryIO, path: Path) -> Iterator[Table]:
    import pyarrow.parquet

    with _explained(path, "Parquet"):
        parquet = pyarrow.parquet.ParquetFile(file)
        stored = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = stored.get("info", {}).get("features", {})
        names = {k: f.get("names") for k, f in features.items() if isinstance(f, dict)}
        metadata = parquet.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        check_expansion(max(size, metadata.num_rows * metadata.num_columns), path)
        size = 0
        batches: list[Any] = []
        records: list[dict[str, Any]] = []
        for batch in parquet.iter_batches(_UNPACKED_ROWS):
            unpacked = batch.to_pylist()
            texts = sum(len(v) for record in unpacked for v in record.values() if type(v) is str)
            size += max(batch.nbytes, texts)
            check_expansion(size, path)
            batches.append(batch)
            records += with_class_names(unpacked, names)
            if len(records) >= _PARQUET_ROWS:
                yield _parquet_table(batches, records, path)
                batches = []
                records = []
        if records:
            yield _parquet_table(batches, records, path)


def _parquet_table(batches: list[Any], records: list[dict[str, Any]], path: Path) -> Table:
    import pyarrow

    table = table_of(records, path, {"format": "parquet"})
    arrow = pyarrow.Table.from_batches(batches)
    if table.columns == arrow.column_names and len(table.rows) == len(records):
        table.arrow = arrow  # unless questions were taken out of their passages, say
    return table


def _sheets(content: bytes, path: Path, options: ReadOptions) -> dict[str, Table]:
    import openpyxl

    with (
        _explained(path, "an .xlsx spreadsheet"),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        check_bytes(size, path)
        check_expansion(size, path)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        sheets = {sheet.title: dict(_filled_cells(sheet, path)) for sheet in book.worksheets}
    tables = {
        name: _sheet_table(name, rows, path, options) for name, rows in sheets.items() if rows
    }
    return tables or {"": Table([], [])}


def _filled_cells(sheet: Any, path: Path) -> Iterator[tuple[int, dict[int, Any]]]:
    """By row and column number. `iter_rows` would make every empty cell up to the furthest one."""
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    size = 0
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            True,
            book.epoch,
            book._date_formats,
            book._timedelta_formats,
        )
        for number, cells in parser.parse():
            values = {entry["column"]: entry["value"] for entry in cells}
            size += sum(len(cell(value)) for value in values.values())
            check_expansion(size, path)  # many cells can share one long string
            for column, value in values.items():
                if isinstance(value, str):
                    values[column] = unescape(value).replace("\r\n", "\n")
            filled = {column: value for column, value in values.items() if cell(value).strip()}
            if filled:
                yield number, filled


def _sheet_table(
    name: str, cells: dict[int, dict[int, Any]], path: Path, options: ReadOptions
) -> Table:
    """Empty rows and columns are no part of it."""
    used = sorted({column for row in cells.values() for column in row})
    check_shape(len(cells), len(used), path, sum(map(len, cells.values())))
    values = {number: [row.get(column) for column in used] for number, row in cells.items()}
    rows: list[Row] = [(number, list(map(cell, row))) for number, row in values.items()]
    header, rows = split_header(rows, path, options)
    how: dict[str, object] = {"format": "xlsx", "section": name}
    table = table_of_rows(header, without_repeats(rows, header, path), len(used), how)
    table.originals = [values[number] for number in table.lines]
    return table


@contextlib.contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # the libraries raise every sort of error on a damaged file
        raise DataError(
            f"{path} does not read as {kind}: {error}. Save it as CSV, TSV or JSON Lines."
        ) from error
