"""Parquet files and spreadsheets."""

import contextlib
import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from arpo.data._delimited import table_of_cells
from arpo.data._limits import check_bytes, check_shape
from arpo.data._records import cell, table_of, with_class_names
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError

PARQUET, ZIP, OLD_EXCEL = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PARQUET_ROWS = 2048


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
        for batch in parquet.iter_batches(_PARQUET_ROWS):
            check_bytes(batch.nbytes, path)
            yield table_of(with_class_names(batch.to_pylist(), names), path, {"format": "parquet"})


def _sheets(content: bytes, path: Path, options: ReadOptions) -> dict[str, Table]:
    import openpyxl

    tables = {}
    with (
        _explained(path, "an .xlsx spreadsheet"),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        check_bytes(sum(part.file_size for part in parts), path)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs store a wrong size
            rows: list[list[str]] = []
            for values in sheet.iter_rows(values_only=True):
                rows.append(list(map(cell, values)))
                while rows[-1] and not rows[-1][-1]:
                    rows[-1].pop()
                check_shape(len(rows), len(rows[-1]), path)
            if any(rows):
                tables[sheet.title] = rows
    return {
        name: table_of_cells(rows, path, options, {"format": "xlsx", "section": name})
        for name, rows in tables.items()
    } or {"": Table([], [])}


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
