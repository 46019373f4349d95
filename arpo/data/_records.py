"""Makes tables of Python values: parsed JSON, lists, data frames and Hugging Face data sets."""

import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from arpo.data._columns import column_key
from arpo.data._limits import check_shape
from arpo.data._table import Table
from arpo.data._values import JsonNumber
from arpo.errors import DataError
from arpo.types import Example

_NESTS = ("paragraphs", "qas")  # SQuAD and MRQA keep their questions in these


@dataclass(frozen=True)
class InMemory:
    """Rows that the caller holds, and the name of their domain."""

    name: str
    rows: Any


def as_sources(value: Any, role: str) -> list[Any]:
    """Returns a list of paths and `InMemory` tables.

    `value` is a path, a table, a list of either, or a dict of tables by domain. A table that has
    no name is named after `role`, such as "source".
    """
    if isinstance(value, Mapping) and value and all(map(is_table, value.values())):
        return [InMemory(str(name), rows) for name, rows in value.items()]
    if is_table(value):
        return [InMemory(role, value)]
    items = value if isinstance(value, list | tuple) else [value]
    return [
        InMemory(f"{role}{index}", item) if is_table(item) else item
        for index, item in enumerate(items)
    ]


def is_table(value: Any) -> bool:
    """Returns whether the value is a list of rows, a dict of columns or a data frame."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and _is_row(value[0])
    return isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")


def _is_row(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], str | int | float)
    return isinstance(value, Mapping | Example)


def table_in_memory(source: InMemory) -> Table:
    path = Path(source.name)
    rows = source.rows
    if hasattr(rows, "features"):  # Hugging Face datasets
        names = {name: getattr(feature, "names", None) for name, feature in rows.features.items()}
        rows = with_class_names(rows, names)
    elif hasattr(rows, "to_dicts"):  # polars
        rows = rows.to_dicts()
    elif hasattr(rows, "to_pylist"):  # Arrow
        rows = rows.to_pylist()
    elif hasattr(rows, "notna"):  # pandas, which has several kinds of missing value
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif isinstance(rows, Mapping):
        rows = from_columns(rows, path)
    table = table_of([_as_record(row) for row in rows], path, {"format": "memory"})
    table.how["header"] = not all(map(str.isdecimal, table.columns))
    return table


def with_class_names(
    records: Iterable[Mapping[str, Any]], names: Mapping[str, Sequence[str] | None]
) -> list[dict[str, Any]]:
    """Replaces the numbers of each Hugging Face `ClassLabel` column by names, and -1 by None."""
    lookups = {column: dict(enumerate(classes)) for column, classes in names.items() if classes}
    named_records = []
    for record in records:
        labels = {column: lookup.get(record[column]) for column, lookup in lookups.items()}
        named_records.append({**record, **labels})
    return named_records


def from_columns(columns: Mapping[str, Any], path: Path) -> list[dict[str, Any]]:
    """Turns a dict of equally long columns into a list of records."""
    if not all(map(_is_column, columns.values())) or len(set(map(len, columns.values()))) > 1:
        raise DataError(f"{path}: its columns, {list(columns)[:9]}, must be lists of one length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_column(value: Any) -> bool:
    # A dict is no column, since iterating over it would give its keys.
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)


def _as_record(row: Any) -> Any:
    """Returns an `Example`, a list or a tuple as a dict by column name."""
    if isinstance(row, Example):
        basic = {"text": row.text, "text_pair": row.pair, "label": row.label}
        optional = {"choices": row.choices, "answers": row.answers, "domain": row.domain}
        record: dict[str, Any] = {key: value for key, value in basic.items() if value is not None}
        return record | {key: value for key, value in optional.items() if value}
    if not isinstance(row, list | tuple):
        return row
    if len(row) == 3:
        return {"text": row[0], "text_pair": row[1], "label": row[2]}
    return dict(enumerate(row))


def table_of(
    records: Sequence[Any], path: Path, how: dict[str, object], lines: Sequence[int] = ()
) -> Table:
    """Returns a table with a column for each field. A record that is a string is a text."""
    records = [{"text": record} if isinstance(record, str) else record for record in records]
    for nest in _NESTS:
        if any(is_nest(record, nest) for record in records):
            records = _unnested(records, nest)
            lines = ()
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise DataError(f"{path}: record {number} is not an object with named fields.")
    columns = list(dict.fromkeys(key for record in records for key in record))
    check_shape(len(records), len(columns), path, values=sum(map(len, records)))

    originals = records
    respellings = _respellings(records, columns)
    if respellings:
        records = [
            {respellings.get(key, key): value for key, value in record.items()}
            for record in records
        ]
        columns = [key for key in columns if key not in respellings]
    rows = [[cell_text(record.get(key)) for key in columns] for record in records]
    names = [whole_characters(str(key)) for key in columns]
    return Table(names, rows, how | {"header": True}, lines, originals=originals)


def _unnested(records: Sequence[Any], nest: str) -> list[dict[str, Any]]:
    """Returns the records that are listed in the field `nest`, each with its parent's passage."""
    inner_records = []
    for record in records:
        if is_nest(record, nest):  # MRQA's first line is a header, and has no questions
            inner_records += [{"context": record.get("context"), **inner} for inner in record[nest]]
    return inner_records


def _respellings(records: Sequence[Mapping[Any, Any]], keys: Sequence[Any]) -> dict[Any, Any]:
    """Maps each later spelling of a field, such as `Text` after `text`, to the first one.

    If any record has two spellings of a field, they are distinct fields and nothing is mapped.
    """
    first_spellings: dict[str, Any] = {}
    respellings = {}
    for key in keys:
        first = first_spellings.setdefault(column_key(str(key)), key)
        if first != key:
            respellings[key] = first
    if respellings:
        for record in records:
            if len({respellings.get(key, key) for key in record}) < len(record):
                return {}
    return respellings


def is_nest(record: Any, name: str) -> bool:
    """Returns whether the record's field `name` is a list of records."""
    inner = record.get(name) if isinstance(record, Mapping) else None
    return isinstance(inner, list) and all(isinstance(item, dict) for item in inner)


def cell_text(value: Any) -> str:
    """Returns a value as a table's cell. Lists and objects become JSON, and a missing value ""."""
    if isinstance(value, JsonNumber):
        return value.text
    if isinstance(value, str):
        return whole_characters(value)
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    if value is None or value != value:  # NaN
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, bool | list | tuple | dict | set | frozenset):
        return whole_characters(json.dumps(value, ensure_ascii=False, default=_as_json_value))
    return str(value)


def whole_characters(text: str) -> str:
    """Replaces each lone surrogate, which JSON and Python allow but no tokenizer accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def with_whole_characters(row: Example) -> Example:
    """Applies `whole_characters` to every text of the row."""
    changed: dict[str, Any] = {}
    for field in fields(row):
        value = getattr(row, field.name)
        if isinstance(value, str) and not value.isascii():
            changed[field.name] = whole_characters(value)
        elif isinstance(value, tuple) and value:
            changed[field.name] = tuple(whole_characters(str(part)) for part in value)
    return replace(row, **changed) if changed else row


def _as_json_value(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else str(value)
