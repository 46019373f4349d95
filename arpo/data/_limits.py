"""Limits on how much is read.

Each is far above real use, and below them time and memory are linear in the file's size.
"""

from pathlib import Path

from arpo.data._table import Table
from arpo.errors import DataError

MOST_BYTES = 2**30  # after decompression
MOST_ROW_CHARACTERS = 2**22
MOST_COLUMNS = 4096
MOST_CELLS = 10**8
SAMPLE_ROWS = 2000  # the rows by which a column's contents are judged
# Beyond these sizes, a table must be in proportion to its file, so that a small file is cheap.
_FREE_BYTES = 2**21
_MOST_EXPANSION = 200
_FREE_CELLS = 5 * 10**6
_MOST_CELLS_PER_VALUE = 50


def check_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise DataError(f"{path} holds over {MOST_BYTES >> 20} MiB, the most that is read.")


def check_expansion(size: int, path: Path) -> None:
    """Refuses a file that has unpacked to `size` bytes, if that is far more than it has on disk."""
    if size > _FREE_BYTES and path.is_file() and size > _MOST_EXPANSION * path.stat().st_size:
        raise DataError(
            f"{path} unpacks to over {_MOST_EXPANSION} times its size, the most that is read. "
            "If it is sound, save it as plain CSV or JSON Lines."
        )


def check_shape(rows: int, columns: int, path: Path, values: int | None = None) -> None:
    """Refuses a table that is too large, or too sparse.

    `values` is the number of filled cells, for a format that does not store the empty ones.
    """
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise DataError(
            f"{path} has {rows:,} rows of {columns:,} columns. At most {MOST_COLUMNS:,} columns "
            f"and {MOST_CELLS:,} cells are read."
        )
    if values is not None and rows * columns > max(_FREE_CELLS, _MOST_CELLS_PER_VALUE * values):
        raise DataError(
            f"{path} has only {values:,} values in {rows:,} rows of {columns:,} columns. Remove "
            "the columns that few rows have."
        )


def check_row_lengths(table: Table, path: Path) -> None:
    lengths = [sum(map(len, row)) for row in table.rows]
    longest = max(lengths, default=0)
    if longest > MOST_ROW_CHARACTERS:
        raise too_long(path, table.where(lengths.index(longest)))
    if table.how.get("format") != "memory":  # a passage is stored once for all its questions
        check_expansion(sum(lengths), path)


def too_long(path: Path, where: str) -> DataError:
    return DataError(
        f"{path}: {where} has over {MOST_ROW_CHARACTERS:,} characters, the most that is read. "
        "Is a quote left open, or are the line ends missing?"
    )
