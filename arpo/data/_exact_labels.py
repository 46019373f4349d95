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
    """`Example`s whose labels are never merged, as "a" and "A" are in a file, or taken for marks.

    Attributes:
        labels: In the order that the model is to have. A multi-label row has a JSON list of them.
    """

    labels: tuple[str, ...]

    def read(self, options: ReadOptions) -> DataFile:
        """The reader sees each label under a code that it has no opinion of."""
        marks = set(map(label_key, options.no_label or ()))
        codes = {
            label: f"label{index}"
            for index, label in enumerate(self.labels)
            if label_key(label) not in marks
        }
        several = options.layout == MULTI_LABEL
        coded = [_renamed(row, codes, several) for row in self.rows]
        file = read_file(InMemory(self.name, coded), options)
        labels = {code: label for label, code in codes.items()}
        return replace(file, examples=[_renamed(row, labels, several) for row in file.examples])


def _renamed(row: Example, names: Mapping[str, str], several: bool) -> Example:
    if row.label is None:
        return row
    if not several:
        return replace(row, label=names.get(row.label))
    kept = sorted(names[label] for label in json.loads(row.label) if label in names)
    return replace(row, label=json.dumps(kept))
