"""Turns a file's bytes into tables: whole, or a block at a time so that any size can be read."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from arpo.data import _binary
from arpo.data._columns import column_key, names_a_pair
from arpo.data._decode import TextFile, opened, read_all
from arpo.data._delimited import delimited_tables
from arpo.data._fasttext import is_fasttext, read_fasttext
from arpo.data._header import count_known_names
from arpo.data._json import is_one_document, read_json, read_json_lines
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify, unknown

BLOCK_BYTES = 2**20


def whole_table(
    content: bytes, path: Path, options: ReadOptions, pairs: bool | None, *, labelled: bool
) -> Table:
    """Returns all of a file's rows as one table, whatever its format."""
    sections = _binary.read_binary(content, path, options)
    if sections:
        return _chosen_section(sections, options, pairs, path)
    stream = io.BytesIO(content)
    return next(_text_tables(stream, path, options, pairs, block_bytes=-1, labelled=labelled))


def stream_tables(path: Path, options: ReadOptions, pairs: bool | None) -> Iterator[Table]:
    """Yields a file's rows in blocks, the first of which settles how the rest is read.

    A spreadsheet or a JSON document is one block.
    """
    with opened(path) as stream:
        head = stream.peek(8)
        if head.startswith(_binary.PARQUET):
            yield from _binary.parquet_tables(stream, path)
        elif head.startswith((_binary.ZIP, _binary.OLD_EXCEL)) or not path.is_file():
            # A pipe cannot be read twice, once for its encoding and once for its text.
            yield whole_table(read_all(stream, path), path, options, pairs, labelled=False)
        else:
            yield from _text_tables(
                stream, path, options, pairs, block_bytes=BLOCK_BYTES, labelled=False
            )


def _text_tables(
    stream: BinaryIO,
    path: Path,
    options: ReadOptions,
    pairs: bool | None,
    *,
    block_bytes: int,
    labelled: bool,
) -> Iterator[Table]:
    """Yields the tables of a JSON, fastText or delimited file. `block_bytes=-1` reads it whole."""
    file = TextFile(stream, path, options.encoding, block_bytes)
    later_blocks = file.blocks()
    first_block = next(later_blocks, "")
    if block_bytes > 0 and is_one_document(first_block, path):
        first_block += "".join(later_blocks)
    blocks = itertools.chain([first_block], later_blocks)

    sections = read_json(first_block, path)
    if sections:
        first_table = _chosen_section(sections, options, pairs, path)
        tables = _json_tables(first_table, later_blocks, first_block.count("\n"), path)
    elif is_fasttext(first_block) and not options.delimiter:
        tables = _fasttext_tables(blocks)
    else:
        tables = delimited_tables(blocks, path, options, labelled=labelled)
    for table in tables:
        yield replace(table, how=table.how | {"encoding": file.encoding})


def _json_tables(
    first: Table, later_blocks: Iterator[str], lines_before: int, path: Path
) -> Iterator[Table]:
    yield first
    for block in later_blocks:
        yield _with_columns_of(first, read_json_lines(block, path, lines_before))
        lines_before += block.count("\n")


def _fasttext_tables(blocks: Iterator[str]) -> Iterator[Table]:
    lines_before = 0
    for block in blocks:
        yield read_fasttext(block, lines_before)
        lines_before += block.count("\n")


def _with_columns_of(first: Table, table: Table) -> Table:
    """Returns the table's rows in the first block's columns, matched by name or else by key."""
    places = {column_key(name): index for index, name in enumerate(table.columns)}
    places |= {name: index for index, name in enumerate(table.columns)}
    order = [places.get(name, places.get(column_key(name))) for name in first.columns]
    rows = [["" if index is None else row[index] for index in order] for row in table.rows]
    return replace(first, rows=rows, lines=table.lines, originals=table.originals)


def _chosen_section(
    sections: dict[str, Table], options: ReadOptions, pairs: bool | None, path: Path
) -> Table:
    """Returns the sheet or JSON list that `data.section` names, or else the only likely one."""
    if options.section is not None and "" not in sections:
        if options.section not in sections:
            raise DataError(f"{path}: {unknown('section', options.section, sections)}")
        return sections[options.section]
    fitting = {name: table for name, table in sections.items() if names_a_pair(table) == pairs}
    if fitting:
        sections = fitting
    if len(sections) == 1:
        return next(iter(sections.values()))

    # A workbook often has a sheet of notes beside its data.
    named = [name for name, table in sections.items() if count_known_names(table.columns, options)]
    others = [table for name, table in sections.items() if name not in named]
    if len(named) == 1 and all(len(table.columns) < 2 for table in others):
        notify(f"{path}: read the table {named[0]!r}. Set data.section for another.", DataWarning)
        return sections[named[0]]
    sizes = ", ".join(f"{name} ({len(table.rows)} rows)" for name, table in sections.items())
    raise DataError(f"{path} holds several tables: {sizes}. Choose one with data.section=NAME.")
