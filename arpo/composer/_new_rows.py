"""Rows for a trained model, read as its training rows were."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arpo.composer._corpora import read_options
from arpo.composer._fit_schema import FIT
from arpo.composer._schema import Config
from arpo.data._corpus import with_template
from arpo.data._header import known_names
from arpo.data._reader import examples_and_how, read_file
from arpo.data._records import InMemory, as_sources
from arpo.data._stream import stream_tables
from arpo.data._table import Reading, ReadOptions
from arpo.errors import ConfigError, DataError, InputError, RunError, require, unknown
from arpo.types import Example

_CHUNK_ROWS = 512
_KEYS = (
    *("text", "label", "domain", "header", "delimiter", "quoting"),
    *("encoding", "section", "no_label", "multi_label"),
)


def file_options(overrides: Iterable[str]) -> ReadOptions:
    """The reading options in "data.KEY=VALUE" strings, and the task in "task.name=NAME"."""
    settings = FIT.parse_overrides(overrides)
    allowed = [f"data.{key}" for key in _KEYS]
    for name in settings:
        if name not in (*allowed, "task.name"):
            raise ConfigError(unknown("reading option", name, allowed))
    return read_options(FIT.resolve(settings)[0])


@dataclass(frozen=True)
class NewRows:
    config: Config
    layout: str
    pairs: bool
    record: Mapping[str, Any] = field(default_factory=dict)  # the manifest's, of this task

    def given(self, rows: Iterable[Any]) -> list[Example]:
        require(not isinstance(rows, str), "Pass a list of texts, as in predict([text]).")
        require(not isinstance(rows, os.PathLike), "Pass the texts themselves, not a file's path.")
        options = self._options(())
        # Going through a data frame, or a dict of columns, would give the names of its columns.
        columns = isinstance(rows, Mapping) and any(known_names([str(k)], options) for k in rows)
        if not columns and not any(hasattr(type(rows), own) for own in ("columns", "column_names")):
            rows = list(rows)
            if not rows or not isinstance(rows[0], Mapping):
                return self._templated(map(self._example, rows))
        if len(rows) == 0:  # type: ignore[arg-type]
            return []
        data = read_file(InMemory("rows", rows), options, labelled=False, pairs=self.pairs)
        return self._templated(data.examples)

    def labelled(
        self, source: Any, overrides: Iterable[str], labels: Sequence[str]
    ) -> list[Example]:
        sources = as_sources(source, "rows")
        require(len(sources) == 1, "Pass one file, or one table of rows.")
        data = read_file(sources[0], self._options(overrides), pairs=self.pairs)
        data.require_one_label()
        return self._templated(data.relabelled(labels, "the run").examples)

    def streamed(
        self,
        file: str | os.PathLike[str],
        overrides: Iterable[str],
        on_first: Callable[[list[Example]], None],
    ) -> Iterator[list[Example]]:
        """Chunks of a file's rows, labels or not. `on_first` sees the first block of them."""
        path, options = Path(file).expanduser(), self._options(overrides)
        tables = stream_tables(path, options, self.pairs)
        table = next((table for table in tables if table.rows), None)
        if table is None:
            raise DataError(f"{path} has no rows.")
        first, how = examples_and_how(table, options, path, False, self.pairs)
        same = replace(options, text=tuple(how["text"]))
        later = (examples_and_how(t, same, path, False, None)[0] for t in tables if t.rows)
        on_first(self._templated(first))
        for block in itertools.chain([first], later):
            for at in range(0, len(block), _CHUNK_ROWS):
                yield self._templated(block[at : at + _CHUNK_ROWS])

    def _options(self, overrides: Iterable[str]) -> ReadOptions:
        """What the user says of this file, and below that what the training files showed."""
        given, data = file_options(overrides), self.config.data
        try:
            earlier = tuple(Reading(**own) for own in self.record.get("readings", ()))
        except TypeError as error:
            raise RunError(f"The run's manifest is damaged: {error}.") from None
        return replace(
            given,
            layout=self.layout,
            no_label=read_options(self.config).no_label
            if given.no_label is None
            else given.no_label,
            multi_label=data.multi_label if given.multi_label is None else given.multi_label,
            # A manifest may have no readings, and then the config is all that is known.
            earlier=earlier or (Reading(data.text, data.label, data.domain),),
            classes=tuple(self.record.get("facts", {}).get("labels", ())),
        )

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
