"""Delimited text, parsed once. A row that does not fit the table is an error."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from arpo.data._dialect import Dialect, find_dialect
from arpo.data._header import Row, filled, split_header, table_of_rows, usual_width, without_repeats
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
    """About one table for each block. The first settles the dialect and the columns."""
    text = next(blocks, "")
    while text.count('"') % 2 and len(text) < MOST_ROW_CHARACTERS and (more := next(blocks, "")):
        text += more  # a quoted text that is cut in two would look like a stray quote
    if hint := _SEPARATOR_LINE.match(text):
        text = "\n" + text[hint.end() :]
        options = replace(options, delimiter=hint[1])
    dialect = find_dialect(text, path, options, labelled=labelled)
    how: dict[str, object] = {"format": "lines"}
    if dialect.delimiter:
        quoting = bool(dialect.quote) and dialect.quote in text
        how = {"format": "delimited", "delimiter": dialect.delimiter, "quoting": quoting}

    batches = _parsed(itertools.chain([text], blocks), dialect, path)
    first, first_spans = next(batches, ([], {}))
    prose = not dialect.delimiter and not is_table_file(path)
    header, first = split_header(first, path, options, prose=prose)
    sample = [cells for _, cells in without_repeats(first[:SAMPLE_ROWS], header, path)]
    width = len(header) if header else usual_width(sample)
    check_shape(len(first), width, path)
    stray_quotes = StrayQuotes(sample, width, dialect.delimiter, options.classes)
    is_sts = dialect.delimiter == "\t" and not header and _has_sts_layout(sample, width)
    for rows, spans in itertools.chain([(first, first_spans)], batches):
        rows = without_repeats(rows, header, path)
        if width > 1 and not options.quoting:
            stray_quotes.check(spans, path)
        if is_sts:
            _leave_out_credits(rows, width, path)
        _require_width(rows, width, header, dialect.delimiter, path)
        yield table_of_rows(header, rows, width, how)


def _parsed(
    blocks: Iterator[str], dialect: Dialect, path: Path
) -> Iterator[tuple[list[Row], Spans]]:
    taken: list[str] = []
    available = 0

    def lines() -> Iterator[str]:
        nonlocal available
        for block in blocks:
            available += block.count("\n")
            # `csv` would end a row at a lone carriage return. Text has no NULs, so one stands in.
            for line in block.replace("\r", "\0").split("\n")[:-1]:
                taken.append(line)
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
        limit = csv.field_size_limit(MOST_ROW_CHARACTERS + 1)
        try:
            for cells in reader:
                if len(taken) > 1:
                    spans[start] = taken.copy()
                if any("\0" in line for line in taken):
                    cells = [cell.replace("\0", "\r") for cell in cells]
                # A blank line is no row, but a lone "" is a row with no text.
                if any(map(str.strip, cells)) or (len(cells) == 1 and taken[0].strip()):
                    rows.append((start, cells))
                taken.clear()
                start = reader.line_num + 1
                if start > available and rows:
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
            csv.field_size_limit(limit)
        if not rows:
            return
        yield rows, spans


def _has_sts_layout(sample: list[list[str]], width: int) -> bool:
    """The STS benchmark's rows end in a score and two sentences, and some then name a source."""
    if width < 3:
        return False
    scores, *sentences = zip(*(cells[-3:] for cells in sample if len(cells) == width), strict=True)
    return is_numeric(scores) and all(" " in text for texts in sentences for text in texts[:9])


def _leave_out_credits(rows: list[Row], width: int, path: Path) -> None:
    credited = [(line, cells) for line, cells in rows if filled(cells[width:]) == 2]
    for _, cells in credited:
        del cells[width:]
    if credited:
        notify(
            f"{path}: {len(credited)} row(s), from line {credited[0][0]}, have more than {width} "
            "fields. The last two were left out. If they belong to a text, put it in double quotes.",
            DataWarning,
        )


def _require_width(
    rows: list[Row], width: int, header: list[str] | None, delimiter: str, path: Path
) -> None:
    """A delimiter at the end of a row, or of the header, adds no field. Any other does."""
    named = max(
        (place for place, name in enumerate(header or (), 1) if name.strip()), default=width
    )
    misfits = []
    for line, cells in rows:
        if len(cells) == width:
            continue
        if len(cells) < named or filled(cells[width:]):
            misfits.append((line, len(cells)))
        else:
            cells[:] = cells[:width] + [""] * (width - len(cells))
    if not misfits:
        return
    line, fields = misfits[0]
    if header and len(rows) > 1 and [size for _, size in misfits] == [width + 1] * len(rows):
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
