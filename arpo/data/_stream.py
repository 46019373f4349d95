"""Reads a file of texts a block at a time, so that its size does not matter."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from arpo.data import _binary
from arpo.data._decode import HEAD_BYTES, TextFile, opened, read_all
from arpo.data._delimited import read_delimited, read_lines
from arpo.data._json import is_one_document, read_json_lines
from arpo.data._reader import chosen_table, sections_of, sections_of_text
from arpo.data._table import ReadOptions, Table

BLOCK_CHARACTERS = 2**20


def stream_tables(path: Path, options: ReadOptions, pairs: bool | None) -> Iterator[Table]:
    """The first block settles how the rest is read. A spreadsheet or JSON document is one block."""
    with opened(path) as stream:
        head = stream.peek(HEAD_BYTES)
        if head.startswith(_binary.PARQUET):
            yield from _binary.parquet_tables(stream, path)
        elif head.startswith((_binary.ZIP, _binary.OLD_EXCEL)):
            sections = sections_of(read_all(stream, path), path, options, labelled=False)
            yield chosen_table(sections, options, pairs, path)
        else:
            yield from _text_tables(TextFile(stream, path, options.encoding), path, options, pairs)


def _text_tables(
    file: TextFile, path: Path, options: ReadOptions, pairs: bool | None
) -> Iterator[Table]:
    blocks = iter(lambda: file.read(BLOCK_CHARACTERS), "")
    text = next(blocks, "")
    if is_one_document(text, path):
        text += "".join(blocks)
    first = chosen_table(
        sections_of_text(text, path, options, labelled=False), options, pairs, path
    )
    yield first
    lines = text.count("\n")
    for text in blocks:
        yield _like(first, text, lines, path)
        lines += text.count("\n")


def _like(first: Table, text: str, lines_before: int, path: Path) -> Table:
    if first.how["format"] == "jsonl":
        table = read_json_lines(text, path, lines_before)
        records = (dict(zip(table.columns, row, strict=True)) for row in table.rows)
        return replace(
            first, rows=[[row.get(name, "") for name in first.columns] for row in records]
        )
    if first.how["format"] == "lines":
        return replace(first, rows=read_lines(text, path))
    # With a header, every block is checked against the same columns.
    delimiter, header = str(first.how["delimiter"]), io.StringIO()
    names = [f"text{index}" for index in range(len(first.columns))]
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(names)
    options = ReadOptions(text=tuple(names), delimiter=delimiter, header=True)
    table = read_delimited(
        header.getvalue() + text, path, options, labelled=False, first_line=lines_before
    )
    return replace(first, rows=[row for row in table.rows if row != first.columns])
