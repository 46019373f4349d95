"""Reads new rows as the training rows were read."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from arpo.data._header import notify_of_first_row
from arpo.data._label_map import LabelSpace
from arpo.data._prose import is_table_file
from arpo.data._reader import DataFile, examples_and_how, read_file, with_distinct_domains
from arpo.data._records import InMemory, as_sources, is_table, with_whole_characters
from arpo.data._stream import stream_tables
from arpo.data._table import Reading, ReadOptions, Table
from arpo.data._targets import OtherTask
from arpo.errors import ConfigError, DataError, DataWarning, InputError, notify, require
from arpo.types import Example


@dataclass(frozen=True)
class RowReader:
    """What the training files showed. `overrides` are "data.KEY=VALUE" strings, which win over it.

    Attributes:
        layout: The built-in task whose rows these look like.
        pairs: Whether a row has two texts. None leaves that to each file.
        other_task: What the run was told of targets with other labels.
    """

    layout: str = "classification"
    pairs: bool | None = False
    template: str = "{text}"
    readings: tuple[Reading, ...] = ()
    classes: tuple[str, ...] = ()
    no_label: tuple[str, ...] | None = None
    multi_label: bool | None = None
    other_task: OtherTask = field(default_factory=OtherTask)

    def get_config(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "RowReader":
        readings = tuple(Reading(**stored) for stored in config.get("readings", ()))
        classes, other = tuple(config.get("classes", ())), OtherTask(**config.get("other_task", {}))
        return cls(**{**config, "readings": readings, "classes": classes, "other_task": other})

    def given(self, rows: Any) -> list[Example]:
        """From texts, pairs or `Example`s, a table in memory, tables by domain, or files."""
        if isinstance(rows, str):
            require(os.path.isfile(rows), "Pass a list of texts, as in predict([text]).")  # noqa: PTH113 (it takes any text)
        if isinstance(rows, str | os.PathLike):
            return [row for _, block in self.streamed(rows) for row in block]
        if isinstance(rows, Mapping) and rows and all(map(_is_table_of_texts, rows.values())):
            return [row for table in rows.values() for row in self.given(table)]
        # Going through a data frame, or a dict of columns, would give the names of its columns.
        is_frame = hasattr(type(rows), "columns") or hasattr(type(rows), "column_names")
        if not is_frame and not (isinstance(rows, Mapping) and _is_dict_of_columns(rows)):
            require(isinstance(rows, Iterable), f"Pass a list of texts. Got {rows!r}.")
            rows = list(rows)
            if rows and all(isinstance(item, os.PathLike) for item in rows):
                return [row for path in rows for row in self.given(path)]
            if not rows or not isinstance(rows[0], Mapping):
                return self.templated(with_whole_characters(self._example(row)) for row in rows)
        if len(rows) == 0:
            return []
        options = self._options(())
        data = read_file(InMemory("rows", rows), options, labelled=False, pairs=self.pairs)
        return self.templated(data.examples)

    def labelled(self, source: Any, overrides: Iterable[str] = ()) -> list[Example]:
        """The rows of files or tables, each label spelled as in training."""
        sources, options = as_sources(source, "rows"), self._options(overrides)
        require(bool(sources), "There are no rows to score.")
        return self.relabelled([read_file(item, options, pairs=self.pairs) for item in sources])

    def target(
        self, source: Any, overrides: Iterable[str] = ()
    ) -> tuple[list[Example], LabelSpace | None, dict[str, str]]:
        """As `labelled`, but the rows may be another task's: then also its labels and words.

        A map or words among the overrides take the place of the run's map.
        """
        (given, overrides), stored = OtherTask.parse(overrides), self.other_task
        given.check(self.layout)
        other = OtherTask(
            given.label_map if given.label_map or given.label_words else stored.label_map,
            stored.label_words | given.label_words,
            given.template or stored.template,
        )
        sources, options = as_sources(source, "rows"), self._options(overrides)
        require(bool(sources), "There are no rows to score.")
        only_words = bool(given.label_words) and not given.label_map
        read = [
            other.read(item, options, self.pairs, "the model", only_words=only_words)
            for item in sources
        ]
        given.require_words_used(self.classes, read)
        replace(given, template=None).require_use(self.classes, read)
        space = read[0][1]
        if any(other_space != space for _, other_space in read):
            raise DataError("These tables have different sets of labels. Score each by itself.")
        if given.label_words and (not space or any(space.values())):
            raise ConfigError(
                "task.label_words is for a classifier that is scored without data.label_map."
            )
        files = with_distinct_domains([file for file, _ in read])
        reader = replace(self, template=given.template or self.template)
        return (
            reader.templated(r for file in files for r in file.examples),
            space,
            given.label_words,
        )

    def relabelled(self, files: list[DataFile]) -> list[Example]:
        for file in files:
            file.require_layout(self.layout)
        files = [
            file.relabelled(self.classes, "the model") for file in with_distinct_domains(files)
        ]
        return self.templated(row for file in files for row in file.examples)

    def streamed(
        self, file: str | os.PathLike[str], overrides: Iterable[str] = ()
    ) -> Iterator[tuple[Table, list[Example]]]:
        """Blocks of a file's cells, labelled or not, with an example for each of their rows."""
        path, options = Path(file).expanduser(), self._options(overrides)
        tables = (table for table in stream_tables(path, options, self.pairs) if table.rows)
        if (first := next(tables, None)) is None:
            raise DataError(f"{path} has no rows.")
        pairs = self.pairs
        for table in itertools.chain([first], tables):
            examples, how = examples_and_how(table, options, path, False, pairs)
            if table is first and (how["format"] == "xlsx" or is_table_file(path)):
                notify_of_first_row(table, examples[0].text, options, path)
                _notify_of_gaps(table, path)
            options, pairs = replace(options, text=tuple(how["text"])), None
            yield table, self.templated(examples)

    def templated(self, rows: Iterable[Example]) -> list[Example]:
        """A row that has a template of its own keeps it."""
        if self.template == "{text}":
            return list(rows)
        return [replace(r, template=self.template) if r.template == "{text}" else r for r in rows]

    def _options(self, overrides: Iterable[str]) -> ReadOptions:
        given = ReadOptions.parse(overrides)
        return replace(
            given,
            layout=self.layout,
            no_label=self.no_label if given.no_label is None else given.no_label,
            multi_label=self.multi_label if given.multi_label is None else given.multi_label,
            earlier=self.readings,
            classes=self.classes,
        )

    def _example(self, row: Any) -> Example:
        several, pairs = self.layout == "multiple_choice", bool(self.pairs)
        match row.tolist() if hasattr(row, "tolist") else row:
            case Example() if (row.pair is not None) == pairs and bool(row.choices) == several:
                return row
            case str(text) if not pairs and not several:
                return Example(text)
            case (str(text), str(pair)) | (str(text), str(pair), _) if pairs and not several:
                return Example(text, pair=pair)
            case (str(text), [_, *_] as choices) if several:
                return Example(text, choices=tuple(map(str, choices)))
            case (str(text),) if not pairs and not several:
                return Example(text)
            case (str(text), label) if not pairs and not several and self._is_label(label):
                return Example(text)
        form = "(question, choices)" if several else "two texts" if pairs else "a str"
        raise InputError(f"For this model each row must be {form}. Got {row!r}.")

    def _is_label(self, value: Any) -> bool:
        """Any other text would be half of a pair, and must not be dropped in silence."""
        return not isinstance(value, str) or value in self.classes


