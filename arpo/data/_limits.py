"""How much is read. Each limit is far above real use, and below them time and memory are linear."""

from pathlib import Path

from arpo.errors import DataError

MOST_BYTES = 2**30  # after decompression
MOST_ROW_CHARACTERS = 2**22
MOST_COLUMNS = 4096
MOST_CELLS = 10**8


def check_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise DataError(f"{path} holds over {MOST_BYTES >> 20} MiB, the most that is read.")


def check_shape(rows: int, columns: int, path: Path) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise DataError(
            f"{path} has {rows:,} rows of {columns:,} columns. At most {MOST_COLUMNS:,} columns "
            f"and {MOST_CELLS:,} cells are read."
        )


def check_row_lengths(rows: list[list[str]], path: Path) -> None:
    for number, row in enumerate(rows, 1):
        if sum(map(len, row)) > MOST_ROW_CHARACTERS:
            raise DataError(
                f"{path}: row {number} has over {MOST_ROW_CHARACTERS:,} characters, the most that "
                "is read. Is a quote left open, or are the line ends missing?"
            )
