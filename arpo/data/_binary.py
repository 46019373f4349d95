"""Reads Parquet files and .xlsx spreadsheets."""

import contextlib
import io
import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from arpo.data._header import Row, split_header, table_of_rows, without_repeated_headers
from arpo.data._limits import check_bytes, check_expansion, check_shape
from arpo.data._records import cell_text, table_of, with_class_names
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError

# The first bytes of each format.
PARQUET = b"PAR1\x15"
ZIP = b"PK\x03\x04"
OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_PARQUET_ROWS = 2048
# One long value can be stored once and fill every row, so few rows are unpacked at a time.
_UNPACKED_ROWS = 32


def read_binary(content: bytes, path: Path, options: ReadOptions) -> dict[str, Table] | None:
    """Returns each sheet's table by name, or None if the file is of neither format.

    A Parquet file has one table, whose name is "".
    """
    if content.startswith(OLD_EXCEL):
        raise DataError(f"{path} is an old or locked spreadsheet. Save it as .xlsx or CSV.")
    if content.startswith(ZIP):
        return _sheets(content, path, options)
    if content.startswith(PARQUET):
        return {"": _whole_parquet_table(content, path)}
    return None


def parquet_tables(file: BinaryIO, path: Path) -> Iterator[Table]:
    """Yields a Parquet file in blocks of `_PARQUET_ROWS` rows."""
    import pyarrow.parquet

    with _explained(path, "Parquet"):
        parquet = pyarrow.parquet.ParquetFile(file)
        class_names = _class_names(parquet.schema_arrow)
        check_expansion(_declared_size(parquet.metadata), path)
        size = 0
        batches: list[Any] = []
        records: list[dict[str, Any]] = []
        for batch in parquet.iter_batches(_UNPACKED_ROWS):
            unpacked = batch.to_pylist()
            size += max(batch.nbytes, _count_characters(unpacked))
            check_expansion(size, path)
            batches.append(batch)
            records += with_class_names(unpacked, class_names)
            if len(records) >= _PARQUET_ROWS:
                yield _parquet_table(batches, records, path)
                batches = []
                records = []
        if records:
            yield _parquet_table(batches, records, path)


def _whole_parquet_table(content: bytes, path: Path) -> Table:
    whole = Table(columns=[], rows=[])
    size = 0
    for block in parquet_tables(io.BytesIO(content), path):
        whole.columns = block.columns
        whole.how = block.how
        whole.rows += block.rows
        size += sum(len(text) + 1 for row in block.rows for text in row)
        check_bytes(size, path)
        check_shape(len(whole.rows), len(whole.columns), path)
    return whole


def _class_names(schema: Any) -> dict[str, list[str] | None]:
    """Returns the class names that Hugging Face `datasets` stored for each column."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = stored.get("info", {}).get("features", {})
    return {
        column: feature.get("names")
        for column, feature in features.items()
        if isinstance(feature, dict)
    }


def _declared_size(metadata: Any) -> int:
    """Returns the unpacked bytes that the file's footer declares, and at least one for a cell."""
    groups = (metadata.row_group(index) for index in range(metadata.num_row_groups))
    size = sum(group.total_byte_size for group in groups)
    return max(size, metadata.num_rows * metadata.num_columns)


def _count_characters(records: list[dict[str, Any]]) -> int:
    return sum(len(value) for record in records for value in record.values() if type(value) is str)


def _parquet_table(batches: list[Any], records: list[dict[str, Any]], path: Path) -> Table:
    import pyarrow

    table = table_of(records, path, {"format": "parquet"})
    arrow = pyarrow.Table.from_batches(batches)
    # The two differ where nested records were flattened, as SQuAD's questions are.
    if table.columns == arrow.column_names and len(table.rows) == len(records):
        table.arrow = arrow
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
    """Yields the number of each row that has values, and those values by column number.

    This uses openpyxl's parser, since `iter_rows` makes every empty cell up to the furthest one.
    """
    from openpyxl.utils.escape import unescape
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    size = 0
    with sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for number, cells in parser.parse():
            values = {entry["column"]: entry["value"] for entry in cells}
            size += sum(len(cell_text(value)) for value in values.values())
            check_expansion(size, path)  # many cells can share one long string
            for column, value in values.items():
                if isinstance(value, str):
                    values[column] = unescape(value).replace("\r\n", "\n")
            filled = {column: value for column, value in values.items() if cell_text(value).strip()}
            if filled:
                yield number, filled


def _sheet_table(
    name: str, cells: dict[int, dict[int, Any]], path: Path, options: ReadOptions
) -> Table:
    """Returns a sheet's table, without its empty rows and columns."""
    columns = sorted({column for row in cells.values() for column in row})
    check_shape(len(cells), len(columns), path, values=sum(map(len, cells.values())))
    values = {number: [row.get(column) for column in columns] for number, row in cells.items()}
    rows: list[Row] = [(number, list(map(cell_text, row))) for number, row in values.items()]
    header, rows = split_header(rows, path, options)
    rows = without_repeated_headers(rows, header, path)
    table = table_of_rows(header, rows, len(columns), {"format": "xlsx", "section": name})
    table.originals = [values[number] for number in table.lines]
    return table


@contextlib.contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    """Turns any error in the block into a `DataError` that names the file."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # the libraries raise every sort of error on a damaged file
        raise DataError(
            f"{path} does not read as {kind}: {error}. Save it as CSV, TSV or JSON Lines."
        ) from error
