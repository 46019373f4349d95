"""From a file to examples."""

import functools
import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arpo.data import _labels
from arpo.data._binary import read_binary
from arpo.data._columns import names_a_pair
from arpo.data._decode import TextFile, opened, read_all
from arpo.data._delimited import read_delimited
from arpo.data._examples import examples_of
from arpo.data._json import read_json
from arpo.data._records import InMemory, table_in_memory
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, unknown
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
        every = (
            row.label for row in self.examples if row.label and self.layout == "classification"
        )
        return list(_labels.spellings(every, self.path).values())

    @property
    def has_pairs(self) -> bool:
        return self.examples[0].pair is not None

    def summary(self) -> dict[str, Any]:
        counts = Counter(row.label for row in self.examples)
        domains = dict(Counter(row.domain for row in self.examples))
        labels = {label: counts[label] for label in self.labels}
        return {"rows": len(self.examples), "labels": labels, "domains": domains, **self.how}

    def relabelled(self, known: Sequence[str], owner: str) -> "DataFile":
        """With each label spelled as in `known`. A label that is not among them is an error."""
        spelled = {_labels.label_key(label): label for label in known}
        for number, name in enumerate(_labels.GLUE_CLASSES.get(self.how.get("section", ""), ())):
            if name in spelled:
                spelled.setdefault(str(number), spelled[name])
        renamed = {label: spelled.get(_labels.label_key(label)) for label in self.labels}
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
        table = chosen_table(
            sections_of(content, path, options, labelled=labelled), options, pairs, path
        )
    return DataFile(
        path,
        *examples_and_how(table, options, path, labelled, pairs),
        hashlib.sha256(content).hexdigest(),
    )


def read_table(file: str | os.PathLike[str], options: ReadOptions) -> Table:
    """Any file's cells, with no meaning given to its columns."""
    path = Path(file).expanduser()
    with opened(path) as stream:
        sections = sections_of(read_all(stream, path), path, options, labelled=True)
    return chosen_table(sections, options, None, path)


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


def sections_of(
    content: bytes, path: Path, options: ReadOptions, *, labelled: bool
) -> dict[str, Table]:
    if sections := read_binary(content, path, options):
        return sections
    file = TextFile.of(content, path, options.encoding)
    sections = sections_of_text(file.read(), path, options, labelled=labelled)
    for table in sections.values():
        table.how["encoding"] = file.encoding
    return sections


def sections_of_text(
    text: str, path: Path, options: ReadOptions, *, labelled: bool
) -> dict[str, Table]:
    return read_json(text, path) or {"": read_delimited(text, path, options, labelled=labelled)}


def chosen_table(
    sections: dict[str, Table], options: ReadOptions, pairs: bool | None, path: Path
) -> Table:
    if options.section is not None and "" not in sections:
        if options.section not in sections:
            raise DataError(f"{path}: {unknown('section', options.section, sections)}")
        return sections[options.section]
    fitting = {name: table for name, table in sections.items() if names_a_pair(table) == pairs}
    sections = fitting or sections
    if len(sections) > 1:
        sizes = ", ".join(f"{name} ({len(table.rows)} rows)" for name, table in sections.items())
        raise DataError(f"{path} holds several tables: {sizes}. Choose one with data.section=NAME.")
    return next(iter(sections.values()))
