"""From a file to examples."""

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
_BARE, _EXTRAS = Example(""), ("template", "protected", "occurrence", "tests")


@dataclass(frozen=True)
class DataFile:
    path: Path
    examples: list[Example]
    how: dict[str, Any]  # every choice that the reader made
    sha256: str

    @property
    def layout(self) -> str:
        return self.how["task"]

    @functools.cached_property
    def labels(self) -> list[str]:
        """Empty unless its rows are classified."""
        labels = dict.fromkeys(self.every_label())
        return sorted(labels, key=lambda label: _labels.key_order(_labels.label_key(label)))

    @property
    def reading(self) -> Reading:
        return Reading(**{f.name: self.how[f.name] for f in fields(Reading) if f.name in self.how})

    @property
    def has_pairs(self) -> bool:
        return self.examples[0].pair is not None

    def summary(self) -> dict[str, Any]:
        counts = Counter(self.every_label())
        domains = dict(Counter(row.domain for row in self.examples))
        labels = {label: counts[label] for label in self.labels}
        return {"rows": len(self.examples), "labels": labels, "domains": domains, **self.how}

    def description(self) -> str:
        roles = {"text": " and ".join(map(repr, self.how["text"]))}
        roles |= {role: repr(self.how[role]) for role in ("label", "domain") if self.how.get(role)}
        columns = ", ".join(f"{role} from column {names}" for role, names in roles.items())
        return f"{self.path}: {len(self.examples):,} rows for {self.layout}, with {columns}."

    def labels_of(self, row: Example) -> str | list[str] | None:
        return json.loads(row.label) if row.label and self.layout == MULTI_LABEL else row.label

    def require_layout(self, layout: str) -> None:
        if self.layout == MULTI_LABEL != layout:
            example = max((json.loads(row.label or "[]") for row in self.examples), key=len)
            raise DataError(
                f"{self.path} has rows with several labels, such as {brief(example)}, but this "
                "model gives each row one. To train on several, set data.multi_label=true. To make "
                "each combination a class, set data.multi_label=false."
            )

    def every_label(self) -> list[str]:
        cells = [row.label for row in self.examples if row.label]
        if self.layout == MULTI_LABEL:
            return [label for cell in cells for label in json.loads(cell)]
        return cells if self.layout == "classification" else []

    def relabelled(self, known: Sequence[str], owner: str) -> "DataFile":
        """With each label spelled as in `known`. A label that is not among them is an error."""
        renamed = self._spelled_as(known)
        if None in renamed.values():
            raise DataError(
                f"{self.path} has the labels {brief(self.labels)}, but {owner} has {brief(known)}."
            )
        if all(old == new for old, new in renamed.items()):
            return self
        if self.layout == MULTI_LABEL:
            lists = {cell: json.loads(cell) for row in self.examples if (cell := row.label)}
            renamed = {
                c: json.dumps(sorted(renamed[n] or "" for n in names)) for c, names in lists.items()
            }
        rows = [replace(row, label=renamed.get(row.label or "")) for row in self.examples]
        return replace(self, examples=rows)

    def labels_outside(self, known: Sequence[str]) -> list[str]:
        return [label for label, new in self._spelled_as(known).items() if new is None]

    def _spelled_as(self, known: Sequence[str]) -> dict[str, str | None]:
        spelled = {_labels.label_key(label): label for label in known}
        for number, name in enumerate(_labels.GLUE_CLASSES.get(self.how.get("section", ""), ())):
            if name in spelled:
                spelled.setdefault(str(number), spelled[name])
        return {
            label: label if label in known else spelled.get(_labels.label_key(label))
            for label in self.labels
        }


def with_distinct_domains(files: list[DataFile]) -> list[DataFile]:
    """books/train.csv and dvd/train.csv are two domains, though their names are the same."""
    counts = Counter(file.examples[0].domain for file in files if not file.how.get("domain"))
    return [
        replace(file, examples=[replace(row, domain=str(file.path)) for row in file.examples])
        if counts[file.examples[0].domain] > 1 and not file.how.get("domain")
        else file
        for file in files
    ]


def brief(labels: Sequence[str]) -> str:
    return (
        str(list(labels))
        if len(labels) <= 12
        else f"{list(labels[:12])} and {len(labels) - 12} more"
    )


def read_file(
    source: Source, options: ReadOptions, *, labelled: bool = True, pairs: bool | None = None
) -> DataFile:
    """Reads a file of texts, or rows in memory.

    Args:
        source: Its path, or the rows.
        options: What the user has said of it.
        labelled: Rows with no label or no text are left out. Otherwise all are kept, unlabelled.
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
    path, table = Path(source.name), table_in_memory(source)
    listed = source.rows if isinstance(source.rows, list | tuple) else ()
    given = [with_whole_characters(row) for row in listed if isinstance(row, Example)]
    if any(row.domain for row in given):
        options = replace(options, domain="domain")
    # A table has no column for these fields, so they go back on afterwards.
    extras = [
        {name: value for name in _EXTRAS if (value := getattr(row, name)) != getattr(_BARE, name)}
        for row in given
    ]
    has_tests = any(row.tests for row in given)
    if has_tests:
        options = replace(options, layout="generation")
    examples, how = examples_and_how(table, options, path, labelled, pairs)
    if any(extras):
        rest = zip(given, extras, strict=True)  # those that were read come in the same order
        examples = [
            replace(row, **next((extra for old, extra in rest if old.text.strip() == row.text), {}))
            for row in examples
        ]
    if has_tests:  # a program's spaces count
        examples = [replace(r, domain=r.domain or path.name) for r in given]
        how["task"] = "code"
    content = json.dumps([table.columns, table.rows, *([extras] if any(extras) else [])])
    return DataFile(path, examples, how, hashlib.sha256(content.encode()).hexdigest())


def read_table(file: str | os.PathLike[str], options: ReadOptions) -> Table:
    """Any file's cells, with no meaning given to its columns."""
    path = Path(file).expanduser()
    with opened(path) as stream:
        return whole_table(read_all(stream, path), path, options, None, labelled=True)


def examples_and_how(
    table: Table, options: ReadOptions, path: Path, labelled: bool, pairs: bool | None
) -> tuple[list[Example], dict[str, Any]]:
    examples, roles = examples_of(table, options, path, labelled=labelled)
    if pairs is not None and pairs != (examples[0].pair is not None):
        raise DataError(
            f"Each row needs {'two texts' if pairs else 'one text'}, but {path} gave the column(s) "
            f"{roles['text']}. Set data.text."
        )
    return examples, {**table.how, "columns": table.columns, **roles}