def _is_table_of_texts(value: Any) -> bool:
    """{label: probability} is no table."""
    if isinstance(value, Mapping):
        return any(map(_holds_text, value.values()))
    return is_table(value)


def _is_dict_of_columns(rows: Mapping[Any, Any]) -> bool:
    """The keys are the texts only where no value holds one, as in {text: scores}."""
    if any(isinstance(value, str) for value in rows.values()):
        raise InputError(
            "Cannot tell whether the keys of this dict are the texts, or its values. Pass a list "
            "of the texts, such as list(rows.values())."
        )
    if any(map(_holds_text, rows.values())):
        return True
    return not any(isinstance(key, tuple) or " " in str(key) for key in rows)


def _holds_text(value: Any) -> bool:
    if isinstance(value, Mapping):
        value = value.values()
    if isinstance(value, str | Example):
        return True
    if getattr(value, "ndim", 1) == 0:  # an array of one number has no items
        return False
    return isinstance(value, Iterable) and any(map(_holds_text, value))


def _notify_of_gaps(table: Table, path: Path) -> None:
    """Answers that are pasted beside the sheet's column would slip by a row there."""
    in_sheet = table.how["format"] == "xlsx"
    for index, (line, after) in enumerate(itertools.pairwise(table.lines)):
        if after > line + 1 + (0 if in_sheet else "".join(table.rows[index]).count("\n")):
            notify(
                f"{path}: a blank row or a repeated header above {table.where(index + 1)} gets no "
                "answer, so match the answers to the rows by their text and not by their place.",
                DataWarning,
            )
            return
