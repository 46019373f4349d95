"""Delimited text: finds the delimiter, the quoting, any title lines and the header."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from arpo.data import _columns
from arpo.data._limits import check_shape
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, notify

_DELIMITERS = "\t,;|"
_MOST_TITLE_ROWS = 10
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)

Row = tuple[int, list[str]]  # its line number, and its cells


@dataclass
class _Reading:
    """The file as one delimiter and quoting rule would have it."""

    delimiter: str
    quoting: bool
    rows: list[Row]
    width: int
    titles: int
    misfits: list[Row]
    short: int  # rows that lack their last cell

    @property
    def faults(self) -> int:
        return len(self.misfits) + self.short


def read_delimited(
    text: str, path: Path, options: ReadOptions, *, labelled: bool, first_line: int = 1
) -> Table:
    delimiters = (options.delimiter or "").replace("\\t", "\t") or _DELIMITERS
    if options.delimiter and len(delimiters) != 1:
        raise DataError(f"data.delimiter must be one character, got {options.delimiter!r}.")
    if hint := _SEPARATOR_LINE.match(text):
        text, delimiters = "\n" + text[hint.end() :], hint[1]
    readings = [
        r
        for delimiter in delimiters
        if delimiter in text and (r := _read(text, delimiter, options, path))
    ]
    if not labelled and len(delimiters) > 1:
        readings = [reading for reading in readings if not _is_prose(reading, options)]
    if not readings:
        return _with_header(read_lines(text, path), options, {"format": "lines"})

    def merit(reading: _Reading) -> tuple[bool, bool, float]:
        named = _columns.is_named_header(reading.rows[0][1], options)
        return (
            named,
            reading.delimiter == "\t",
            -(reading.faults + reading.titles) / len(reading.rows),
        )

    best = max(readings, key=merit)
    if best.misfits:
        line, cells = best.misfits[0]
        raise DataError(
            f"{path}, line {line + first_line - 1}, has {len(cells)} fields split at "
            f"{best.delimiter!r}, where other rows have {best.width} ({len(best.misfits)} such "
            "rows). Put a text that holds the delimiter in double quotes and close every quote, "
            "or set data.delimiter."
        )
    if best.titles:
        notify(f"{path}: skipped {best.titles} title line(s) above line {best.rows[0][0]}.")
    how = {"format": "delimited", "delimiter": best.delimiter, "quoting": best.quoting}
    return _with_header([cells for _, cells in best.rows], options, how)


def table_of_cells(
    rows: list[list[str]], path: Path, options: ReadOptions, how: dict[str, object]
) -> Table:
    """For a sheet, whose cells are split already. Empty rows and columns are no part of it."""
    rows = [row for row in rows if _filled(row)]
    used = sorted({index for row in rows for index, cell in enumerate(row) if cell.strip()})
    check_shape(len(rows), len(used), path)
    rows = [[row[index] if index < len(row) else "" for index in used] for row in rows]
    if titles := _header_line(rows, options):
        notify(f"{path}: skipped {titles} title line(s).")
    return _with_header(rows[titles:], options, how)


def _header_line(rows: list[list[str]], options: ReadOptions) -> int | None:
    """Where a header with known names is. Only it can vouch that what stands above is no data."""
    for index, cells in enumerate(rows[: _MOST_TITLE_ROWS + 1]):
        named = len(cells) > 1 and _columns.is_named_header(cells, options)
        if named and all(_filled(above) < _filled(cells) for above in rows[:index]):
            return index
    return None


def _read(text: str, delimiter: str, options: ReadOptions, path: Path) -> _Reading | None:
    lines = [(number, line.split(delimiter)) for number, line in enumerate(text.split("\n"), 1)]
    plain = _shape(lines, delimiter, False, options, path)
    if '"' not in text:
        return plain
    # Tab-separated files often use no quoting. They show it by a quote that CSV would have doubled.
    cells = (cell for _, row in lines for cell in row if '"' in cell)
    if delimiter == "\t" and plain and not plain.faults and not all(map(_QUOTED.fullmatch, cells)):
        return plain
    rows = _csv_rows(text, delimiter)
    if rows is None:
        return plain
    quoted = _shape(rows, delimiter, True, options, path)
    return plain if quoted and plain and plain.faults < quoted.faults else quoted


def _csv_rows(text: str, delimiter: str) -> list[Row] | None:
    limit = csv.field_size_limit(2**30)
    try:
        reader = csv.reader(
            io.StringIO(text, newline="\n"), delimiter=delimiter, strict=True, skipinitialspace=True
        )
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        return None
    finally:
        csv.field_size_limit(limit)


def _shape(
    rows: list[Row], delimiter: str, quoting: bool, options: ReadOptions, path: Path
) -> _Reading | None:
    rows = [row for row in rows if any(map(str.strip, row[1]))]
    if not rows:
        return None
    header = _header_line([cells for _, cells in rows[: _MOST_TITLE_ROWS + 1]], options)
    titles, usual = header or 0, Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    width = usual if header is None else len(rows[header][1])
    if width < 2:
        return None
    rows, misfits, short = rows[titles:], [], 0
    if header is not None:
        check_shape(len(rows), width, path)
    for line, cells in rows:
        # Under a header, a short row has just left its last cells empty.
        if any(map(str.strip, cells[width:])) or (
            len(cells) < width and (header is None or _filled(rows[0][1][len(cells) :]) > 1)
        ):
            misfits.append((line, cells))
        else:
            short += len(cells) < width
            cells[:] = cells[:width] + [""] * (width - len(cells))
    return _Reading(delimiter, quoting, rows, width, titles, misfits, short)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_prose(reading: _Reading, options: ReadOptions) -> bool:
    """Whether the supposed delimiter is just the punctuation in one text a line."""
    if reading.delimiter == "\t" or _columns.is_named_header(reading.rows[0][1], options):
        return False
    columns = zip(*(cells for _, cells in reading.rows), strict=False)
    return bool(reading.misfits) or not any(map(_columns.holds_labels, columns))


def read_lines(text: str, path: Path) -> list[list[str]]:
    quoted = _csv_rows(text, "\0") if ".csv" in path.name.lower() else None
    rows = [cells for _, cells in quoted] if quoted else [[line] for line in text.split("\n")]
    return [cells for cells in rows if _filled(cells)]


def _with_header(rows: list[list[str]], options: ReadOptions, how: dict[str, object]) -> Table:
    if not rows:
        return Table([], [], how)
    header = _columns.has_header(rows, options) if options.header is None else options.header
    how = how | {"header": header}
    if header:
        # Joined files repeat their header.
        return Table(
            [cell.strip() for cell in rows[0]], [row for row in rows if row != rows[0]], how
        )
    return Table([str(index) for index in range(len(rows[0]))], rows, how)
