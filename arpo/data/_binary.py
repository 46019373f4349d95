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
        records, size, how = [], 0, {"format": "parquet"}
        for batch in parquet.iter_batches(_UNPACKED_ROWS):
            unpacked = batch.to_pylist()
            texts = sum(len(v) for record in unpacked for v in record.values() if type(v) is str)
            size += max(batch.nbytes, texts)
            check_expansion(size, path)
            records += with_class_names(unpacked, names)
            if len(records) >= _PARQUET_ROWS:
                yield table_of(records, path, dict(how))
                records = []
        if records:
            yield table_of(records, path, dict(how))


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


def _filled_cells(sheet: Any, path: Path) -> Iterator[tuple[int, dict[int, str]]]:
    """By row and column number. `iter_rows` would make every empty cell up to the furthest one."""
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet._reader import WorkSheetParser

    book, size = sheet.parent, 0
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source, sheet._shared_strings, True, book.epoch, book._date_formats
        )
        for number, cells in parser.parse():
            texts = {own["column"]: cell(own["value"]) for own in cells}
            size += sum(map(len, texts.values()))
            check_expansion(size, path)  # many cells can share one long string
            texts = {at: cell(unescape(text)) for at, text in texts.items()}
            if texts := {at: t.replace("\r\n", "\n") for at, t in texts.items() if t.strip()}:
                yield number, texts


def _sheet_table(
    name: str, cells: dict[int, dict[int, str]], path: Path, options: ReadOptions
) -> Table:
    """Empty rows and columns are no part of it."""
    used = sorted({column for row in cells.values() for column in row})
    check_shape(len(cells), len(used), path, sum(map(len, cells.values())))
    rows: list[Row] = [(n, [row.get(column, "") for column in used]) for n, row in cells.items()]
    header, rows = split_header(rows, path, options)
    how: dict[str, object] = {"format": "xlsx", "section": name}
    return table_of_rows(header, without_repeats(rows, header, path), len(used), how)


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
