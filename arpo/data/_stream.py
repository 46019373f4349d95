"""From a file's bytes to tables: whole, or a block at a time so that its size does not matter."""

import io
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from arpo.data import _binary
from arpo.data._columns import names_a_pair, plain
from arpo.data._decode import TextFile, opened, read_all
from arpo.data._delimited import delimited_tables
from arpo.data._fasttext import is_fasttext, read_fasttext
from arpo.data._header import known_names
from arpo.data._json import is_one_document, read_json, read_json_lines
from arpo.data._table import ReadOptions, Table
from arpo.errors import DataError, DataWarning, notify, unknown

BLOCK_BYTES = 2**20


def whole_table(
    content: bytes, path: Path, options: ReadOptions, pairs: bool | None, *, labelled: bool
) -> Table:
    if sections := _binary.read_binary(content, path, options):
        return _chosen(sections, options, pairs, path)
    return next(_text_tables(io.BytesIO(content), -1, path, options, pairs, labelled))


def stream_tables(path: Path, options: ReadOptions, pairs: bool | None) -> Iterator[Table]:
    """The first block settles how the rest is read. A spreadsheet or JSON document is one block."""
    with opened(path) as stream:
        head = stream.peek(8)
        if head.startswith(_binary.PARQUET):
            yield from _binary.parquet_tables(stream, path)
        elif head.startswith((_binary.ZIP, _binary.OLD_EXCEL)) or not path.is_file():
            # A pipe cannot be read twice, once for its encoding and once for its text.
            yield whole_table(read_all(stream, path), path, options, pairs, labelled=False)
        else:
            yield from _text_tables(stream, BLOCK_BYTES, path, options, pairs, False)


def _text_tables(
    stream: BinaryIO,
    size: int,
    path: Path,
    options: ReadOptions,
    pairs: bool | None,
    labelled: bool,
) -> Iterator[Table]:
    file = TextFile(stream, path, options.encoding, size)
    blocks = file.blocks()
    text = next(blocks, "")
    if size > 0 and is_one_document(text, path):
        text += "".join(blocks)
    if sections := read_json(text, path):
        first = _chosen(sections, options, pairs, path)
        later = (read_json_lines(block, path, before) for block, before in _counted(blocks, text))
        later = (_like(first, table) for table in later)
        tables: Iterator[Table] = itertools.chain([first], later)
    elif is_fasttext(text) and not options.delimiter:
        tables = itertools.starmap(read_fasttext, _counted(itertools.chain([text], blocks), ""))
    else:
        tables = delimited_tables(itertools.chain([text], blocks), path, options, labelled=labelled)
    for table in tables:
        yield replace(table, how=table.how | {"encoding": file.encoding})


def _counted(blocks: Iterator[str], before: str) -> Iterator[tuple[str, int]]:
    """Each block, and how many lines came before it."""
    lines = before.count("\n")
    for block in blocks:
        yield block, lines
        lines += block.count("\n")


def _like(first: Table, table: Table) -> Table:
    """With the first block's columns."""
    places = {plain(name): index for index, name in enumerate(table.columns)}
    places |= {name: index for index, name in enumerate(table.columns)}
    order = [places.get(name, places.get(plain(name))) for name in first.columns]
    rows = [["" if index is None else row[index] for index in order] for row in table.rows]
    return replace(first, rows=rows, lines=table.lines, originals=table.originals)


def _chosen(
    sections: dict[str, Table], options: ReadOptions, pairs: bool | None, path: Path
) -> Table:
    if options.section is not None and "" not in sections:
        if options.section not in sections:
            raise DataError(f"{path}: {unknown('section', options.section, sections)}")
        return sections[options.section]
    fitting = {name: table for name, table in sections.items() if names_a_pair(table) == pairs}
    sections = fitting or sections
    # A workbook often has a sheet of notes beside its data.
    named = [name for name, table in sections.items() if known_names(table.columns, options)]
    narrow = all(len(table.columns) < 2 for name, table in sections.items() if name not in named)
    if len(sections) > 1 and len(named) == 1 and narrow:
        notify(f"{path}: read the table {named[0]!r}. Set data.section for another.", DataWarning)
        return sections[named[0]]
    if len(sections) > 1:
        sizes = ", ".join(f"{name} ({len(table.rows)} rows)" for name, table in sections.items())
        raise DataError(f"{path} holds several tables: {sizes}. Choose one with data.section=NAME.")
    return next(iter(sections.values()))
