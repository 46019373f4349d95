"""Tables whose rows are more than texts with a label: choices, passages and programs."""

import itertools
import json
import re
import string
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from arpo.data import _columns
from arpo.data._labels import label_key
from arpo.data._table import Table
from arpo.errors import DataError, DataWarning, notify
from arpo.types import Example, occurrences

PASSAGES = ("context", "passage", "paragraph")
_CHOICE_LISTS = ("choices", "options", "endings")
_CHOICE_COLUMN = re.compile(r"(choice|option|ending)([a-z]|\d+)|[a-h]")
QUESTIONS = ("question", "prompt", "input", "instruction", "source", "problem", "text")
REPLIES = ("answer", "completion", "output", "response", "solution", "summary", "target")
_DOCSTRING = re.compile(r"(\"\"\"|''')(.*?)(?:>>>.*?)?\1", re.DOTALL)


def by_columns(table: Table) -> str | None:
    """The task, where it has columns that no other has."""
    present = set(map(_columns.plain, table.columns))
    if present >= {"entrypoint", "prompt"}:
        return "code"
    if not present.isdisjoint(_CHOICE_LISTS) or len(_choice_columns(table)) > 1:
        return "multiple_choice"
    return None


def holds_scores(cells: Sequence[str]) -> bool:
    values = set(map(label_key, cells)) - {""}
    numbers = [value for value in values if _is_finite(value)]
    # A few cells that are no numbers must not turn the rest into classes: they are named later.
    return len(numbers) > max(10, len(values) / 2) and not all(map(_is_whole, numbers))


def complete(
    layout: str, examples: list[Example], table: Table, texts: Sequence[int], path: Path
) -> list[Example]:
    """Adds what the layout keeps in further columns. `examples` are the table's rows."""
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
    """A cell that holds a JSON list or object, as that. Any other, as it is."""
    try:
        return json.loads(text) if text[:1] in "[{" else text
    except (ValueError, RecursionError):
        return text


def _choice_columns(table: Table) -> list[int]:
    names = list(map(_columns.plain, table.columns))
    found = [i for i, name in enumerate(names) if _CHOICE_COLUMN.fullmatch(name)]
    found.sort(key=lambda i: (len(names[i]), names[i]))  # by name, since labels refer to that
    return found if _columns.first_named(table, QUESTIONS) is not None else []


def _with_choices(examples: list[Example], table: Table, path: Path) -> list[Example]:
    listed, columns, rows = _columns.first_named(table, _CHOICE_LISTS), _choice_columns(table), []
    for example, cells in zip(examples, table.rows, strict=True):
        choices = [cells[i].strip() for i in columns] if listed is None else _parsed(cells[listed])
        choices = choices.get("text") if isinstance(choices, dict) else choices
        while isinstance(choices, list) and choices[-1:] == [""]:
            choices.pop()
        if not isinstance(choices, list) or len(choices) < 2:
            raise DataError(
                f"{path}: the question {example.text[:60]!r} needs two choices or more, as a JSON "
                "list in the column `choices`, or in the columns A, B and so on."
            )
        rows.append(replace(example, choices=tuple(map(str, choices))))
    if rows[0].label is None:
        return rows
    return [
        replace(row, label=str(i)) for row, i in zip(rows, _right_choices(rows, path), strict=True)
    ]


def _right_choices(rows: Sequence[Example], path: Path) -> list[int]:
    """The first way of naming a choice that fits every row."""
    ways = {
        "its text": lambda row: map(label_key, row.choices),
        "a letter": lambda row: string.ascii_lowercase,
        "a position from 0": lambda row: map(str, itertools.count()),
        "a position from 1": lambda row: map(str, itertools.count(1)),
    }
    fitting = {}
    for way, spell in ways.items():
        names = [list(itertools.islice(spell(row), len(row.choices))) for row in rows]
        keys = [label_key(row.label or "") for row in rows]
        if all(map(list.__contains__, names, keys)):
            fitting[way] = list(map(list.index, names, keys))
    if not fitting:
        raise DataError(f"{path}: every label must name its choice by one of: {', '.join(ways)}.")
    if len(set(map(tuple, fitting.values()))) > 1:
        raise DataError(
            f"{path}: its labels could name a choice by {' or by '.join(fitting)}. Use letters."
        )
    return next(iter(fitting.values()))


def _with_spans(
    examples: list[Example], table: Table, texts: Sequence[int], path: Path
) -> list[Example]:
    if len(texts) != 2:
        raise DataError(f"{path} needs two columns of text. Set data.text=[QUESTION,PASSAGE].")
    if examples[0].label is None:
        return examples
    detected, rows = _columns.first_named(table, ("detectedanswers",)), []
    for example, cells in zip(examples, table.rows, strict=True):
        passage, answers = cells[texts[1]], _answers(_parsed(example.label or ""))
        marked = [] if detected is None else _answers(_parsed(cells[detected]))
        for text, start in [*marked, *answers]:
            # MRQA's answers are found without regard to case.
            there = passage[start : start + len(text)]
            text = (there if there.lower() == text.lower() else text).strip()
            if text and (places := occurrences(text, passage)):
                nearest = min(places, key=lambda place: abs(place - start))
                every = tuple(dict.fromkeys(answer for answer, _ in answers))
                span = {"label": text, "occurrence": places.index(nearest), "protected": (text,)}
                rows.append(replace(example, answers=every, **span))  # type: ignore[arg-type]
                break
    if not rows:
        raise DataError(
            f"{path}: no answer is in its passage. Set task.name if it is another task."
        )
    if missing := len(examples) - len(rows):
        notify(
            f"{path}: left out {missing} question(s) with no answer in the passage.", DataWarning
        )
    return rows


def _answers(value: Any) -> list[tuple[str, int]]:
    """Each text and where it starts, from SQuAD's, MRQA's or Hugging Face's form, or a string."""
    if isinstance(value, list):
        return [answer for item in value for answer in _answers(item)]
    if not isinstance(value, dict):
        return [(str(value), 0)]
    texts, starts = value.get("text", []), value.get("answer_start", value.get("char_spans", 0))
    if isinstance(texts, list):
        return list(
            zip(
                map(str, texts),
                itertools.chain(map(_position, starts or ()), itertools.repeat(0)),
                strict=False,
            )
        )
    return [(str(texts), _position(starts))]


def _position(value: Any) -> int:
    while isinstance(value, list) and value:
        value = value[0]
    return int(value) if str(value).isdecimal() else 0


def _with_tests(examples: list[Example], table: Table, prompt: int, path: Path) -> list[Example]:
    test, entry = (_columns.first_named(table, (name,)) for name in ("test", "entrypoint"))
    if test is None and examples[0].label is not None:
        raise DataError(f"{path} needs a column `test`, with a program that checks each solution.")
    rows = []
    for example, cells in zip(examples, table.rows, strict=True):
        call = "" if entry is None else f"\ncheck({cells[entry]})\n"
        # Only the prose of a docstring may be perturbed.
        prose = [at for match in _DOCSTRING.finditer(cells[prompt]) for at in match.span(2)]
        edges = [0, *prose, len(cells[prompt])]
        code = tuple(cells[prompt][a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        tests = "" if test is None else cells[test] + call
        rows.append(replace(example, text=cells[prompt], protected=code, tests=tests))
    return rows
