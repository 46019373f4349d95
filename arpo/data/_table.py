"""A file's cells, and what is known beforehand of how to read them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arpo._yaml import parse_yaml
from arpo.errors import ConfigError, unknown

LAYOUTS = (
    *("classification", "multi_label", "regression", "multiple_choice"),
    *("extractive_qa", "generation", "code"),
)
READING_KEYS: dict[str, type] = {
    **dict.fromkeys(("label", "domain", "delimiter", "quoting", "encoding", "section"), str),
    **dict.fromkeys(("text", "no_label"), tuple),
    **dict.fromkeys(("header", "multi_label"), bool),
}


@dataclass(frozen=True)
class Reading:
    """How a training file was read. A run stores it, and later files start from it."""

    text: Sequence[str]
    label: str | None
    domain: str | None = None
    columns: Sequence[str] = ()
    header: bool = False
    delimiter: str | None = None
    no_label: Sequence[str] = ()  # the marks that were taken to mean no label


@dataclass(frozen=True)
class ReadOptions:
    """What the user has said of a file. Whatever is left out is detected."""

    text: tuple[str, ...] = ()
    label: str | None = None
    domain: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    section: str | None = None
    no_label: tuple[str, ...] | None = None
    layout: str | None = None  # the built-in task whose rows these look like
    quoting: str | None = None
    multi_label: bool | None = None
    # What the training files showed. Unlike the keys above, these yield where they do not fit.
    earlier: tuple[Reading, ...] = ()
    classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, **values: Any) -> "ReadOptions":
        """From any of `READING_KEYS`. A column may be given by its number."""
        options: dict[str, Any] = {}
        for name, value in values.items():
            if name not in READING_KEYS:
                raise ConfigError(unknown("reading option", name, READING_KEYS))
            if value is None:
                continue
            if READING_KEYS[name] is bool and not isinstance(value, int):
                raise ConfigError(f"data.{name} must be true or false, got {value!r}.")
            if READING_KEYS[name] is tuple:
                value = map(str, value if isinstance(value, list | tuple) else [value])
            options[name] = READING_KEYS[name](value)
        if len(options.get("text", ())) > 2:
            raise ConfigError(f"data.text takes one column or two, got {list(options['text'])}.")
        return cls(**options)

    @classmethod
    def parse(cls, overrides: Iterable[str]) -> "ReadOptions":
        """From "data.KEY=VALUE" strings. "task.name=NAME" gives the layout."""
        values, layout = {}, None
        allowed = [*(f"data.{name}" for name in READING_KEYS), "task.name"]
        for item in overrides:
            key, equals, text = item.partition("=")
            if not equals:
                raise ConfigError(f"Expected KEY=VALUE, such as data.label=stars, got {item!r}.")
            if key not in allowed:
                raise ConfigError(unknown("reading option", key, allowed))
            if key == "task.name":
                layout = text
                continue
            kind = READING_KEYS[name := key.removeprefix("data.")]
            parsed = kind is bool or text == "null" or (kind is tuple and text[:1] == "[")
            values[name] = parse_yaml(text, f"The value of {key}") if parsed else text
        return replace(cls.of(**values), layout=layout)


@dataclass
class Table:
    """Equally long rows of strings. Without a header, the columns are named "0", "1" and so on."""

    columns: list[str]
    rows: list[list[str]]
    how: dict[str, object] = field(default_factory=dict)
    lines: Sequence[int] = ()  # where each row starts, in a format that has lines or numbered rows
    header: Sequence[str] = ()  # as the file has it, with any spaces around a name
    # What the strings were made from, in a format whose cells have types: a record or a list for
    # each row, and for Parquet also the Arrow table.
    originals: Sequence[Any] = ()
    arrow: Any = None

    @property
    def names(self) -> list[str]:
        """For writing it again, where a header is needed."""
        if self.how.get("header"):
            return list(self.header or self.columns)
        return ["text"] if len(self.columns) == 1 else [f"column_{name}" for name in self.columns]

    def where(self, row: int) -> str:
        if not self.lines:
            return f"row {row + 1}"
        return f"{'row' if self.how.get('format') == 'xlsx' else 'line'} {self.lines[row]}"

    def cells(self, column: int, most: int | None = None) -> list[str]:
        return [row[column] for row in self.rows[:most]]

    def only(self, rows: Iterable[int]) -> "Table":
        kept = list(rows)
        lines = [self.lines[row] for row in kept] if self.lines else ()
        cells = [self.rows[row] for row in kept]
        return replace(self, rows=cells, lines=lines, originals=(), arrow=None)
