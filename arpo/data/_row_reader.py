"""Reads new rows as the training rows were read."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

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


class TargetRows(NamedTuple):
    """Rows to be scored, which may be those of another task."""

    rows: list[Example]
    space: LabelSpace | None  # None where they have the model's labels
    label_words: dict[str, str]  # the words that the overrides gave


@dataclass(frozen=True)
class RowReader:
    """Reads new rows with the columns, labels and template of the training files.

    Where a method takes `overrides`, they are "data.KEY=VALUE" strings that win over these fields.

    Attributes:
        layout: The built-in task whose rows these look like.
        pairs: Whether a row has two texts. None leaves that to each file.
        template: Wraps each text.
        readings: How each training file was read.
        classes: The labels that the model was trained on.
        no_label: The value of `data.no_label`.
        multi_label: The value of `data.multi_label`.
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
        """Rebuilds a reader from its `get_config()`, which may have been through JSON."""
        values = dict(config)
        values["readings"] = tuple(Reading(**stored) for stored in config.get("readings", ()))
        values["classes"] = tuple(config.get("classes", ()))
        values["other_task"] = OtherTask(**config.get("other_task", {}))
        return cls(**values)

    def given(self, rows: Any) -> list[Example]:
        """Returns the examples to predict for.

        `rows` may be texts, pairs or `Example`s, a table in memory, tables by domain, or files.
        """
        if isinstance(rows, str):
            is_file = os.path.isfile(rows)  # noqa: PTH113 (`Path.is_file` raises on a long text)
            require(is_file, "Pass a list of texts, as in predict([text]).")
        if isinstance(rows, str | os.PathLike):
            return [row for _, block in self.streamed(rows) for row in block]
        if isinstance(rows, Mapping) and rows and all(map(_is_table_of_texts, rows.values())):
            return [row for table in rows.values() for row in self.given(table)]

        # Iterating over a data frame, or a dict of columns, would give the names of its columns.
        is_frame = hasattr(type(rows), "columns") or hasattr(type(rows), "column_names")
        if is_frame or (isinstance(rows, Mapping) and _is_dict_of_columns(rows)):
            return self._given_table(rows)

        require(isinstance(rows, Iterable), f"Pass a list of texts. Got {rows!r}.")
        items = list(rows)
        if items and all(isinstance(item, os.PathLike) for item in items):
            return [row for path in items for row in self.given(path)]
        if items and isinstance(items[0], Mapping):
            return self._given_table(items)
        return self.templated(with_whole_characters(self._example(item)) for item in items)

    def labelled(self, source: Any, overrides: Iterable[str] = ()) -> list[Example]:
        """Returns the rows of files or tables, with each label spelled as in training."""
        sources = as_sources(source, "rows")
        options = self._options(overrides)
        require(bool(sources), "There are no rows to score.")
        return self.relabelled([read_file(item, options, pairs=self.pairs) for item in sources])

    def target(self, source: Any, overrides: Iterable[str] = ()) -> TargetRows:
        """Reads as `labelled` does, but the rows may have the labels of another task.

        A label map or label words among the overrides take the place of the run's map.
        """
        given, reading_overrides = OtherTask.parse(overrides)
        given.check(self.layout)
        other_task = self.other_task.overridden_by(given)
        sources = as_sources(source, "rows")
        options = self._options(reading_overrides)
        require(bool(sources), "There are no rows to score.")
        only_words = bool(given.label_words) and not given.label_map
        targets = [
            other_task.read(item, options, self.pairs, "the model", only_words=only_words)
            for item in sources
        ]

        given.require_words_used(self.classes, targets)
        # Here a template is never idle, since it also applies to rows of the model's own task.
        replace(given, template=None).require_use(self.classes, targets)
        space = targets[0].space
        if any(target.space != space for target in targets):
            raise DataError("These tables have different sets of labels. Score each by itself.")
        if given.label_words and (not space or any(space.values())):
            raise ConfigError(
                "task.label_words is for a classifier that is scored without data.label_map."
            )

        files = with_distinct_domains([target.file for target in targets])
        reader = replace(self, template=given.template or self.template)
        rows = reader.templated(row for file in files for row in file.examples)
        return TargetRows(rows, space, given.label_words)

    def relabelled(self, files: list[DataFile]) -> list[Example]:
        """Returns the rows of files that are already read, with labels spelled as in training."""
        for file in files:
            file.require_layout(self.layout)
        files = [
            file.relabelled(self.classes, "the model") for file in with_distinct_domains(files)
        ]
        return self.templated(row for file in files for row in file.examples)

    def streamed(
        self, file: str | os.PathLike[str], overrides: Iterable[str] = ()
    ) -> Iterator[tuple[Table, list[Example]]]:
        """Yields blocks of a file's cells, with an unlabelled example for each of their rows."""
        path = Path(file).expanduser()
        options = self._options(overrides)
        tables = (table for table in stream_tables(path, options, self.pairs) if table.rows)
        first = next(tables, None)
        if first is None:
            raise DataError(f"{path} has no rows.")
        examples, how = examples_and_how(first, options, path, labelled=False, pairs=self.pairs)
        if how["format"] == "xlsx" or is_table_file(path):
            notify_of_first_row(first, examples[0].text, options, path)
            _notify_of_gaps(first, path)
        yield first, self.templated(examples)

        # Later blocks take their texts from the same columns.
        options = replace(options, text=tuple(how["text"]))
        for table in tables:
            examples, _ = examples_and_how(table, options, path, labelled=False, pairs=None)
            yield table, self.templated(examples)

    def templated(self, rows: Iterable[Example]) -> list[Example]:
        """Gives the run's template to each row that does not have one already."""
        if self.template == "{text}":
            return list(rows)
        return [
            replace(row, template=self.template) if row.template == "{text}" else row
            for row in rows
        ]

    def _given_table(self, rows: Any) -> list[Example]:
        if len(rows) == 0:
            return []
        options = self._options(overrides=())
        file = read_file(InMemory("rows", rows), options, labelled=False, pairs=self.pairs)
        return self.templated(file.examples)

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
        """Turns one item of a list into an example, and drops any label that comes with it."""
        if isinstance(row, Example) and self._fits(row):
            return row
        value = row.tolist() if hasattr(row, "tolist") else row
        if self.layout == "multiple_choice":
            form = "(question, choices)"
            match value:
                case (str(text), [_, *_] as choices):
                    return Example(text, choices=tuple(map(str, choices)))
        elif self.pairs:
            form = "two texts"
            match value:
                case (str(text), str(pair)) | (str(text), str(pair), _):
                    return Example(text, pair=pair)
        else:
            form = "a str"
            match value:
                case str(text) | (str(text),):
                    return Example(text)
                case (str(text), label) if self._is_label(label):
                    return Example(text)
        raise InputError(f"For this model each row must be {form}. Got {row!r}.")

    def _fits(self, row: Example) -> bool:
        """Returns whether the row has a pair and choices exactly if the model needs them."""
        needs_choices = self.layout == "multiple_choice"
        return (row.pair is not None) == bool(self.pairs) and bool(row.choices) == needs_choices

    def _is_label(self, value: Any) -> bool:
        """Returns False for a string that is no class, since it may be the second of a pair."""
        return not isinstance(value, str) or value in self.classes


def _is_table_of_texts(value: Any) -> bool:
    """Returns whether the value is a table with texts. A dict of probabilities is not."""
    if isinstance(value, Mapping):
        return any(map(_holds_text, value.values()))
    return is_table(value)


def _is_dict_of_columns(rows: Mapping[Any, Any]) -> bool:
    """Tells a dict of columns from one whose keys are the texts, as in {text: scores}."""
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
    """Warns of the first skipped row, after which answers pasted beside the sheet would slip."""
    is_sheet = table.how["format"] == "xlsx"
    for index, (line, next_line) in enumerate(itertools.pairwise(table.lines)):
        line_breaks = 0 if is_sheet else "".join(table.rows[index]).count("\n")
        if next_line > line + line_breaks + 1:
            notify(
                f"{path}: a blank row or a repeated header above {table.where(index + 1)} gets no "
                "answer, so match the answers to the rows by their text and not by their place.",
                DataWarning,
            )
            return
