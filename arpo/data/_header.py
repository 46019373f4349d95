"""Finds a table's header row, if it has one, and the title rows above it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from arpo.data._columns import CLASS_COLUMNS, KNOWN_NAMES, column_key
from arpo.data._labels import (
    COMMON_LABELS,
    SPREADSHEET_ERRORS,
    holds_labels,
    is_number,
    is_numeric,
    label_key,
)
from arpo.data._limits import SAMPLE_ROWS
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify

MOST_TITLE_ROWS = 10
Row = tuple[int, list[str]]  # its line number, and its cells


def count_known_names(cells: Sequence[str], options: ReadOptions) -> int:
    """Returns how many of the cells are column names: common ones, the user's or the run's."""
    if options.header is False:
        return 0
    given = [*options.text, options.label, options.domain]
    for reading in options.earlier:
        given += [*reading.columns, *reading.text, reading.label]
    names = KNOWN_NAMES | {column_key(name) for name in given if name and not name.isdigit()}
    others = [cell for cell in cells if column_key(cell) not in names]
    count = len(cells) - len(others)
    if count == 1 and any(_is_value(cell) or len(cell.split()) > 4 for cell in others):
        return 0  # one such word beside a label or a sentence is data
    return count


def split_header(
    rows: list[Row], path: Path, options: ReadOptions, *, prose: bool = False
) -> tuple[list[str] | None, list[Row]]:
    """Returns the header, or None, and the rows below it.

    In `prose`, which has one text a line, only a known name on the first line makes a header.
    """
    if options.header is False or not rows:
        return None, rows
    sample = [cells for _, cells in rows[:SAMPLE_ROWS]]
    index = _named_header(sample[:1] if prose else sample, options)
    is_a_guess = prose or index is None
    if index is None and not prose:
        index = _header_above_values(sample, options)
    if index is None:
        if not options.header:
            return None, rows
        index = 0

    line, header = rows[index]
    if index > 0:
        notify(
            f"{path}: skipped {index} title line(s) above line {line}. If they are rows, set "
            "data.header=false.",
            DataWarning,
        )
    if is_a_guess and options.header is None:
        notify(
            f"{path}: took line {line} as the header. If it is a row, set data.header=false.",
            DataWarning,
        )
    return header, rows[index + 1 :]


def without_repeated_headers(rows: list[Row], header: list[str] | None, path: Path) -> list[Row]:
    """Drops the copies of the header that joined files have, and refuses a different header.

    A table of one column is left alone, since there a header cannot be told from a text.
    """
    if header is None or count_filled(header) < 2:
        return rows
    header_keys = [column_key(name) for name in header]
    first_cells = KNOWN_NAMES | {name.strip().casefold() for name in header}

    def is_repeat(line: int, cells: list[str]) -> bool:
        keys = [column_key(cell) for cell in cells]
        if keys == header_keys:
            return True
        known = KNOWN_NAMES.intersection(keys)
        has_other_names = len(known) > 1 and not known.isdisjoint(CLASS_COLUMNS)
        if has_other_names or sorted(keys) == sorted(header_keys):
            raise DataError(
                f"{path}, line {line}, looks like a second header with other columns: {cells}. If "
                "files were joined, pass each on its own, or give them one header."
            )
        return False

    # The first cell rules out nearly every row, and is cheap to check.
    return [
        (line, cells)
        for line, cells in rows
        if cells[0].strip().casefold() not in first_cells or not is_repeat(line, cells)
    ]


def notify_of_first_row(table: Table, text: str, options: ReadOptions, path: Path) -> None:
    """Warns if the first row's `text` could be a column name that is not a known one."""
    if options.header is not None or table.how.get("header") or not _could_be_a_name(text):
        return
    classes = set(map(label_key, options.classes))
    if not any(_is_value(cell) or label_key(cell) in classes for cell in table.rows[0]):
        notify(
            f"{path}: took {table.where(0)} as a row. If it is a header, set data.header=true.",
            DataWarning,
        )


def table_of_rows(
    header: list[str] | None, rows: list[Row], width: int, how: dict[str, object]
) -> Table:
    if header:
        columns = [name.strip() for name in header]
    else:
        columns = [str(index) for index in range(width)]
    return Table(
        columns=columns,
        rows=[cells for _, cells in rows],
        how=how | {"header": header is not None},
        lines=[line for line, _ in rows],
        header=header or (),
    )


