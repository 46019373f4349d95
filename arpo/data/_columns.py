"""Which columns hold the text and the label."""

import re
from collections.abc import Sequence
from pathlib import Path

from arpo.data._labels import USUAL_LABELS, holds_labels, is_number, is_numeric, label_key
from arpo.data._limits import SAMPLE_ROWS
from arpo.data._table import Table
from arpo.errors import DataError, DataWarning, notify, unknown

_SINGLE_TEXTS = (
    *("text", "sentence", "review", "reviewtext", "content"),
    *("comment", "body", "tweet", "message"),
)
_FIGURES = re.compile(r"[\s$€£(+-]*+\d(?:[\d\s.,:/%€()+TZ-]|[AP]M|GMT|UTC)*+")
_ADDRESS = re.compile(r"https?://\S+|[\w.+-]++@[\w-]++\.[\w.-]++")
# Most specific first.
_TEXTS = (
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("text", "textpair"),
    ("question", "passage"),
    ("question", "sentence"),
    *((name,) for name in _SINGLE_TEXTS),
)
CLASSES = ("goldlabel", "label", "labels", "class", "sentiment", "polarity")
LABELS = (*CLASSES, "target", "category", "answer")  # the last three may mean something else
SCORES = ("score", "rating", "stars")
# Names that show a row to be the header.
KNOWN_NAMES = {
    *LABELS,
    *(name for names in _TEXTS for name in names),
    *("prompt", "input", "context", "id", "feedback", "description"),
}


def plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def first_named(table: Table, names: Sequence[str]) -> int | None:
    """The column with the first of these plain names that the table has."""
    present = list(map(plain, table.columns))
    return next((present.index(name) for name in names if name in present), None)


def find_column(table: Table, name: str, key: str, path: Path) -> int:
    for same in (str.strip, plain):
        matches = [
            index for index, column in enumerate(table.columns) if same(column) == same(name)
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
    present = set(map(plain, table.columns))
    return any(len(names) == 2 and present.issuperset(names) for names in _TEXTS)


def text_columns(table: Table, taken: set[int], path: Path) -> list[int]:
    free = [index for index in range(len(table.columns)) if index not in taken]
    present = {plain(table.columns[index]) for index in free}
    if names := next((names for names in _TEXTS if present.issuperset(names)), ()):
        found = [find_column(table, name, "data.text", path) for name in names]
        rivals = [
            i
            for i in free
            if plain(table.columns[i]) in _SINGLE_TEXTS
            or (len(found) == 1 and i not in found and _is_wordy(table.cells(i, SAMPLE_ROWS)))
        ]
        notify_of_rivals(table, found, rivals, "text", path)
        return found
    free = [index for index in free if plain(table.columns[index]) not in (*CLASSES, "id")]
    if len(table.columns) == len(free) == 1:
        return free
    columns = {index: table.cells(index, SAMPLE_ROWS) for index in free}
    free = [index for index in free if not holds_labels(columns[index])] or free
    letters = {i: sum(len(cell) for cell in columns[i] if _has_words(cell)) for i in free}
    wordy = [i for i in free if _is_wordy(columns[i])]
    # Two long columns are a pair, such as a title and a body, unless names might say otherwise.
    unnamed = not table.how.get("header") or present >= {"title", "description"}
    if len(wordy) > 1 + unnamed or not any(letters.values()):
        raise DataError(
            f"Cannot tell which column of {path} holds the text: it has {table.columns}. "
            "Set data.text=NAME, or data.text=[FIRST,SECOND] for a pair."
        )
    found = wordy or [max(free, key=letters.__getitem__)]
    if len(found) > 1:
        notify(
            f"{path}: took the columns {[table.columns[i] for i in found]} as a pair of texts. "
            "Set data.text if that is wrong.",
            DataWarning,
        )
    else:
        rivals = [
            i
            for i in free
            if plain(table.columns[i]) in KNOWN_NAMES
            or (letters[i] and any(map(str.isalpha, "".join(columns[i]))))
        ]
        notify_of_rivals(table, found, rivals, "text", path)
    return found


def _is_wordy(cells: Sequence[str]) -> bool:
    return sum(len(cell.split()) for cell in cells if _has_words(cell)) >= 3 * len(cells)


def _has_words(cell: str) -> bool:
    """Dates, times, amounts, links and email addresses have none."""
    return not (is_number(cell) or _FIGURES.fullmatch(cell) or _ADDRESS.fullmatch(cell))


def guess_label_column(table: Table, taken: set[int], path: Path) -> int:
    columns = {i: table.cells(i) for i in range(len(table.columns)) if i not in taken}
    values = {i: set(map(label_key, set(cells))) - {""} for i, cells in columns.items()}
    columns = {i: cells for i, cells in columns.items() if values[i]}
    if len(columns) == 1:
        return next(iter(columns))
    likely = [i for i, cells in columns.items() if holds_labels(cells)]
    likely = [i for i in likely if len(values[i]) > 1] or likely
    if len(likely) > 1:
        likely = [i for i in likely if values[i] <= USUAL_LABELS]
    elif not likely or len(values[likely[0]]) == 1:
        # Scores. Whole numbers that seldom repeat are ids.
        numeric = (i for i, cells in columns.items() if is_numeric(cells))
        likely = [i for i in numeric if not all(map(str.isdigit, values[i]))] or likely
    if len(likely) != 1:
        raise DataError(
            f"Cannot tell which column of {path} holds the label: it has {table.columns}. "
            "Set data.label to its name, or to its number from 0."
            if columns
            else f"{path} has texts but no labels. Add a column for them, after a tab or a comma."
        )
    notify(
        f"{path}: took column {table.columns[likely[0]]!r} as the label. Set data.label if "
        "that is wrong.",
        DataWarning,
    )
    return likely[0]


def notify_of_rivals(
    table: Table, chosen: Sequence[int], rivals: Sequence[int], role: str, path: Path
) -> None:
    if others := [repr(table.columns[i]) for i in rivals if i not in chosen]:
        split = role == "text" and table.how.get("delimiter") and not table.how.get("header")
        notify(
            f"{path}: took {' and '.join(repr(table.columns[i]) for i in chosen)} as the {role}, "
            f"and not {' or '.join(others[:5])}. Set data.{role} if that is wrong"
            + (", or data.delimiter=none if each line is one text." if split else "."),
            DataWarning,
        )
