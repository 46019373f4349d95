"""Cells with the types that their file gave them, for writing them again."""

import datetime
import decimal
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from arpo.data._columns import column_key
from arpo.data._table import Table

_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_SHEET_DIGITS = 15


class JsonNumber(str):
    """A number as its file spells it, so that 1.10 is the label "1.10" and no digit is lost."""

    __slots__ = ()

    @property
    def text(self) -> str:
        return "" if self in _NOT_FINITE else str(self)


def typed_rows(table: Table) -> Iterator[list[Any]]:
    """Yields each row's typed values, in the order of the columns. A missing one is None."""
    if not table.originals:
        yield from table.rows
        return
    for original, texts in zip(table.originals, table.rows, strict=True):
        values = _in_order(original, table.columns) if isinstance(original, Mapping) else original
        # The table's strings have been made fit for any file.
        yield [
            text if type(value) is str else value for value, text in zip(values, texts, strict=True)
        ]


def _in_order(record: Mapping[str, Any], columns: list[str]) -> list[Any]:
    """Returns a record's values by column. `Text` fills the column `text`, as in reading."""
    if record.keys() <= set(columns):
        return [record.get(name) for name in columns]
    others = {column_key(name): value for name, value in record.items() if name not in columns}
    return [record.get(name, others.get(column_key(name))) for name in columns]


def as_python(value: Any) -> Any:
    """Returns the value with each `JsonNumber` in it as an int or a float."""
    if isinstance(value, JsonNumber):
        return int(value) if value.lstrip("-").isdecimal() else float(value)
    if isinstance(value, dict):
        return {key: as_python(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_python(item) for item in value]
    return value


def as_json(value: Any) -> str:
    """Returns the value as JSON, in which each number is spelled as its file spelled it."""
    if isinstance(value, JsonNumber | decimal.Decimal):
        return str(value)
    if isinstance(value, Mapping):
        fields = [f"{as_json(str(key))}: {as_json(item)}" for key, item in value.items()]
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join([as_json(item) for item in value]) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return "null"
    if not isinstance(value, str | int | float | None):
        value = as_text(value)
    # Half of a surrogate pair can only be written as an escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()


def as_text(value: Any) -> str:
    """Returns the value as a cell of delimited text. Lists and objects become JSON."""
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, bool | Mapping | list | tuple):
        return as_json(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def as_sheet_value(value: Any) -> Any:
    """Returns the value for a spreadsheet, as text if that would round it or cannot hold it."""
    if isinstance(value, JsonNumber | decimal.Decimal | int) and not isinstance(value, bool):
        digits = decimal.Decimal(value).as_tuple().digits
        is_whole = str(value).lstrip("-").isdecimal()
        if is_whole and len(digits) > _SHEET_DIGITS:
            return str(value)
        value = as_python(value)
    if value is None or value != value:
        return None
    if isinstance(value, int | decimal.Decimal | datetime.timedelta):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, datetime.date | datetime.time) and not getattr(value, "tzinfo", None):
        return value
    return as_text(value)