def count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def commonest_width(rows: Sequence[Sequence[str]]) -> int:
    """Returns the commonest number of cells. A tie goes to the smallest number above 1."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width > 1, -width), default=0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or label_key(cell) in COMMON_LABELS | SPREADSHEET_ERRORS


def _is_statement(cell: str) -> bool:
    return len(cell.split()) > 3 and cell.rstrip().endswith((".", "!"))


def _could_be_a_name(cell: str) -> bool:
    return 0 < len(cell.split()) <= 2 and not cell.rstrip().endswith((".", "!", "?"))


def _named_header(rows: list[list[str]], options: ReadOptions) -> int | None:
    """Returns the index of the row near the top that has the most known column names."""
    width = commonest_width(rows)
    text_names = {"text"}
    for reading in options.earlier:
        text_names.update(map(column_key, reading.text))

    merits = {}
    for index, cells in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        count = count_known_names(cells, options)
        if count == 1 and len(cells) == 1:
            is_header = width == 1 and (index == 0 or column_key(cells[0]) in text_names)
        elif count == 1:
            is_header = _one_name_makes_a_header(rows, index, options)
        else:
            is_header = count > 1
        if is_header:
            merits[index] = (count, count_filled(cells))
    return max(merits, key=lambda index: merits[index], default=None)


def _one_name_makes_a_header(rows: list[list[str]], index: int, options: ReadOptions) -> bool:
    """Returns whether the row's known name is unique in its column, and only titles are above."""
    cells = rows[index]
    column = next(place for place, cell in enumerate(cells) if count_known_names([cell], options))
    # "question" and "review" are labels in some files, and then they come again.
    for row in rows:
        if row != cells and column < len(row) and row[column] == cells[column]:
            return False
    return all(count_filled(above) < count_filled(cells) for above in rows[:index])


def _header_above_values(rows: list[list[str]], options: ReadOptions) -> int | None:
    """Returns the index of a row whose cells are unlike the labels, numbers or sentences below."""
    if len(rows) < 2:
        return None
    width = commonest_width(rows)
    title_rows = _first_index(count_filled(row) >= min(2, width) for row in rows) or 0
    if title_rows > MOST_TITLE_ROWS:
        return None
    if _has_numbered_columns(rows) or _has_unnamed_row_numbers(rows):
        return 0

    rows = [row[:width] + [""] * (width - len(row)) for row in rows[title_rows:]]
    columns = [list(column) for column in zip(*rows, strict=True)]
    rows_above = _count_rows_above_values(columns, options)
    if rows_above == 0:
        return None
    # A question may head a column, as in a survey. A statement is a row.
    if any(_is_value(cell) or _is_statement(cell) for cell in rows[rows_above - 1]):
        return None
    return title_rows + rows_above - 1


def _has_numbered_columns(rows: list[list[str]]) -> bool:
    """Detects the header 0, 1, 2 that pandas writes for columns that have no name."""
    names = [cell for cell in rows[0] if cell]
    numbers = [str(number) for number in range(len(names))]
    return bool(names) and names == numbers and not is_numeric(rows[1])


def _has_unnamed_row_numbers(rows: list[list[str]]) -> bool:
    """Detects a header whose first cell is empty, as R and pandas leave it over row numbers."""
    first_name, *names = rows[0]
    numbers = [row[0] for row in rows[1:]]
    if first_name or not all(map(str.isdecimal, numbers)) or len(set(numbers)) < len(numbers):
        return False
    return all(0 < len(name.split()) <= 2 and not _is_value(name) for name in names)


def _count_rows_above_values(columns: list[list[str]], options: ReadOptions) -> int:
    counts = [_count_names_on_top(cells, options) for cells in columns]
    known_counts = [count for count in counts if count is not None]
    if known_counts:
        return min(known_counts)
    return 1 if any(map(_is_name_above_sentences, columns)) else 0


def _count_names_on_top(cells: list[str], options: ReadOptions) -> int | None:
    """Returns how many cells stand above a column's labels or numbers, or None if it has none."""
    keys = [label_key(cell) for cell in cells]
    if not keys[0]:
        return None
    top = keys[: MOST_TITLE_ROWS + 1]
    first_number = _first_index(is_number(key) for key in top)
    if first_number is not None and is_numeric(cells[first_number:]):
        return first_number

    counts = Counter(keys)
    classes = COMMON_LABELS | set(map(label_key, options.classes))
    first_label = _first_index(counts[key] > 1 or key in classes for key in top)
    if first_label is None:
        return None
    labels = set(keys[first_label:])
    if not (holds_labels(cells[first_label:]) or labels <= classes):
        return None
    if first_label > 0 and len(labels) == 1 and not labels <= classes:
        return None  # one value over and over says little of what else the column may hold
    has_rare_labels = any(counts[key] == 1 for key in labels - classes - {""})
    if has_rare_labels and first_label > 1:
        return None  # the cells on top may be just more of the labels that come once
    return first_label


def _is_name_above_sentences(cells: list[str]) -> bool:
    name, *texts = cells
    sentences = sum(len(text.split()) > 3 for text in texts)
    return _could_be_a_name(name) and len(texts) > 1 and sentences >= 0.9 * len(texts)


def _first_index(flags: Iterable[bool]) -> int | None:
    """Returns the index of the first true flag."""
    for index, flag in enumerate(flags):
        if flag:
            return index
    return None
