"""Which row is the header, if any, and which rows above it are titles."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from arpo.data._columns import CLASSES, KNOWN_NAMES, plain
from arpo.data._labels import ERRORS, USUAL_LABELS, holds_labels, is_number, is_numeric, label_key
from arpo.data._limits import SAMPLE_ROWS
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify

MOST_TITLE_ROWS = 10
Row = tuple[int, list[str]]  # its line number, and its cells


def known_names(cells: Sequence[str], options: ReadOptions) -> int:
    """How many columns the row names that we know, or that the user or the run does."""
    asked = [*options.text, options.label, options.domain]
    for reading in options.earlier:
        asked += [*reading.columns, *reading.text, reading.label]
    names = KNOWN_NAMES | {plain(name) for name in asked if name and not name.isdigit()}
    others = [cell for cell in cells if plain(cell) not in names]
    count = len(cells) - len(others)
    if options.header is False or (
        count == 1 and any(_is_value(cell) or len(cell.split()) > 4 for cell in others)
    ):
        return 0
    return count


def split_header(
    rows: list[Row], path: Path, options: ReadOptions, *, prose: bool = False
) -> tuple[list[str] | None, list[Row]]:
    """The header, and the rows below it. In `prose`, only a known name makes a header."""
    if options.header is False or not rows:
        return None, rows
    sample = [cells for _, cells in rows[:SAMPLE_ROWS]]
    at = _named_header(sample[:1] if prose else sample, options)
    doubtful = prose
    if at is None and not prose:
        at, doubtful = _header_above_values(sample, options), True
    if at is None and not options.header:
        return None, rows
    line, header = rows[at or 0]
    if at:
        notify(
            f"{path}: skipped {at} title line(s) above line {line}. If they are rows, set "
            "data.header=false.",
            DataWarning,
        )
    if doubtful and options.header is None:
        notify(
            f"{path}: took line {line} as the header. If it is a row, set data.header=false.",
            DataWarning,
        )
    return header, rows[(at or 0) + 1 :]


def without_repeats(rows: list[Row], header: list[str] | None, path: Path) -> list[Row]:
    """Joined files repeat their header. In one column, that cannot be told from a text."""
    if header is None or filled(header) < 2:
        return rows
    names = list(map(plain, header))
    starts = KNOWN_NAMES | {name.strip().casefold() for name in header}

    def is_repeat(line: int, cells: list[str]) -> bool:
        found = list(map(plain, cells))
        renamed = len(KNOWN_NAMES.intersection(found)) > 1 and not set(found).isdisjoint(CLASSES)
        if found != names and (renamed or sorted(found) == sorted(names)):
            raise DataError(
                f"{path}, line {line}, looks like a second header with other columns: {cells}. If "
                "files were joined, pass each on its own, or give them one header."
            )
        return found == names

    return [
        (line, cells)
        for line, cells in rows
        if cells[0].strip().casefold() not in starts or not is_repeat(line, cells)
    ]


def notify_of_first_row(table: Table, text: str, options: ReadOptions, path: Path) -> None:
    """Among texts alone, nothing tells an unknown column name from a short text."""
    classes = set(map(label_key, options.classes))
    if (
        options.header is None
        and not table.how.get("header")
        and 0 < len(text.split()) <= 2
        and text[-1] not in ".!?"
        and not any(_is_value(cell) or label_key(cell) in classes for cell in table.rows[0])
    ):
        notify(
            f"{path}: took {table.where(0)} as a row. If it is a header, set data.header=true.",
            DataWarning,
        )


def table_of_rows(
    header: list[str] | None, rows: list[Row], width: int, how: dict[str, object]
) -> Table:
    return Table(
        [name.strip() for name in header] if header else [str(index) for index in range(width)],
        [cells for _, cells in rows],
        how | {"header": header is not None},
        [line for line, _ in rows],
        header or (),
    )


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width > 1, -width), default=0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or label_key(cell) in USUAL_LABELS | ERRORS


def _is_statement(cell: str) -> bool:
    return len(cell.split()) > 3 and cell.rstrip().endswith((".", "!"))


def _named_header(rows: list[list[str]], options: ReadOptions) -> int | None:
    found, width = {}, usual_width(rows)
    texts = {"text", *(plain(name) for reading in options.earlier for name in reading.text)}
    for index, cells in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        names = known_names(cells, options)
        if names == 1 and len(cells) == 1:
            fits = width == 1 and (index == 0 or plain(cells[0]) in texts)
        elif names == 1:
            # "question" and "review" are labels in some files, and then they come again.
            at = next(i for i, cell in enumerate(cells) if known_names([cell], options))
            again = any(row != cells and row[at : at + 1] == [cells[at]] for row in rows)
            fits = not again and all(filled(above) < filled(cells) for above in rows[:index])
        else:
            fits = names > 1
        if fits:
            found[index] = names, filled(cells)
    return max(found, key=found.__getitem__, default=None)


def _header_above_values(rows: list[list[str]], options: ReadOptions) -> int | None:
    """A name above a column of labels, numbers or sentences is not one of them."""
    width = usual_width(rows)
    if len(rows) < 2:
        return None
    titles = next((i for i, row in enumerate(rows) if filled(row) >= min(2, width)), 0)
    if titles > MOST_TITLE_ROWS:
        return None
    numbered = [cell for cell in rows[0] if cell]
    if numbered and numbered == list(map(str, range(len(numbered)))) and not is_numeric(rows[1]):
        return 0  # pandas numbers the columns that have no name
    indices = [row[0] for row in rows[1:]]
    if not rows[0][0] and all(map(str.isdecimal, indices)) and len(set(indices)) == len(indices):
        names = rows[0][1:]  # R and pandas give no name to their row numbers
        if all(0 < len(cell.split()) <= 2 and not _is_value(cell) for cell in names):
            return 0
    rows = [[*row, *[""] * (width - len(row))][:width] for row in rows[titles:]]
    columns = [list(column) for column in zip(*rows, strict=True)]
    runs = [run for cells in columns if (run := _names_on_top(cells, options)) is not None]
    above = min(runs) if runs else int(any(map(_is_name_above_sentences, columns)))
    # A question may head a column, as in a survey. A statement is a row.
    if not above or any(_is_value(cell) or _is_statement(cell) for cell in rows[above - 1]):
        return None
    return titles + above - 1


def _names_on_top(cells: list[str], options: ReadOptions) -> int | None:
    """How many first cells are unlike the labels or numbers below. None for any other column."""
    keys = list(map(label_key, cells))
    if not keys[0]:
        return None
    top = keys[: MOST_TITLE_ROWS + 1]
    first = next((i for i, key in enumerate(top) if is_number(key)), None)
    if first is not None and is_numeric(cells[first:]):
        return first
    counts, classes = Counter(keys), USUAL_LABELS | set(map(label_key, options.classes))
    first = next((i for i, key in enumerate(top) if counts[key] > 1 or key in classes), None)
    if first is None or not (holds_labels(cells[first:]) or set(keys[first:]) <= classes):
        return None
    if first and len(set(keys[first:])) == 1 and keys[first] not in classes:
        return None  # one value over and over says little of what else the column may hold
    # Where other labels come once too, several such rows on top are just more of those.
    rare = any(counts[key] == 1 and key not in classes for key in keys[first:] if key)
    return None if rare and first > 1 else first


def _is_name_above_sentences(cells: list[str]) -> bool:
    name, *others = cells
    lengths = [len(cell.split()) for cell in others]
    return (
        0 < len(name.split()) <= 2
        and name.strip()[-1] not in ".!?"
        and len(lengths) > 1
        and sum(length > 3 for length in lengths) >= 0.9 * len(lengths)
    )
