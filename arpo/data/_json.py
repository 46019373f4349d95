"""Reads JSON Lines, a JSON list of records, or an object that holds such lists."""

import json
from pathlib import Path
from typing import Any

from arpo.data._columns import KNOWN_NAMES, column_key
from arpo.data._records import from_columns, is_nest, table_of
from arpo.data._table import Table
from arpo.data._values import JsonNumber
from arpo.errors import DataError

_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_DECODER = json.JSONDecoder(parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=JsonNumber)


def read_json(text: str, path: Path) -> dict[str, Table] | None:
    """Returns each section's table by name, or None if the text is not JSON.

    A file that has only one list of records has one table, whose name is "".
    """
    if not text or text.isspace() or not _may_be_json(text, path):
        return None
    try:
        document = _parse(text)
    except ValueError as error:
        if not is_one_document(text, path):
            return {"": read_json_lines(text, path)}
        if _has_json_suffix(path):
            raise DataError(f"{path} is not valid JSON: {error}.") from None
        return None
    return _tables_in(_from_pandas(document, path), path)


def _tables_in(document: Any, path: Path) -> dict[str, Table]:
    if isinstance(document, dict) and not _is_record(document, path):
        lists = {
            name: value for name, value in document.items() if isinstance(value, list) and value
        }
        sections = {name: rows for name, rows in lists.items() if isinstance(rows[0], dict)}
        if sections:
            return {
                name: table_of(rows, path, {"format": "json", "section": name})
                for name, rows in sections.items()
            }
        if lists and len(lists) == len(document):
            document = from_columns(lists, path)
    records = document if isinstance(document, list) else [document]
    return {"": table_of(records, path, {"format": "json"})}


def _is_record(document: dict[str, Any], path: Path) -> bool:
    """Returns whether the object is the only line of a JSON Lines file.

    Its lists of objects are then fields, and not tables.
    """
    if is_nest(document, "qas"):
        return True
    if not any(suffix.lower() in (".jsonl", ".ndjson") for suffix in path.suffixes):
        return False
    return any(
        column_key(name) in KNOWN_NAMES and isinstance(value, str)
        for name, value in document.items()
    )


def _from_pandas(document: Any, path: Path) -> Any:
    """Returns the records of what `DataFrame.to_json` wrote, and any other document unchanged."""
    if not isinstance(document, dict) or not document:
        return document
    names = document.get("columns")
    rows = document.get("data")
    has_lists = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    if isinstance(names, list) and has_lists:  # orient="split"
        return [dict(zip(map(str, names), row, strict=False)) for row in document["data"]]

    objects = list(document.values())
    first = objects[0]
    if not all(isinstance(cells, dict) and cells.keys() == first.keys() for cells in objects):
        return document
    has_column_names = any(column_key(name) in KNOWN_NAMES for name in document)
    if has_column_names or all(map(str.isdecimal, first)):  # orient="columns"
        columns = {name: [cells[index] for index in first] for name, cells in document.items()}
        return from_columns(columns, path)
    return objects  # orient="index"


def is_one_document(start: str, path: Path) -> bool:
    """Returns whether a file with this start is JSON that must be read whole, and not by line."""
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


def _has_json_suffix(path: Path) -> bool:
    return any(suffix.lower() in _SUFFIXES for suffix in path.suffixes)


def _may_be_json(text: str, path: Path) -> bool:
    return _has_json_suffix(path) or text.lstrip()[:1] in ("{", "[")


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
