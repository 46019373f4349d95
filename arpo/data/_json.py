"""JSON Lines, a JSON list of records, or an object that holds such lists."""

import json
from pathlib import Path
from typing import Any

from arpo.data._table import Table
from arpo.errors import DataError, unknown

_SUFFIXES = {".json", ".jsonl", ".ndjson"}


def read_json(text: str, path: Path) -> dict[str, Table] | None:
    """Each section's table, where a plain list is the one section "". None if this is not JSON."""
    promised = not _SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes)
    if not promised and text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        document, kind = _parse(text), "json"
    except (ValueError, RecursionError) as error:
        first = text.lstrip().partition("\n")[0]
        try:
            _parse(first)
        except (ValueError, RecursionError):
            if promised:
                raise DataError(f"{path} is not valid JSON: {error}.") from None
            return None
        document, kind = _parse_lines(text, path), "jsonl"
    if isinstance(document, dict):
        lists = {
            name: value for name, value in document.items() if isinstance(value, list) and value
        }
        if sections := {name: rows for name, rows in lists.items() if isinstance(rows[0], dict)}:
            return {
                name: _table(rows, path, {"format": kind, "section": name})
                for name, rows in sections.items()
            }
        if len(lists) == len(document) > 0 and len({len(column) for column in lists.values()}) == 1:
            document = [
                dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)
            ]
    return {
        "": _table(document if isinstance(document, list) else [document], path, {"format": kind})
    }


def pick_section(sections: dict[str, Table], wanted: str | None, path: Path) -> Table:
    if wanted is not None and "" not in sections:
        if wanted not in sections:
            raise DataError(f"{path}: {unknown('section', wanted, sections)}")
        return sections[wanted]
    if len(sections) > 1:
        sizes = ", ".join(f"{name} ({len(table.rows)} rows)" for name, table in sections.items())
        raise DataError(f"{path} holds several lists: {sizes}. Choose one with data.section=NAME.")
    return next(iter(sections.values()))


def _parse(text: str) -> Any:
    # Numbers stay as they are spelled.
    return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)


def _parse_lines(text: str, path: Path) -> list[Any]:
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [_parse(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{path}, line {number}, is not valid JSON: {getattr(error, 'msg', error)}."
            ) from None
    return records


def _table(records: list[Any], path: Path, how: dict[str, object]) -> Table:
    records = [{"text": record} if isinstance(record, str) else record for record in records]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise DataError(f"{path}: record {number} is not an object with named fields.")
    columns = list(dict.fromkeys(key for record in records for key in record))
    return Table(
        columns,
        [[_cell(record.get(key)) for key in columns] for record in records],
        how | {"header": True},
    )


def _cell(value: Any) -> str:
    text = (
        ""
        if value is None
        else value
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )
    # JSON can spell half of a surrogate pair, which no tokenizer accepts.
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
