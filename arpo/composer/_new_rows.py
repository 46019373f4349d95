"""Rows for a trained model, read as its training rows were."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from arpo.composer._corpora import read_options
from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.data._corpus import with_template
from arpo.data._reader import examples_and_how, read_file
from arpo.data._records import as_sources
from arpo.data._stream import stream_tables
from arpo.data._table import ReadOptions
from arpo.errors import ConfigError, DataError, InputError, require, unknown
from arpo.types import Example

T = TypeVar("T")
_CHUNK_ROWS = 512


def file_options(overrides: Iterable[str]) -> ReadOptions:
    """The reading options in "data.KEY=VALUE" strings, and the task in "task.name=NAME"."""
    settings = FIT.parse_overrides(overrides)
    allowed = [f"data.{field.name}" for field in fields(ReadOptions) if field.name != "layout"]
    for name in settings:
        if name not in (*allowed, "task.name"):
            raise ConfigError(unknown("reading option", name, allowed))
    return read_options(FIT.resolve(settings)[0])


@dataclass(frozen=True)
class NewRows:
    config: Config
    layout: str
    pairs: bool

    def given(self, rows: Iterable[Any]) -> list[Example]:
        require(not isinstance(rows, str), "Pass a list of texts, as in predict([text]).")
        return self._templated(map(self._example, rows))

    def labelled(
        self, source: Any, overrides: Iterable[str], labels: Sequence[str]
    ) -> list[Example]:
        sources = as_sources(source, "rows")
        require(len(sources) == 1, "Pass one file, or one table of rows.")
        data = self._first_that_fits(
            overrides, lambda own: read_file(sources[0], own, pairs=self.pairs)
        )
        return self._templated(data.relabelled(labels, "the run").examples)

    def streamed(
        self,
        file: str | os.PathLike[str],
        overrides: Iterable[str],
        on_first: Callable[[list[Example]], None],
    ) -> Iterator[list[Example]]:
        """Chunks of a file's rows, labels or not. `on_first` sees the first block of them."""
        path = Path(file).expanduser()

        def start(options: ReadOptions) -> tuple[list[Example], Iterator[list[Example]]]:
            tables = stream_tables(path, options, self.pairs)
            first = next(tables, None)
            if first is None:
                raise DataError(f"{path} has no rows.")
            rows, how = examples_and_how(first, options, path, False, self.pairs)
            same = replace(options, text=tuple(how["text"]))
            return rows, (examples_and_how(t, same, path, False, None)[0] for t in tables if t.rows)

        first, later = self._first_that_fits(overrides, start)
        on_first(self._templated(first))
        for block in itertools.chain([first], later):
            for at in range(0, len(block), _CHUNK_ROWS):
                yield self._templated(block[at : at + _CHUNK_ROWS])

    def _first_that_fits(self, overrides: Iterable[str], read: Callable[[ReadOptions], T]) -> T:
        """Reads as the run did where that fits the file, and otherwise by detection alone."""
        given = file_options(overrides)
        stated = {k: value for k, value in vars(given).items() if value != getattr(ReadOptions, k)}
        # These describe the training files themselves, and would misread another without a word.
        own = replace(
            read_options(self.config), header=None, delimiter=None, encoding=None, section=None
        )
        stated["layout"] = self.layout
        for options in (own, replace(own, domain=None)):
            with contextlib.suppress(DataError):
                return read(replace(options, **stated))
        return read(replace(given, layout=self.layout))

    def _templated(self, rows: Iterable[Example]) -> list[Example]:
        return [with_template(row, self.config.data.template) for row in rows]

    def _example(self, row: Any) -> Example:
        several = self.layout == "multiple_choice"
        match row:
            case Example() if (row.pair is not None) == self.pairs and bool(row.choices) == several:
                return row
            case str() if not self.pairs and not several:
                return Example(row)
            case (str(text), str(pair)) if self.pairs and not several:
                return Example(text, pair=pair)
            case (str(text), [_, *_] as choices) if several:
                return Example(text, choices=tuple(map(str, choices)))
        form = "(question, choices)" if several else "two texts" if self.pairs else "a str"
        raise InputError(f"For this run each row must be {form}. Got {row!r}.")
