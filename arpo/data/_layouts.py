"""Reads what some tasks need beyond texts and a label: choices, answer spans, numbers, tests."""

import json
import re
import string
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from arpo.data import _columns
from arpo.data._labels import label_key
from arpo.data._table import Table
from arpo.errors import DataError, DataWarning, notify
from arpo.types import Example, occurrences

PASSAGE_COLUMNS = ("context", "passage", "paragraph")
_CHOICE_LIST_COLUMNS = ("choices", "options", "endings")
_CHOICE_COLUMN = re.compile(r"(choice|option|ending)([a-z]|\d+)|[a-h]")
QUESTION_COLUMNS = ("question", "prompt", "input", "instruction", "source", "problem", "text")
REPLY_COLUMNS = ("answer", "completion", "output", "response", "solution", "summary", "target")
_DOCSTRING = re.compile(r"(\"\"\"|''')(.*?)(?:>>>.*?)?\1", re.DOTALL)
# Each gives the names that a label may use for a row's choices.
_WAYS_TO_NAME_CHOICES: dict[str, Callable[[Sequence[str]], list[str]]] = {
    "its text": lambda choices: [label_key(choice) for choice in choices],
    "a letter": lambda choices: list(string.ascii_lowercase[: len(choices)]),
    "a position from 0": lambda choices: [str(index) for index in range(len(choices))],
    "a position from 1": lambda choices: [str(index + 1) for index in range(len(choices))],
}


class _Answer(NamedTuple):
    text: str
    start: int  # its offset in the passage, or 0 if the file gives none


def by_columns(table: Table) -> str | None:
    """Returns the task if the table has columns that only this task has, or else None."""
    present = set(map(_columns.column_key, table.columns))
    if present >= {"entrypoint", "prompt"}:
        return "code"
    if not present.isdisjoint(_CHOICE_LIST_COLUMNS) or len(_choice_columns(table)) > 1:
        return "multiple_choice"
    return None


def holds_scores(cells: Sequence[str]) -> bool:
    """Returns whether a column has many distinct numbers, not all whole, as regression has."""
    values = set(map(label_key, cells)) - {""}
    numbers = [value for value in values if _is_finite(value)]
    # A few cells that are no numbers must not turn the rest into classes: they are named later.
    return len(numbers) > max(10, len(values) / 2) and not all(map(_is_whole, numbers))


def complete(
    layout: str, examples: list[Example], table: Table, texts: Sequence[int], path: Path
) -> list[Example]:
    """Adds what the task keeps in further columns to `examples`, which are the table's rows."""
    if layout == "regression":
        return [
            replace(row, label=_number(row.label, f"{path}, {table.where(index)}"))
            for index, row in enumerate(examples)
        ]
    if layout == "multiple_choice":
        return _with_choices(examples, table, path)
    if layout == "extractive_qa":
        return _with_spans(examples, table, texts, path)
    if layout == "code":
        return _with_tests(examples, table, texts[0], path)
    return examples


def _is_finite(text: str) -> bool:
    try:
        return abs(float(text.replace(",", "."))) < float("inf")
    except ValueError:
        return False


def _is_whole(text: str) -> bool:
    return float(text.replace(",", ".")).is_integer()


def _number(label: str | None, where: str) -> str | None:
    """Returns a regression label in a form that `float` reads. `where` is for messages."""
    if label is None:
        return None
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", label):
        raise DataError(f"{where}: is {label!r} thousands or a decimal? Write it with no comma.")
    if not _is_finite(label_key(label)):
        raise DataError(
            f"{where}: regression needs a number, but the label is {label!r}. If that means no "
            "label, list it in data.no_label."
        )
    return label_key(label).replace(",", ".")


def _parsed(text: str) -> Any:
    """Returns the JSON list or object that a cell holds, or else the cell itself."""
    try:
        return json.loads(text) if text[:1] in "[{" else text
    except (ValueError, RecursionError):
        return text


def _choice_columns(table: Table) -> list[int]:
    """Returns the columns A, B and so on, or "choice1", "choice2", of a table of questions."""
    if _columns.first_named(table, QUESTION_COLUMNS) is None:
        return []
    keys = [_columns.column_key(name) for name in table.columns]
    found = [index for index, key in enumerate(keys) if _CHOICE_COLUMN.fullmatch(key)]
    # In the order of their names, since labels refer to that.
    return sorted(found, key=lambda index: (len(keys[index]), keys[index]))


def _with_choices(examples: list[Example], table: Table, path: Path) -> list[Example]:
    """Adds each row's choices, and turns its label into the index of the right one."""
    list_column = _columns.first_named(table, _CHOICE_LIST_COLUMNS)
    choice_columns = _choice_columns(table)
    rows = []
    for example, cells in zip(examples, table.rows, strict=True):
        if list_column is None:
            choices = [cells[column].strip() for column in choice_columns]
        else:
            choices = _listed_choices(cells[list_column])
        while choices and choices[-1] == "":
            choices.pop()
        if len(choices) < 2:
            raise DataError(
                f"{path}: the question {example.text[:60]!r} needs two choices or more, as a JSON "
                "list in the column `choices`, or in the columns A, B and so on."
            )
        rows.append(replace(example, choices=tuple(choices)))
    if rows[0].label is None:
        return rows
    indices = _right_choices(rows, path)
    return [replace(row, label=str(index)) for row, index in zip(rows, indices, strict=True)]


