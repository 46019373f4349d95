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
from arpo.data._records import InMemory, table_in_memory
from arpo.data._stream import whole_table
from arpo.data._table import Reading, ReadOptions, Table
from arpo.errors import DataError
from arpo.types import Example

Source = str | os.PathLike[str] | InMemory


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
        return list(_labels.spellings(self._every_label(), self.path).values())

    @property
    def reading(self) -> Reading:
        return Reading(**{f.name: self.how[f.name] for f in fields(Reading) if f.name in self.how})

    @property
    def has_pairs(self) -> bool:
        return self.examples[0].pair is not None

    def summary(self) -> dict[str, Any]:
        counts = Counter(self._every_label())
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

    def require_one_label(self) -> None:
        if self.layout == MULTI_LABEL:
            example = max((json.loads(row.label or "[]") for row in self.examples), key=len)
            raise DataError(
                f"{self.path} has rows with several labels, such as {brief(example)}, and a model "
                "gives each row one. Keep one label in each row, or set data.multi_label=false to "
                "make each combination a class."
            )

    def _every_label(self) -> list[str]:
        cells = [row.label for row in self.examples if row.label]
        if self.layout == MULTI_LABEL:
            return [label for cell in cells for label in json.loads(cell)]
        return cells if self.layout == "classification" else []

    def relabelled(self, known: Sequence[str], owner: str) -> "DataFile":
        """With each label spelled as in `known`. A label that is not among them is an error."""
        spelled = {_labels.label_key(label): label for label in known}
        for number, name in enumerate(_labels.GLUE_CLASSES.get(self.how.get("section", ""), ())):
            if name in spelled:
                spelled.setdefault(str(number), spelled[name])
        renamed = {
            label: label if label in known else spelled.get(_labels.label_key(label))
            for label in self.labels
        }
        if None in renamed.values():
            raise DataError(
                f"{self.path} has the labels {brief(self.labels)}, but {owner} has {brief(known)}."
            )
        if all(old == new for old, new in renamed.items()):
            return self
        rows = [replace(row, label=renamed.get(row.label or "")) for row in self.examples]
        return replace(self, examples=rows)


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
        path, table = Path(source.name), table_in_memory(source)
        content = json.dumps([table.columns, table.rows]).encode()
        first = source.rows[0] if isinstance(source.rows, list) and source.rows else None
        if isinstance(first, Example) and first.domain:
            options = replace(options, domain="domain")
    else:
        path = Path(source).expanduser()
        with opened(path) as stream:
            content = read_all(stream, path)
        table = whole_table(content, path, options, pairs, labelled=labelled)
    return DataFile(
        path,
        *examples_and_how(table, options, path, labelled, pairs),
        hashlib.sha256(content).hexdigest(),
    )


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
