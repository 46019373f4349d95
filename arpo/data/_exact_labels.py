"""Rows from Python, whose labels are values and not cells that need reading."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from arpo.data._labels import label_key
from arpo.data._multi_label import MULTI_LABEL
from arpo.data._reader import DataFile, read_file
from arpo.data._records import InMemory
from arpo.data._table import ReadOptions
from arpo.types import Example


@dataclass(frozen=True)
class ExactLabels(InMemory):
    """`Example`s whose labels are taken exactly as they are given.

    In a file, "a" and "A" are one label, and "-1" may stand for no label. Here neither holds.

    Attributes:
        labels: The classes, in the model's order. A multi-label row has a JSON list of them.
    """

    labels: tuple[str, ...]

    def read(self, options: ReadOptions) -> DataFile:
        """Reads the rows under neutral codes, such as "label0", and then puts the labels back."""
        marks = set(map(label_key, options.no_label or ()))
        codes = {
            label: f"label{index}"
            for index, label in enumerate(self.labels)
            if label_key(label) not in marks
        }
        is_multi_label = options.layout == MULTI_LABEL
        coded = [_renamed(row, codes, is_multi_label) for row in self.rows]
        file = read_file(InMemory(self.name, coded), options)
        labels = {code: label for label, code in codes.items()}
        return replace(
            file, examples=[_renamed(row, labels, is_multi_label) for row in file.examples]
        )


def _renamed(row: Example, names: Mapping[str, str], is_multi_label: bool) -> Example:
    if row.label is None:
        return row
    if not is_multi_label:
        return replace(row, label=names.get(row.label))
    kept = sorted(names[label] for label in json.loads(row.label) if label in names)
    return replace(row, label=json.dumps(kept))
