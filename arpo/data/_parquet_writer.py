"""Writes Parquet, which needs each column's type before the first row."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from arpo.data._table import Table
from arpo.data._values import as_python, as_text, typed_rows

# What Arrow raises for values that have no type in common, or none that it can hold.
_NO_TYPE = (pyarrow.ArrowException, OverflowError, UnicodeError, ValueError)


class ParquetBlocks:
    """Writes a Parquet file from blocks of rows.

    The blocks wait in a temporary folder until `finish`, since a late one may widen a column's
    type.
    """

    def __init__(self, file: Path, names: Sequence[str]) -> None:
        self._file = file
        self._names = list(names)
        self._folder = tempfile.TemporaryDirectory(dir=file.parent, prefix=f"{file.name}.")
        self._blocks: list[Path] = []
        self._types = [pyarrow.null()] * len(names)
        self._metadata = None

    def write(self, table: Table, added: Sequence[Sequence[Any]]) -> None:
        if table.arrow is None:
            columns = [_array(values) for values in zip(*typed_rows(table), strict=True)]
        else:
            columns = list(table.arrow.columns)
            self._metadata = table.arrow.schema.metadata
        columns += [_array(values) for values in zip(*added, strict=True)]
        self._types = [
            _common_type(kind, column.type)
            for kind, column in zip(self._types, columns, strict=True)
        ]
        block = pyarrow.table(columns, names=self._names)
        self._blocks.append(Path(self._folder.name, str(len(self._blocks))))
        with pyarrow.ipc.new_stream(str(self._blocks[-1]), block.schema) as stream:
            stream.write_table(block)

    def finish(self) -> None:
        schema = pyarrow.schema(zip(self._names, self._types, strict=True), self._metadata)
        with pyarrow.parquet.ParquetWriter(self._file, schema) as writer:
            for path in self._blocks:
                block = pyarrow.ipc.open_stream(path.read_bytes()).read_all()
                columns = list(map(_converted, block.columns, self._types))
                writer.write_table(pyarrow.table(columns, schema=schema))

    def close(self) -> None:
        self._folder.cleanup()


def _array(values: Sequence[Any]) -> Any:
    """Returns an Arrow array. Values of several types, such as numbers and words, become text."""
    with contextlib.suppress(*_NO_TYPE):
        python_values = [as_python(value) for value in values]
        kinds = {float if type(value) is int else type(value) for value in python_values}
        if len(kinds - {type(None)}) <= 1:  # or Arrow would make a number of true
            array = pyarrow.array(python_values)
            if "struct<>" not in str(array.type):  # Parquet has no type for {}
                return array
    return _texts(values)


def _texts(values: Sequence[Any]) -> Any:
    return pyarrow.array([None if value is None else as_text(value) for value in values], "string")


def _common_type(first: Any, second: Any) -> Any:
    if first == second:
        return first
    schemas = [pyarrow.schema({"column": kind}) for kind in (first, second)]
    try:
        return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _NO_TYPE:
        return pyarrow.string()


def _converted(column: Any, kind: Any) -> Any:
    if column.type == kind:
        return column
    values = column.to_pylist()
    return _texts(values) if kind == pyarrow.string() else pyarrow.array(values, kind)
