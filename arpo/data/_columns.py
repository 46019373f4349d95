"""Finds the columns that hold the text and the label, by their names or by their cells."""

import re
from collections.abc import Sequence
from pathlib import Path

from arpo.data._labels import COMMON_LABELS, holds_labels, is_number, is_numeric, label_key
from arpo.data._limits import SAMPLE_ROWS
from arpo.data._table import Table
from arpo.errors import DataError, DataWarning, notify, unknown

_SINGLE_TEXT_COLUMNS = (
    "text", "sentence", "review", "reviewtext", "content", "comment", "body", "tweet", "message",
)  # fmt: skip
_FIGURES = re.compile(r"[\s$€£(+-]*+\d(?:[\d\s.,:/%€()+TZ-]|[AP]M|GMT|UTC)*+")
_ADDRESS = re.compile(r"https?://\S+|[\w.+-]++@[\w-]++\.[\w.-]++")
# The names of a pair of text columns, or of a single one. The most specific come first.
_TEXT_COLUMNS = (
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("question", "passage"),
    ("question", "sentence"),
    *((name,) for name in _SINGLE_TEXT_COLUMNS),
)
CLASS_COLUMNS = ("goldlabel", "label", "labels", "class", "sentiment", "polarity")
# The last three of these may also mean something else.
LABEL_COLUMNS = (*CLASS_COLUMNS, "target", "category", "answer")
SCORE_COLUMNS = ("score", "rating", "stars")
# Names that show a row to be the header.
KNOWN_NAMES = {
    *LABEL_COLUMNS,
    *(name for names in _TEXT_COLUMNS for name in names),
    "prompt", "input", "context", "id", "feedback", "description",
}  # fmt: skip


def column_key(name: str) -> str:
    """Returns a column's name without case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", name).casefold()


def first_named(table: Table, names: Sequence[str]) -> int | None:
    """Returns the index of the first of `names` that is the key of one of the table's columns."""
    keys = [column_key(column) for column in table.columns]
    for name in names:
        if name in keys:
            return keys.index(name)
    return None


def find_column(table: Table, name: str, key: str, path: Path) -> int:
    """Returns the index of the column with that name or number. Errors cite the config `key`."""
    for normalise in (str.strip, column_key):
        matches = [
            index
            for index, column in enumerate(table.columns)
            if normalise(column) == normalise(name)
        ]
        if len(matches) > 1:
            raise DataError(
                f"{path} has {len(matches)} columns named {name!r}. Set {key} to a number, from 0."
            )
        if matches:
            return matches[0]
    if name.isdecimal() and int(name) < len(table.columns):
        return int(name)
    raise DataError(f"{path}, {key}: {unknown('column', name, table.columns)}")


def names_a_pair(table: Table) -> bool:
    """Returns whether two columns have the names of a pair, such as premise and hypothesis."""
    present = set(map(column_key, table.columns))
    return any(len(names) == 2 and present.issuperset(names) for names in _TEXT_COLUMNS)


def text_columns(table: Table, taken: set[int], path: Path) -> list[int]:
    """Returns the one or two columns that hold the text. Those in `taken` have another role."""
    free = [index for index in range(len(table.columns)) if index not in taken]
    keys = {column_key(table.columns[index]) for index in free}
    for names in _TEXT_COLUMNS:
        if keys.issuperset(names):
            return _named_text_columns(table, names, free, path)
    # Two long columns are a pair, such as a title and a body, unless names might say otherwise.
    may_be_a_pair = not table.how.get("header") or keys >= {"title", "description"}
    return _guessed_text_columns(table, free, path, most=2 if may_be_a_pair else 1)


def _named_text_columns(
    table: Table, names: Sequence[str], free: list[int], path: Path
) -> list[int]:
    found = [find_column(table, name, "data.text", path) for name in names]

    def could_be_the_text(index: int) -> bool:
        if column_key(table.columns[index]) in _SINGLE_TEXT_COLUMNS:
            return True
        return len(found) == 1 and _is_wordy(table.cells(index, SAMPLE_ROWS))

    alternatives = [index for index in free if index not in found and could_be_the_text(index)]
    notify_of_alternatives(table, found, alternatives, "text", path)
    return found


