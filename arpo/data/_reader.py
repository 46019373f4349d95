"""Reads a file, or rows in memory, into a `DataFile` of examples."""

import functools
import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from arpo.data import _labels
from arpo.data._decode import opened, read_all
from arpo.data._examples import examples_of
from arpo.data._multi_label import MULTI_LABEL
from arpo.data._records import InMemory, table_in_memory, with_whole_characters
from arpo.data._stream import whole_table
from arpo.data._table import Reading, ReadOptions, Table
from arpo.errors import DataError
from arpo.types import Example

Source = str | os.PathLike[str] | InMemory
# The fields of an `Example` that a table has no column for.
_EXTRA_FIELDS = ("template", "protected", "occurrence", "tests", "weight")
_DEFAULT_EXAMPLE = Example("")
_MOST_LABELS_SHOWN = 12


@dataclass(frozen=True)
class DataFile:
    """The examples of one file or table.

    Attributes:
        path: The file, or the name of rows in memory.
        examples: Its rows. There is at least one.
        how: Every choice that the reader made, such as the format, the task and the columns.
        sha256: A fingerprint of the content.
    """

    path: Path
    examples: list[Example]
    how: dict[str, Any]
    sha256: str

    @property
    def layout(self) -> str:
        return self.how["task"]

    @functools.cached_property
    def labels(self) -> list[str]:
        """The distinct labels, sorted. It is empty unless the task has classes."""
        labels = dict.fromkeys(self.every_label())
        return sorted(labels, key=lambda label: _labels.key_order(_labels.label_key(label)))

    @property
    def reading(self) -> Reading:
        """The part of `how` that a run stores."""
        names = [field.name for field in fields(Reading)]
        return Reading(**{name: self.how[name] for name in names if name in self.how})

    @property
    def has_pairs(self) -> bool:
        return self.examples[0].pair is not None

    def summary(self) -> dict[str, Any]:
        """Returns the numbers of rows in all, by label and by domain, together with `how`."""
        counts = Counter(self.every_label())
        domains = dict(Counter(row.domain for row in self.examples))
        labels = {label: counts[label] for label in self.labels}
        return {"rows": len(self.examples), "labels": labels, "domains": domains, **self.how}

    def description(self) -> str:
        """Returns a sentence for the log, which says which columns were read."""
        text_columns = " and ".join(map(repr, self.how["text"]))
        columns = [f"text from column {text_columns}"]
        for role in ("label", "domain"):
            if self.how.get(role):
                columns.append(f"{role} from column {self.how[role]!r}")
        rows = len(self.examples)
        return f"{self.path}: {rows:,} rows for {self.layout}, with {', '.join(columns)}."

    def labels_of(self, row: Example) -> str | list[str] | None:
        """Returns a row's label, or the list of its labels in a multi-label file."""
        return json.loads(row.label) if row.label and self.layout == MULTI_LABEL else row.label

    def require_layout(self, layout: str) -> None:
        """Refuses rows with several labels, unless the model's `layout` is multi-label too."""
        if self.layout == MULTI_LABEL and layout != MULTI_LABEL:
            example = max((json.loads(row.label or "[]") for row in self.examples), key=len)
            raise DataError(
                f"{self.path} has rows with several labels, such as {brief(example)}, but this "
                "model gives each row one. To train on several, set data.multi_label=true. To make "
                "each combination a class, set data.multi_label=false."
            )

    def every_label(self) -> list[str]:
        """Returns the labels of all rows, with repeats, or nothing if the task has no classes."""
        cells = [row.label for row in self.examples if row.label]
        if self.layout == MULTI_LABEL:
            return [label for cell in cells for label in json.loads(cell)]
        return cells if self.layout == "classification" else []

    def relabelled(self, known: Sequence[str], owner: str) -> "DataFile":
        """Returns a copy with each label spelled as in `known`.

        A label that is not among them is an error, which says that they are those of `owner`.
        """
        if self.labels_outside(known):
            raise DataError(
                f"{self.path} has the labels {brief(self.labels)}, but {owner} has {brief(known)}."
            )
        new_names = self._spelled_as(known)
        if all(old == new for old, new in new_names.items()):
            return self
        new_cells = new_names
        if self.layout == MULTI_LABEL:
            cells = {row.label for row in self.examples if row.label}
            new_cells = {
                cell: json.dumps(sorted(new_names[label] for label in json.loads(cell)))
                for cell in cells
            }
        rows = [replace(row, label=new_cells.get(row.label or "")) for row in self.examples]
        return replace(self, examples=rows)

    def labels_outside(self, known: Sequence[str]) -> list[str]:
        """Returns the file's labels that are not among `known` in any spelling."""
        matched = self._spelled_as(known)
        return [label for label in self.labels if label not in matched]

    def _spelled_as(self, known: Sequence[str]) -> dict[str, str]:
        """Maps each of the file's labels that is among `known` to its spelling there."""
        known_by_key = {_labels.label_key(label): label for label in known}
        glue_names = _labels.GLUE_CLASSES.get(self.how.get("section", ""), ())
        for number, name in enumerate(glue_names):
            if name in known_by_key:
                known_by_key.setdefault(str(number), known_by_key[name])
        spellings = {}
        for label in self.labels:
            key = _labels.label_key(label)
            if label in known:
                spellings[label] = label
            elif key in known_by_key:
                spellings[label] = known_by_key[key]
        return spellings


