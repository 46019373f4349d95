"""From a file to examples."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arpo.data import _columns, _labels
from arpo.data._decode import decode, read_bytes
from arpo.data._delimited import read_delimited
from arpo.data._json import pick_section, read_json
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, notify
from arpo.types import Example


@dataclass(frozen=True)
class DataFile:
    path: Path
    examples: list[Example]
    how: dict[str, Any]  # every choice that the reader made
    sha256: str

    @property
    def labels(self) -> list[str]:
        return list(
            _labels.spellings((row.label for row in self.examples if row.label), self.path).values()
        )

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
        return replace(
            self,
            examples=[replace(row, label=renamed.get(row.label or "")) for row in self.examples],
        )


def brief(labels: Sequence[str]) -> str:
    return (
        str(list(labels))
        if len(labels) <= 12
        else f"{list(labels[:12])} and {len(labels) - 12} more"
    )


def read_file(
    file: str | os.PathLike[str],
    options: ReadOptions,
    *,
    labelled: bool = True,
    pairs: bool | None = None,
) -> DataFile:
    """Reads a file of texts.

    Args:
        file: Its path.
        options: What the user has said of it.
        labelled: Rows with no label or no text are left out. Otherwise all are kept, unlabelled.
        pairs: Whether each row must have two texts, if that is known. It can settle the section.
    """
    path = Path(file).expanduser()
    content = read_bytes(path)
    text, encoding = decode(content, path, options.encoding)
    sections = read_json(text, path) or {"": read_delimited(text, path, options, labelled=labelled)}
    if len(sections) > 1 and options.section is None and pairs is not None:
        fitting = {
            name: table for name, table in sections.items() if _columns.names_a_pair(table) == pairs
        }
        sections = fitting or sections
    table = pick_section(sections, options.section, path)
    if not table.rows:
        raise DataError(f"{path} has no rows.")
    examples, roles = _examples(table, options, path, labelled)
    if pairs is not None and pairs != (examples[0].pair is not None):
        needed = "two texts" if pairs else "one text"
        raise DataError(
            f"Each row needs {needed}, but {path} gave the column(s) {roles['text']}. Set "
            "data.text."
        )
    how = {**table.how, "encoding": encoding, "columns": table.columns, **roles}
    return DataFile(path, examples, how, hashlib.sha256(content).hexdigest())


def _examples(
    table: Table, options: ReadOptions, path: Path, labelled: bool
) -> tuple[list[Example], dict[str, Any]]:
    label = _columns.named_label_column(table, options, path) if labelled else None
    domain = (
        _columns.find_column(table, options.domain, "data.domain", path) if options.domain else None
    )
    taken = {index for index in (label, domain) if index is not None}
    texts = _columns.text_columns(table, options, taken, path)
    if labelled and label is None:
        label = _columns.guess_label_column(table, taken | set(texts), path)

    rows, unlabelled, empty = table.rows, 0, 0
    names: dict[str, str] = {}
    if label is not None:
        missing = _labels.placeholders([row[label] for row in rows], options.no_label, path)
        rows = [row for row in rows if _labels.label_key(row[label]) not in missing]
        unlabelled = len(table.rows) - len(rows)
        rows = [row for row in rows if any(row[index].strip() for index in texts)]
        empty = len(table.rows) - unlabelled - len(rows)
        if not rows:
            raise DataError(
                f"No row of {path} has both a text and a label in column {table.columns[label]!r}."
            )
        for count, what in ((unlabelled, "label"), (empty, "text")):
            if count:
                notify(f"{path}: left out {count} row(s) with no {what}.")
        names = _labels.spellings((row[label] for row in rows), path)

    own_domain = domain_name(path)
    examples = [
        Example(
            text=row[texts[0]].strip(),
            label=None if label is None else names[_labels.label_key(row[label])],
            domain=own_domain if domain is None else row[domain].strip() or own_domain,
            pair=row[texts[1]].strip() if len(texts) == 2 else None,
        )
        for row in rows
    ]
    return examples, {
        "text": [table.columns[index] for index in texts],
        "label": None if label is None else table.columns[label],
        "rows_without_label": unlabelled,
        "rows_without_text": empty,
    }


def domain_name(path: Path) -> str:
    name = path.name.removesuffix(".gz")
    return (
        Path(name).stem
        if Path(name).suffix.lower() in (".txt", ".csv", ".tsv", ".json", ".jsonl")
        else name
    )