def _guessed_text_columns(table: Table, free: list[int], path: Path, *, most: int) -> list[int]:
    """Returns the columns of sentences, or else the one column with the most characters."""
    keys = [column_key(name) for name in table.columns]
    free = [index for index in free if keys[index] not in (*CLASS_COLUMNS, "id")]
    if len(table.columns) == len(free) == 1:
        return free

    cells = {index: table.cells(index, SAMPLE_ROWS) for index in free}
    candidates = [index for index in free if not holds_labels(cells[index])]
    if not candidates:
        candidates = free
    characters = {index: sum(map(len, filter(_has_words, cells[index]))) for index in candidates}
    wordy = [index for index in candidates if _is_wordy(cells[index])]
    if len(wordy) > most or not any(characters.values()):
        raise DataError(
            f"Cannot tell which column of {path} holds the text: it has {table.columns}. "
            "Set data.text=NAME, or data.text=[FIRST,SECOND] for a pair."
        )
    if len(wordy) == 2:
        names = [table.columns[index] for index in wordy]
        notify(
            f"{path}: took the columns {names} as a pair of texts. Set data.text if that is wrong.",
            DataWarning,
        )
        return wordy

    def could_be_the_text(index: int) -> bool:
        if keys[index] in KNOWN_NAMES:
            return True
        return characters[index] > 0 and any(map(str.isalpha, "".join(cells[index])))

    found = wordy or [max(candidates, key=lambda index: characters[index])]
    alternatives = [index for index in candidates if could_be_the_text(index)]
    notify_of_alternatives(table, found, alternatives, "text", path)
    return found


def _is_wordy(cells: Sequence[str]) -> bool:
    """Returns whether the cells have at least three words on average."""
    return sum(len(cell.split()) for cell in cells if _has_words(cell)) >= 3 * len(cells)


def _has_words(cell: str) -> bool:
    """Returns False for a number, a date, a time, an amount, a link or an email address."""
    return not (is_number(cell) or _FIGURES.fullmatch(cell) or _ADDRESS.fullmatch(cell))


def guess_label_column(table: Table, taken: set[int], path: Path) -> int:
    """Returns the label column of a table whose names do not show it, judging by the cells."""
    columns = {}
    for index in range(len(table.columns)):
        if index not in taken:
            cells = table.cells(index)
            if any(label_key(cell) for cell in set(cells)):
                columns[index] = cells
    if not columns:
        raise DataError(
            f"{path} has texts but no labels. Add a column for them, after a tab or a comma."
        )
    if len(columns) == 1:
        return next(iter(columns))

    likely = _likely_label_columns(columns)
    if len(likely) != 1:
        raise DataError(
            f"Cannot tell which column of {path} holds the label: it has {table.columns}. "
            "Set data.label to its name, or to its number from 0."
        )
    notify(
        f"{path}: took column {table.columns[likely[0]]!r} as the label. Set data.label if "
        "that is wrong.",
        DataWarning,
    )
    return likely[0]


def _likely_label_columns(columns: dict[int, list[str]]) -> list[int]:
    """Prefers columns of several classes, then columns of scores, then constant columns."""
    values = {index: set(map(label_key, set(cells))) - {""} for index, cells in columns.items()}
    with_classes = [index for index, cells in columns.items() if holds_labels(cells)]
    varying = [index for index in with_classes if len(values[index]) > 1]
    likely = varying or with_classes
    if len(likely) > 1:
        return [index for index in likely if values[index] <= COMMON_LABELS]
    if varying:
        return varying
    # Whole numbers that seldom repeat are ids, and not scores.
    numeric = [index for index, cells in columns.items() if is_numeric(cells)]
    with_scores = [index for index in numeric if not all(map(str.isdigit, values[index]))]
    return with_scores or likely


def notify_of_alternatives(
    table: Table, chosen: Sequence[int], alternatives: Sequence[int], role: str, path: Path
) -> None:
    """Warns if a column that was not `chosen` could also have been the "text" or the "label"."""
    other_names = [repr(table.columns[index]) for index in alternatives if index not in chosen]
    if not other_names:
        return
    chosen_names = [repr(table.columns[index]) for index in chosen]
    advice = f"Set data.{role} if that is wrong"
    if role == "text" and table.how.get("delimiter") and not table.how.get("header"):
        advice += ", or data.delimiter=none if each line is one text"
    notify(
        f"{path}: took {' and '.join(chosen_names)} as the {role}, and not "
        f"{' or '.join(other_names[:5])}. {advice}.",
        DataWarning,
    )