def with_distinct_domains(files: list[DataFile]) -> list[DataFile]:
    """Names a file's domain by its whole path, where another file has the same name.

    So books/train.csv and dvd/train.csv are two domains. A column of domains is left as it is.
    """
    counts = Counter(file.examples[0].domain for file in files if not file.how.get("domain"))
    distinct = []
    for file in files:
        if not file.how.get("domain") and counts[file.examples[0].domain] > 1:
            rows = [replace(row, domain=str(file.path)) for row in file.examples]
            file = replace(file, examples=rows)
        distinct.append(file)
    return distinct


def brief(labels: Sequence[str]) -> str:
    """Returns the labels for a message, shortened if there are many."""
    shown = list(labels[:_MOST_LABELS_SHOWN])
    hidden = len(labels) - len(shown)
    return f"{shown} and {hidden} more" if hidden else str(shown)


def read_file(
    source: Source, options: ReadOptions, *, labelled: bool = True, pairs: bool | None = None
) -> DataFile:
    """Reads a file of texts, or rows in memory.

    Args:
        source: The file's path, or the rows.
        options: What the user has said of how to read it.
        labelled: If true, rows with no label or no text are left out. If false, every row is
            kept, and none gets a label.
        pairs: Whether each row must have two texts, if that is known. It can settle the section.
    """
    if isinstance(source, InMemory):
        return _read_in_memory(source, options, labelled, pairs)
    path = Path(source).expanduser()
    with opened(path) as stream:
        content = read_all(stream, path)
    table = whole_table(content, path, options, pairs, labelled=labelled)
    examples, how = examples_and_how(table, options, path, labelled, pairs)
    return DataFile(path, examples, how, hashlib.sha256(content).hexdigest())


def _read_in_memory(
    source: InMemory, options: ReadOptions, labelled: bool, pairs: bool | None
) -> DataFile:
    path = Path(source.name)
    table = table_in_memory(source)
    given: list[Example] = []
    if isinstance(source.rows, list | tuple):
        given = [with_whole_characters(row) for row in source.rows if isinstance(row, Example)]
    if any(row.domain for row in given):
        options = replace(options, domain="domain")
    has_tests = any(row.tests for row in given)
    if has_tests:
        options = replace(options, layout="generation")
    examples, how = examples_and_how(table, options, path, labelled, pairs)

    content: list[Any] = [table.columns, table.rows]
    extras = [_extra_fields(row) for row in given]
    if any(extras):
        # A row that was left out must not be taken for a later one with the same text.
        kept = list(filter(_has_text_and_label, given)) if labelled else given
        examples = _with_extra_fields(examples, kept)
        content.append(extras)
    if has_tests:  # a program's spaces count, so the rows are taken as they were given
        examples = [replace(row, domain=row.domain or path.name) for row in given]
        how["task"] = "code"
    return DataFile(path, examples, how, hashlib.sha256(json.dumps(content).encode()).hexdigest())


def _extra_fields(row: Example) -> dict[str, Any]:
    """Returns those of `_EXTRA_FIELDS` that do not have their default value."""
    return {
        name: getattr(row, name)
        for name in _EXTRA_FIELDS
        if getattr(row, name) != getattr(_DEFAULT_EXAMPLE, name)
    }


def _has_text_and_label(row: Example) -> bool:
    has_text = any(text.strip() for text in (row.text, row.pair or ""))
    return has_text and (row.label is not None or bool(row.answers))


def _with_extra_fields(examples: list[Example], given: list[Example]) -> list[Example]:
    """Copies the extra fields onto `examples`, which are some of the `given` rows, in order."""
    remaining = iter(given)
    restored = []
    for row in examples:
        for original in remaining:
            if original.text.strip() == row.text:
                row = replace(row, **_extra_fields(original))
                break
        restored.append(row)
    return restored


def read_table(file: str | os.PathLike[str], options: ReadOptions) -> Table:
    """Returns a file's cells, with no meaning given to its columns."""
    path = Path(file).expanduser()
    with opened(path) as stream:
        return whole_table(read_all(stream, path), path, options, None, labelled=True)


def examples_and_how(
    table: Table, options: ReadOptions, path: Path, labelled: bool, pairs: bool | None
) -> tuple[list[Example], dict[str, Any]]:
    """Returns a table's examples, and the value of `DataFile.how` for them."""
    examples, roles = examples_of(table, options, path, labelled=labelled)
    if pairs is not None and pairs != (examples[0].pair is not None):
        raise DataError(
            f"Each row needs {'two texts' if pairs else 'one text'}, but {path} gave the column(s) "
            f"{roles['text']}. Set data.text."
        )
    return examples, {**table.how, "columns": table.columns, **roles}
