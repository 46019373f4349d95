"""Parses delimited text, such as CSV and TSV. A row that does not fit the table is an error."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from arpo.data._dialect import Dialect, find_dialect
from arpo.data._header import (
    Row,
    commonest_width,
    count_filled,
    split_header,
    table_of_rows,
    without_repeated_headers,
)
from arpo.data._labels import is_numeric
from arpo.data._limits import MOST_ROW_CHARACTERS, SAMPLE_ROWS, check_shape, too_long
from arpo.data._prose import is_table_file
from arpo.data._stray_quotes import Spans, StrayQuotes
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)


def delimited_tables(
    blocks: Iterator[str], path: Path, options: ReadOptions, *, labelled: bool
) -> Iterator[Table]:
    """Yields about one table for each block. The first block settles the dialect and columns."""
    text = _first_block(blocks)
    separator_line = _SEPARATOR_LINE.match(text)  # Excel's "sep=;"
    if separator_line:
        text = "\n" + text[separator_line.end() :]
        options = replace(options, delimiter=separator_line[1])
    dialect = find_dialect(text, path, options, labelled=labelled)
    how: dict[str, object] = {"format": "lines"}
    if dialect.delimiter:
        has_quotes = bool(dialect.quote) and dialect.quote in text
        how = {"format": "delimited", "delimiter": dialect.delimiter, "quoting": has_quotes}

    batches = _parsed(itertools.chain([text], blocks), dialect, path)
    first_rows, first_spans = next(batches, ([], {}))
    is_prose = not dialect.delimiter and not is_table_file(path)
    header, first_rows = split_header(first_rows, path, options, prose=is_prose)
    sample_rows = without_repeated_headers(first_rows[:SAMPLE_ROWS], header, path)
    sample = [cells for _, cells in sample_rows]
    width = len(header) if header else commonest_width(sample)
    check_shape(len(first_rows), width, path)
    stray_quotes = StrayQuotes(sample, width, dialect.delimiter, options.classes)
    is_sts = dialect.delimiter == "\t" and not header and _has_sts_layout(sample, width)

    for rows, spans in itertools.chain([(first_rows, first_spans)], batches):
        rows = without_repeated_headers(rows, header, path)
        if width > 1 and not options.quoting:
            stray_quotes.check(spans, path)
        if is_sts:
            _leave_out_credits(rows, width, path)
        _require_width(rows, width, header, dialect.delimiter, path)
        yield table_of_rows(header, rows, width, how)


def _first_block(blocks: Iterator[str]) -> str:
    """Takes blocks until the quotes pair up, since half a quoted text looks like a stray quote."""
    text = next(blocks, "")
    while text.count('"') % 2 == 1 and len(text) < MOST_ROW_CHARACTERS:
        block = next(blocks, "")
        if not block:
            break
        text += block
    return text


def _parsed(
    blocks: Iterator[str], dialect: Dialect, path: Path
) -> Iterator[tuple[list[Row], Spans]]:
    """Yields the rows of about a block at a time, and the raw lines of those that span several."""
    row_lines: list[str] = []  # the lines that `csv` has read for the current row
    lines_available = 0  # in the blocks that have been opened so far

    def lines() -> Iterator[str]:
        nonlocal lines_available
        for block in blocks:
            lines_available += block.count("\n")
            # `csv` would end a row at a lone carriage return. Text has no NULs, so one stands in.
            for line in block.replace("\r", "\0").split("\n")[:-1]:
                row_lines.append(line)
                yield line + "\n"

    reader = csv.reader(
        lines(),
        delimiter=dialect.delimiter or "\udc00",  # which no decoded text holds
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=dialect.padded,
        strict=True,
    )
    while True:
        rows: list[Row] = []
        spans: Spans = {}
        start = reader.line_num + 1
        previous_limit = csv.field_size_limit(MOST_ROW_CHARACTERS + 1)
        try:
            for cells in reader:
                if len(row_lines) > 1:
                    spans[start] = row_lines.copy()
                if any("\0" in line for line in row_lines):
                    cells = [cell.replace("\0", "\r") for cell in cells]
                # A blank line is no row, but a lone "" is a row with no text.
                if any(map(str.strip, cells)) or (len(cells) == 1 and row_lines[0].strip()):
                    rows.append((start, cells))
                row_lines.clear()
                start = reader.line_num + 1
                if start > lines_available and rows:
                    break
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_long(path, f"line {start}") from None
            raise DataError(
                f"{path}, line {start}, has a quote that is not closed at the end of its cell. "
                "Double each quote inside a quoted text, or set data.quoting=none if quotes are "
                "ordinary text."
            ) from None
        finally:
            csv.field_size_limit(previous_limit)
        if not rows:
            return
        yield rows, spans


def _has_sts_layout(sample: list[list[str]], width: int) -> bool:
    """Returns whether the rows end in a score and two sentences, as the STS benchmark's do."""
    if width < 3:
        return False
    endings = [cells[-3:] for cells in sample if len(cells) == width]
    scores, first_texts, second_texts = zip(*endings, strict=True)
    return is_numeric(scores) and all(" " in text for text in first_texts[:9] + second_texts[:9])


def _leave_out_credits(rows: list[Row], width: int, path: Path) -> None:
    """Deletes the two further fields in which some rows of the STS benchmark name a source."""
    credited = [(line, cells) for line, cells in rows if count_filled(cells[width:]) == 2]
    for _, cells in credited:
        del cells[width:]
    if credited:
        notify(
            f"{path}: {len(credited)} row(s), from line {credited[0][0]}, have more than {width} "
            "fields. The last two were left out. If they belong to a text, put it in double "
            "quotes.",
            DataWarning,
        )


def _require_width(
    rows: list[Row], width: int, header: list[str] | None, delimiter: str, path: Path
) -> None:
    """Pads or trims each row to `width` in place, and refuses a row that does not fit.

    A delimiter at the end of a row, or of the header, adds no field. Any other does.
    """
    named_places = [place for place, name in enumerate(header or (), 1) if name.strip()]
    fewest_fields = max(named_places, default=width)
    misfits = []
    for line, cells in rows:
        if len(cells) == width:
            continue
        if len(cells) < fewest_fields or count_filled(cells[width:]):
            misfits.append((line, len(cells)))
        else:
            cells[:] = cells[:width] + [""] * (width - len(cells))
    if not misfits:
        return
    line, fields = misfits[0]
    rows_with_one_more = sum(size == width + 1 for _, size in misfits)
    if header and len(rows) > 1 and rows_with_one_more == len(rows):
        raise DataError(
            f"{path}: from line {line}, every row has one field more than the header. If it "
            "is the row's number, as R writes it, add a name for it at the start of the header. "
            f"If the texts hold {delimiter!r}, put them in double quotes, or set data.delimiter."
        )
    if fields < width:
        advice = f"Keep the {delimiter!r} of an empty cell, and put a text of several lines"
    else:
        advice = f"Put a text that holds {delimiter!r}"
    raise DataError(
        f"{path}, line {line}, has {fields} fields split at {delimiter!r}, where the table has "
        f"{width} ({len(misfits)} such rows). {advice} in double quotes. Or set data.delimiter or "
        "data.quoting."
    )
