"""Delimited text, parsed once. Rows that do not fit the table are mended or named."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from arpo.data._dialect import Dialect, find_dialect, is_table_file
from arpo.data._header import Row, filled, split_header, table_of_rows, usual_width, without_repeats
from arpo.data._labels import holds_labels, is_number, is_numeric, label_key
from arpo.data._limits import MOST_ROW_CHARACTERS, SAMPLE_ROWS, check_shape, too_long
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, notify

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
# For each column of labels or numbers, whether a cell could be one of its own.
Tests = dict[int, Callable[[str], bool]]
# The lines of each row that takes up several, by the number of its first.
Spans = dict[int, list[str]]


def delimited_tables(
    blocks: Iterator[str], path: Path, options: ReadOptions, *, labelled: bool
) -> Iterator[Table]:
    """About one table for each block. The first settles the dialect and the columns."""
    text = next(blocks, "")
    while text.count('"') % 2 and len(text) < MOST_ROW_CHARACTERS and (more := next(blocks, "")):
        text += more  # a quoted text that is cut in two would look like a stray quote
    if hint := _SEPARATOR_LINE.match(text):
        text, options = "\n" + text[hint.end() :], replace(options, delimiter=hint[1])
    dialect = find_dialect(text, path, options, labelled=labelled)
    how: dict[str, object] = {"format": "lines"}
    if dialect.delimiter:
        quoting = bool(dialect.quote) and dialect.quote in text
        how = {"format": "delimited", "delimiter": dialect.delimiter, "quoting": quoting}
    batches = _parsed(itertools.chain([text], blocks), dialect, path)
    first, spans = next(batches, ([], {}))
    prose = not dialect.delimiter and not is_table_file(path)
    header, first = split_header(first, path, options, prose=prose)
    sample = [cells for _, cells in without_repeats(first[:SAMPLE_ROWS], header, path)]
    width = len(header) if header else usual_width(sample)
    check_shape(len(first), width, path)
    tests = _tests([cells for cells in sample if len(cells) == width], options.classes)
    for rows, own in itertools.chain([(first, spans)], batches):
        rows = without_repeats(rows, header, path)
        _check_spans(own, width, tests, dialect, path, options)
        _even_out(rows, width, header, tests, dialect.delimiter, path)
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
        skipinitialspace=True,
        strict=True,
    )
    while True:
        rows, spans, start = list[Row](), Spans(), reader.line_num + 1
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


def _tests(rows: list[list[str]], classes: Sequence[str]) -> Tests:
    tests: Tests = {}
    for index, cells in enumerate(zip(*rows, strict=True)):
        keys, known = set(map(label_key, set(cells))) - {""}, set(map(label_key, classes))
        if is_numeric(cells):
            tests[index] = is_number
        elif holds_labels(cells) or (keys and keys <= known):
            tests[index] = lambda cell, own=keys | known: label_key(cell) in own  # type: ignore[misc]
    return tests


def _fits(cells: Sequence[str], tests: Tests) -> bool:
    return all(test(cells[index]) for index, test in tests.items() if index < len(cells))


def _check_spans(
    spans: Spans, width: int, tests: Tests, dialect: Dialect, path: Path, options: ReadOptions
) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    if options.quoting or width < 2:
        return

    def is_row(line: str) -> bool:
        cells = line.split(dialect.delimiter)
        if not tests:  # in prose, a space follows the comma
            is_prose = dialect.delimiter != "\t" and f"{dialect.delimiter} " in line
            return len(cells) == width and not is_prose
        # Its text may hold the delimiter, which leaves the cells on one side in place.
        return len(cells) >= width and (_fits(cells, tests) or _fits(cells[-width:], tests))

    for start, lines in spans.items():
        whole = [is_row(line) for line in lines if line.strip()]
        if sum(whole) > 1 and 2 * sum(whole) > len(whole):
            raise DataError(
                f"{path}: a quote on line {start} runs to line {start + len(lines) - 1}, over "
                "lines that look like rows. If they are, set data.quoting=none. If they are one "
                "text, set data.quoting=double."
            )


def _even_out(
    rows: list[Row], width: int, header: list[str] | None, tests: Tests, delimiter: str, path: Path
) -> None:
    """Pads short rows and trims long ones, unless a cell may have left its column."""

    def is_spare(cells: list[str]) -> bool:
        last = tests.get(width - 1)
        if not tests or not _fits(cells, tests) or any("\r" in cell for cell in cells):
            return False
        # After a text, a comma is far more likely its own punctuation than a new cell.
        return delimiter == "\t" if last is None else not any(map(last, cells[width:]))

    def is_cut_short(cells: list[str]) -> bool:
        if header and filled(header[len(cells) :]) <= 1:
            return True
        return len(cells) > 1 and min(tests, default=width) < len(cells) and _fits(cells, tests)

    long, short, misfits = (list[tuple[int, int]]() for _ in range(3))
    for line, cells in rows:
        if len(cells) == width:
            continue
        if filled(cells[width:]):
            (long if is_spare(cells) else misfits).append((line, len(cells)))
        elif len(cells) < width and (not header or filled(header[len(cells) :])):
            (short if is_cut_short(cells) else misfits).append((line, len(cells)))
        check_shape(len(short), width, path, 2 * len(short))
        if not misfits:
            cells[:] = cells[:width] + [""] * (width - len(cells))
    if header and len(rows) > 1 and [size for _, size in misfits] == [width + 1] * len(rows):
        raise DataError(
            f"{path}: from line {rows[0][0]}, every row has one field more than the header. If it "
            "is the row's number, as R writes it, add a name for it at the start of the header. "
            f"If the texts hold {delimiter!r}, put them in double quotes, or set data.delimiter."
        )
    if misfits:
        raise DataError(
            f"{path}, line {misfits[0][0]}, has {misfits[0][1]} fields split at {delimiter!r}, "
            f"where the table has {width} ({len(misfits)} such rows). Keep each row on one line, "
            "and put a text that holds the delimiter in double quotes. Or set data.delimiter or "
            "data.quoting."
        )
    if long:
        notify(
            f"{path}: {len(long)} row(s), from line {long[0][0]}, have more than {width} fields. "
            "The extra ones were ignored. If they belong to a text, put it in double quotes."
        )
    if short:
        notify(
            f"{path}: {len(short)} row(s), from line {short[0][0]}, have fewer than {width} "
            "fields. If a text runs over several lines, put it in double quotes."
        )
