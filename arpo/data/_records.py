"""Tables from Python values: parsed JSON, lists, data frames and Hugging Face data sets."""

import json
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from arpo.data._columns import plain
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
    """Paths and `InMemory`s, from one or several of either, or from tables by domain name."""
    if isinstance(value, Mapping) and value and all(map(is_table, value.values())):
        return [InMemory(str(name), rows) for name, rows in value.items()]
    if is_table(value):
        return [InMemory(role, value)]
    items = value if isinstance(value, list | tuple) else [value]
    return [
        InMemory(f"{role}{i}", item) if is_table(item) else item for i, item in enumerate(items)
    ]


def is_table(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and _is_row(value[0])
    return isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")


def _is_row(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return len(value) > 0 and isinstance(value[0], str | int | float)
    return isinstance(value, Mapping | Example)


def table_in_memory(source: InMemory) -> Table:
    path, rows = Path(source.name), source.rows
    if hasattr(rows, "features"):
        rows = with_class_names(
            rows, {k: getattr(f, "names", None) for k, f in rows.features.items()}
        )
    elif hasattr(rows, "to_dicts"):  # polars
        rows = rows.to_dicts()
    elif hasattr(rows, "to_pylist"):  # Arrow
        rows = rows.to_pylist()
    elif hasattr(rows, "notna"):  # pandas, which has several kinds of missing value
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    elif isinstance(rows, Mapping):
        rows = from_columns(rows, path)
    table = table_of([_named(row) for row in rows], path, {"format": "memory"})
    table.how["header"] = not all(map(str.isdecimal, table.columns))
    return table


def with_class_names(
    records: Iterable[Mapping[str, Any]], names: Mapping[str, Sequence[str] | None]
) -> list[dict[str, Any]]:
    """A Hugging Face `ClassLabel` stores numbers, with -1 for none."""
    spelled = {column: dict(enumerate(classes)) for column, classes in names.items() if classes}
    return [
        {**record, **{column: classes.get(record[column]) for column, classes in spelled.items()}}
        for record in records
    ]


def from_columns(columns: Mapping[str, Any], path: Path) -> list[dict[str, Any]]:
    sizes = {len(column) if _is_column(column) else -1 for column in columns.values()}
    if len(sizes) > 1 or -1 in sizes:
        raise DataError(f"{path}: its columns, {list(columns)[:9]}, must be lists of one length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _is_column(value: Any) -> bool:
    """Going through a dict would give its keys."""
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)


def _named(row: Any) -> Any:
    if isinstance(row, Example):
        usual = {"text": row.text, "text_pair": row.pair, "label": row.label}
        extra = {"choices": row.choices, "answers": row.answers, "domain": row.domain}
        return {k: v for k, v in usual.items() if v is not None} | {
            k: v for k, v in extra.items() if v
        }
    if isinstance(row, list | tuple):
        return dict(
            zip(
                ("text", "text_pair", "label") if len(row) == 3 else range(len(row)),
                row,
                strict=True,
            )
        )
    return row


def table_of(
    records: Sequence[Any], path: Path, how: dict[str, object], lines: Sequence[int] = ()
) -> Table:
    records = [{"text": record} if isinstance(record, str) else record for record in records]
    for nest in _NESTS:
        if any(is_nest(record, nest) for record in records):
            lines = ()
            records = [
                {"context": record.get("context"), **inner} if isinstance(inner, dict) else inner
                for record in records
                if is_nest(record, nest)  # MRQA's first line is a header
                for inner in record[nest]
            ]
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise DataError(f"{path}: record {number} is not an object with named fields.")
    columns = list(dict.fromkeys(key for record in records for key in record))
    check_shape(len(records), len(columns), path, sum(map(len, records)))
    originals = records
    if respelled := _respellings(records, columns):
        records = [{respelled.get(k, k): v for k, v in record.items()} for record in records]
        columns = [key for key in columns if key not in respelled]
    rows = [[cell(record.get(key)) for key in columns] for record in records]
    names = [whole_characters(str(key)) for key in columns]
    return Table(names, rows, how | {"header": True}, lines, originals=originals)


def _respellings(records: Sequence[Mapping[Any, Any]], keys: Sequence[Any]) -> dict[Any, Any]:
    """`Text` and `text` are one field, unless a record has both."""
    first: dict[str, Any] = {}
    same = {key: usual for key in keys if (usual := first.setdefault(plain(str(key)), key)) != key}
    for record in records if same else ():
        if len({same.get(key, key) for key in record}) < len(record):
            return {}
    return same


def is_nest(record: Any, name: str) -> bool:
    inner = record.get(name) if isinstance(record, Mapping) else None
    return isinstance(inner, list) and all(isinstance(item, dict) for item in inner)


def cell(value: Any) -> str:
    """Lists and objects become JSON."""
    if isinstance(value, JsonNumber):
        return value.text
    if not isinstance(value, str):
        value = value.tolist() if hasattr(value, "tolist") else value
        if value is None or value != value:  # NaN
            return ""
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if not isinstance(value, bool | list | tuple | dict | set | frozenset):
            return str(value)
        value = json.dumps(value, ensure_ascii=False, default=_plain)
    return whole_characters(value)


def whole_characters(text: str) -> str:
    """JSON and Python can spell half of a surrogate pair, which no tokenizer accepts."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def with_whole_characters(row: Example) -> Example:
    changed: dict[str, Any] = {}
    for field in fields(row):
        value = getattr(row, field.name)
        if isinstance(value, str) and not value.isascii():
            changed[field.name] = whole_characters(value)
        elif isinstance(value, tuple) and value:
            changed[field.name] = tuple(whole_characters(str(part)) for part in value)
    return replace(row, **changed) if changed else row


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else str(value)