def _listed_choices(cell: str) -> list[str]:
    """Returns the items of a JSON list, which may be the field "text" of an object."""
    value = _parsed(cell)
    if isinstance(value, dict):
        value = value.get("text")
    return [str(item) for item in value] if isinstance(value, list) else []


def _right_choices(rows: Sequence[Example], path: Path) -> list[int]:
    """Returns the index of each row's right choice, by a way of naming it that fits every row."""
    keys = [label_key(row.label or "") for row in rows]
    fitting = {}
    for way, name_choices in _WAYS_TO_NAME_CHOICES.items():
        names_by_row = [name_choices(row.choices) for row in rows]
        pairs = list(zip(keys, names_by_row, strict=True))
        if all(key in names for key, names in pairs):
            fitting[way] = [names.index(key) for key, names in pairs]
    if not fitting:
        ways = ", ".join(_WAYS_TO_NAME_CHOICES)
        raise DataError(f"{path}: every label must name its choice by one of: {ways}.")
    first, *others = fitting.values()
    if any(indices != first for indices in others):
        raise DataError(
            f"{path}: its labels could name a choice by {' or by '.join(fitting)}. Use letters."
        )
    return first


def _with_spans(
    examples: list[Example], table: Table, texts: Sequence[int], path: Path
) -> list[Example]:
    """Locates each row's answer in its passage, and leaves out the rows that have none there."""
    if len(texts) != 2:
        raise DataError(f"{path} needs two columns of text. Set data.text=[QUESTION,PASSAGE].")
    if examples[0].label is None:
        return examples
    detected_column = _columns.first_named(table, ("detectedanswers",))  # MRQA has it
    rows = []
    for example, cells in zip(examples, table.rows, strict=True):
        answers = _answers(_parsed(example.label or ""))
        candidates = answers
        if detected_column is not None:
            candidates = _answers(_parsed(cells[detected_column])) + answers
        span = _first_in_passage(candidates, cells[texts[1]])
        if span is None:
            continue
        text, occurrence = span
        accepted = tuple(dict.fromkeys(answer.text for answer in answers))
        rows.append(
            replace(example, label=text, answers=accepted, occurrence=occurrence, protected=(text,))
        )
    if not rows:
        raise DataError(
            f"{path}: no answer is in its passage. Set task.name if it is another task."
        )
    missing = len(examples) - len(rows)
    if missing:
        notify(
            f"{path}: left out {missing} question(s) with no answer in the passage.", DataWarning
        )
    return rows


def _first_in_passage(answers: Sequence[_Answer], passage: str) -> tuple[str, int] | None:
    """Returns the first answer that the passage has, and which occurrence of it is meant."""
    for text, start in answers:
        in_passage = passage[start : start + len(text)]
        if in_passage.lower() == text.lower():  # MRQA's answers are found without regard to case
            text = in_passage
        text = text.strip()
        places = occurrences(text, passage) if text else []
        if places:
            distances = [abs(place - start) for place in places]
            return text, distances.index(min(distances))
    return None


def _answers(value: Any) -> list[_Answer]:
    """Returns the answers in a cell of SQuAD's, MRQA's or Hugging Face's form, or in a string."""
    if isinstance(value, list):
        return [answer for item in value for answer in _answers(item)]
    if not isinstance(value, dict):
        return [_Answer(str(value), 0)]
    texts = value.get("text", [])
    starts = value.get("answer_start", value.get("char_spans", 0))
    if not isinstance(texts, list):
        return [_Answer(str(texts), _position(starts))]
    if not isinstance(starts, list):
        starts = [starts]
    positions = [_position(start) for start in starts]
    positions += [0] * (len(texts) - len(positions))
    return [_Answer(str(text), start) for text, start in zip(texts, positions, strict=False)]


def _position(value: Any) -> int:
    while isinstance(value, list) and value:
        value = value[0]
    return int(value) if str(value).isdecimal() else 0


def _with_tests(
    examples: list[Example], table: Table, prompt_column: int, path: Path
) -> list[Example]:
    """Adds each row's test program, from columns like HumanEval's, and protects its code."""
    test_column = _columns.first_named(table, ("test",))
    entry_column = _columns.first_named(table, ("entrypoint",))
    if test_column is None and examples[0].label is not None:
        raise DataError(f"{path} needs a column `test`, with a program that checks each solution.")
    rows = []
    for example, cells in zip(examples, table.rows, strict=True):
        tests = ""
        if test_column is not None:
            tests = cells[test_column]
            if entry_column is not None:
                tests += f"\ncheck({cells[entry_column]})\n"
        prompt = cells[prompt_column]
        rows.append(replace(example, text=prompt, protected=_code_in(prompt), tests=tests))
    return rows


def _code_in(prompt: str) -> tuple[str, ...]:
    """Returns the parts of a prompt around its docstrings' prose, which alone may be perturbed."""
    parts = []
    start = 0
    for docstring in _DOCSTRING.finditer(prompt):
        prose_start, prose_end = docstring.span(2)
        parts.append(prompt[start:prose_start])
        start = prose_end
    return (*parts, prompt[start:])
