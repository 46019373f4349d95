"""JSON Lines, a JSON list of records, or an object that holds such lists."""

import json
from pathlib import Path
from typing import Any

from arpo.data._columns import KNOWN_NAMES, plain
from arpo.data._records import from_columns, is_nest, table_of
from arpo.data._table import Table
from arpo.data._values import JsonNumber
from arpo.errors import DataError

_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_DECODER = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=JsonNumber)


def read_json(text: str, path: Path) -> dict[str, Table] | None:
    """Each section's table, where a plain list is the one section "". None if this is not JSON."""
    if not text or text.isspace() or not _may_be_json(text, path):
        return None
    try:
        document = _parse(text)
    except ValueError as error:
        if not is_one_document(text, path):
            return {"": read_json_lines(text, path)}
        if _is_promised(path):
            raise DataError(f"{path} is not valid JSON: {error}.") from None
        return None
    document = _from_pandas(document, path)
    if isinstance(document, dict) and not _is_record(document, path):
        lists = {
            name: value for name, value in document.items() if isinstance(value, list) and value
        }
        if sections := {name: rows for name, rows in lists.items() if isinstance(rows[0], dict)}:
            return {
                name: table_of(rows, path, {"format": "json", "section": name})
                for name, rows in sections.items()
            }
        if len(lists) == len(document) > 0:
            document = from_columns(lists, path)
    records = document if isinstance(document, list) else [document]
    return {"": table_of(records, path, {"format": "json"})}


def _is_record(document: dict[str, Any], path: Path) -> bool:
    """The only line of a JSON Lines file, whose lists of objects are fields and not tables."""
    named = any(plain(k) in KNOWN_NAMES and isinstance(v, str) for k, v in document.items())
    lines = not {".jsonl", ".ndjson"}.isdisjoint(suffix.lower() for suffix in path.suffixes)
    return is_nest(document, "qas") or (lines and named)


def _from_pandas(document: Any, path: Path) -> Any:
    """The records, where `DataFrame.to_json` wrote them by column, by index or split."""
    if not isinstance(document, dict) or not document:
        return document
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(type(r) is list for r in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    inner = list(document.values())
    if not all(isinstance(cells, dict) and cells.keys() == inner[0].keys() for cells in inner):
        return document
    if KNOWN_NAMES.isdisjoint(map(plain, document)) and not all(map(str.isdecimal, inner[0])):
        return inner
    return from_columns({k: [cells[i] for i in inner[0]] for k, cells in document.items()}, path)


def is_one_document(start: str, path: Path) -> bool:
    """Whether a file that starts so can only be read whole: it is JSON, but not a record a line."""
    first, _, rest = start.lstrip().partition("\n")
    try:
        _parse(first)
    except ValueError:
        return _may_be_json(start, path)
    return _may_be_json(start, path) and not rest.strip()


def read_json_lines(text: str, path: Path, lines_before: int = 0) -> Table:
    records = {}
    for number, line in enumerate(text.split("\n"), lines_before + 1):
        try:
            if line.strip():
                records[number] = _parse(line)
        except ValueError as error:
            cause = getattr(error, "msg", error)
            raise DataError(f"{path}, line {number}, is not valid JSON: {cause}.") from None
    return table_of(list(records.values()), path, {"format": "jsonl"}, list(records))


def _is_promised(path: Path) -> bool:
    return not _SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes)


def _may_be_json(text: str, path: Path) -> bool:
    return _is_promised(path) or text.lstrip()[:1] in ("{", "[")


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
