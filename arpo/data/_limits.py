"""How much is read. Each limit is far above real use, and below them time and memory are linear."""

from pathlib import Path

from arpo.data._table import Table
from arpo.errors import DataError

MOST_BYTES = 2**30  # after decompression
MOST_ROW_CHARACTERS = 2**22
MOST_COLUMNS = 4096
MOST_CELLS = 10**8
SAMPLE_ROWS = 2000  # what a column holds is judged on so many
# Beyond these sizes, a table must be in proportion to its file, so that a small file is cheap.
_FREE_BYTES, _MOST_EXPANSION = 2**21, 200
_FREE_CELLS, _MOST_CELLS_PER_VALUE = 5 * 10**6, 50


def check_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise DataError(f"{path} holds over {MOST_BYTES >> 20} MiB, the most that is read.")


def check_expansion(size: int, path: Path) -> None:
    """`size` is how many bytes the file has unpacked to so far."""
    if size > _FREE_BYTES and path.is_file() and size > _MOST_EXPANSION * path.stat().st_size:
        raise DataError(
            f"{path} unpacks to over {_MOST_EXPANSION} times its size, the most that is read. "
            "If it is sound, save it as plain CSV or JSON Lines."
        )


def check_shape(rows: int, columns: int, path: Path, values: int | None = None) -> None:
    """`values` counts the cells that the file holds, where it leaves out the empty ones."""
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
    if (longest := max(lengths, default=0)) > MOST_ROW_CHARACTERS:
        raise too_long(path, table.where(lengths.index(longest)))
    if table.how.get("format") != "memory":  # a passage is stored once for all its questions
        check_expansion(sum(lengths), path)


def too_long(path: Path, where: str) -> DataError:
    return DataError(
        f"{path}: {where} has over {MOST_ROW_CHARACTERS:,} characters, the most that is read. "
        "Is a quote left open, or are the line ends missing?"
    )
