"""Reads texts of the new domain, which need not be laid out as the source is."""

import contextlib
from dataclasses import replace
from pathlib import Path

from arpo.data._prose import is_table_file
from arpo.data._reader import DataFile, Source, read_file
from arpo.data._records import InMemory
from arpo.data._table import ReadOptions
from arpo.errors import DataError


def read_unlabelled(source: Source, options: ReadOptions, *, pairs: bool) -> DataFile:
    """Reads with the source's options, and drops those that do not fit these rows."""

    def read(options: ReadOptions) -> DataFile:
        return read_file(source, options, labelled=False, pairs=pairs)

    if not can_be_read_twice(source):
        return read(options)

    no_domain = replace(options, domain=None)
    no_columns = replace(no_domain, text=(), label=None)
    no_table = replace(no_columns, header=None, delimiter=None, quoting=None)
    may_be_lines = not isinstance(source, InMemory) and not is_table_file(Path(source))
    # This comes first, as a header or a delimiter would cut plain lines without any error.
    if may_be_lines and no_table != options:
        with contextlib.suppress(DataError):
            file = read(no_table)
            if file.how["format"] == "lines":
                return file

    if options.domain is not None:
        with contextlib.suppress(DataError):
            return read(options)
    try:
        return read(no_domain)
    except DataError:
        with contextlib.suppress(DataError):
            file = read(no_columns)
            if len(file.how["columns"]) == len(file.how["text"]):  # there was nothing to guess
                return file
        raise


def can_be_read_twice(source: Source) -> bool:
    """Returns False for a pipe, whose bytes are gone after one attempt."""
    return isinstance(source, InMemory) or Path(source).expanduser().is_file()
