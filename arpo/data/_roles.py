"""A table's task, and the part that each of its columns plays in it.

The label column is chosen first, and the task follows from it, so naming that column changes
nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from arpo.data import _columns, _layouts
from arpo.data._columns import CLASSES, LABELS, SCORES, find_column, first_named, plain
from arpo.data._labels import holds_labels, is_numeric, label_key
from arpo.data._layouts import PASSAGES, QUESTIONS, REPLIES
from arpo.data._limits import SAMPLE_ROWS
from arpo.data._multi_label import MULTI_LABEL, is_multi_label
from arpo.data._table import Reading, ReadOptions, Table

_LABEL_NAMES = {
    "regression": ("label", "score", "rating"),
    "multiple_choice": ("answerkey", "correct"),
    "extractive_qa": ("answers", "answer"),
    "generation": REPLIES,
    "code": ("canonicalsolution", "solution"),
}
_TEXT_NAMES = {
    "multiple_choice": (QUESTIONS,),
    "extractive_qa": (("question",), PASSAGES),
    "generation": (QUESTIONS,),
    "code": (("prompt",),),
}


class Roles(NamedTuple):
    layout: str
    texts: list[int]
    label: int | None
    domain: int | None


def find_roles(table: Table, options: ReadOptions, path: Path, *, labelled: bool) -> Roles:
    options = _as_earlier(table, options)
    layout = options.layout or _layouts.by_columns(table)
    domain = find_column(table, options.domain, "data.domain", path) if options.domain else None
    texts = [find_column(table, name, "data.text", path) for name in options.text]
    label = None
    if labelled and options.label:
        label = find_column(table, options.label, "data.label", path)
    elif labelled:
        label = _named_label(table, layout, {*texts, domain}, path)
    taken = {index for index in (label, domain) if index is not None}
    if labelled and label is None:
        texts = texts or _texts(table, layout, taken, path)
        label = _columns.guess_label_column(table, taken | set(texts), path)
    if label is not None:
        if layout in (None, "classification") and is_multi_label(table, label, options, path):
            layout = MULTI_LABEL
        layout = layout or _task(table, label)
    texts = texts or _texts(table, layout, taken, path)
    return Roles(layout or "classification", texts, label, domain)


def _as_earlier(table: Table, options: ReadOptions) -> ReadOptions:
    """With the columns of the first training file that this one is like."""
    present = set(map(plain, table.columns))

    def has(name: str | None) -> str | None:
        return name if name and not name.isdecimal() and plain(name) in present else None

    for reading in options.earlier:
        if reading.text and all(map(has, reading.text)):
            text, label, domain = tuple(reading.text), has(reading.label), has(reading.domain)
        elif places := _same_places(table, reading, options):
            text, label, domain = places
        else:
            continue
        if options.label not in text and label not in options.text:
            return replace(
                options,
                text=options.text or text,
                label=options.label or label,
                domain=options.domain or domain,
            )
    return replace(
        options,
        label=options.label or next(filter(None, (has(o.label) for o in options.earlier)), None),
        domain=options.domain or next(filter(None, (has(o.domain) for o in options.earlier)), None),
    )


def _same_places(
    table: Table, reading: Reading, options: ReadOptions
) -> tuple[tuple[str, ...], str | None, str | None] | None:
    """The earlier file's columns by number, if this one's cells bear that out."""
    width = len(table.columns)
    columns = list(reading.columns or map(str, range(width)))
    if table.how.get("header") and reading.columns and columns != table.columns and reading.header:
        return None
    named = {*reading.text, reading.label} - {None}
    if len(columns) != width or not named or not named <= set(columns):
        return None
    if table.how.get("header") and first_named(table, (*LABELS, *QUESTIONS)) is not None:
        return None
    texts = [columns.index(name) for name in reading.text]
    if any(is_numeric(table.cells(index, SAMPLE_ROWS)) for index in texts):
        return None
    label = None if reading.label is None else columns.index(reading.label)
    if label is not None and not _could_be_labels(table.cells(label, SAMPLE_ROWS), options):
        return None

    def name(index: int) -> str:
        return table.columns[index] or str(index)

    domain = name(columns.index(reading.domain)) if reading.domain in columns else None
    return tuple(map(name, texts)), None if label is None else name(label), domain


def _could_be_labels(cells: Sequence[str], options: ReadOptions) -> bool:
    keys = [key for key in map(label_key, cells) if key not in ("", "-", "-1", "?")]
    if options.classes:
        classes = set(map(label_key, options.classes))
        return 2 * sum(key in classes for key in keys) >= len(keys)
    return options.layout != "regression" or not keys or is_numeric(keys)


def _named_label(
    table: Table, layout: str | None, taken: set[int | None], path: Path
) -> int | None:
    names = [None if i in taken else plain(name) for i, name in enumerate(table.columns)]

    def named(*wanted: str) -> list[int]:
        return [names.index(name) for name in wanted if name in names]

    if layout:
        ranked = named(*_LABEL_NAMES.get(layout, ()), *LABELS)
    else:
        ranked = [
            *(i for i in named("answers") if _task(table, i) == "extractive_qa"),
            *named(*CLASSES),
            *(i for i in named("score") if _task(table, i) == "regression"),
            *(i for i in named(*REPLIES)[:1] if _is_reply(table, i, taken)),
            *named(*LABELS),
        ]
    if not ranked:
        return None
    label = find_column(table, table.columns[ranked[0]], "data.label", path)
    stock_replies = [i for i in named(*REPLIES) if not layout and _task(table, i) == "generation"]
    rivals = list(dict.fromkeys([*ranked, *stock_replies, *named(*SCORES)]))
    _columns.notify_of_rivals(table, [label], rivals, "label", path)
    return label


def _is_reply(table: Table, column: int, taken: set[int | None]) -> bool:
    """A few stock replies beside a column of classes are not what there is to learn."""
    if _task(table, column) == "classification":
        return False
    cells = table.cells(column, SAMPLE_ROWS)
    if 2 * len(set(cells)) > len(cells):
        return True
    excluded = {column, first_named(table, QUESTIONS), *taken}
    others = (table.cells(i, SAMPLE_ROWS) for i in range(len(table.columns)) if i not in excluded)
    return not any(holds_labels(other) and len(set(other)) > 1 for other in others)


def _task(table: Table, label: int) -> str:
    name, cells = plain(table.columns[label]), table.cells(label, SAMPLE_ROWS)
    if _layouts.holds_scores(cells) and name not in ("answer", "answers"):
        return "regression"
    open_ended = name not in CLASSES and not holds_labels(cells)
    passages = all(first_named(table, names) is not None for names in (PASSAGES, ("question",)))
    if passages and (name == "answers" or open_ended):
        return "extractive_qa"
    questions = first_named(table, QUESTIONS) is not None
    if open_ended and questions and name in REPLIES and len(cells) > 9 and len(set(cells)) > 1:
        return "generation"
    return "classification"


def _texts(table: Table, layout: str | None, taken: set[int], path: Path) -> list[int]:
    groups = list(_TEXT_NAMES.get(layout or "", ()))
    if layout == "multiple_choice" and first_named(table, PASSAGES) is not None:
        groups.append(PASSAGES)
    found = [index for names in groups if (index := first_named(table, names)) is not None]
    if found and len(found) == len(groups):
        return [find_column(table, table.columns[index], "data.text", path) for index in found]
    return _columns.text_columns(table, taken, path)
