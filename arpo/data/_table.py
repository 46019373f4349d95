"""A file's cells, and the options that say how to read them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arpo._yaml import parse_yaml
from arpo.errors import ConfigError, unknown

LAYOUTS = (
    "classification",
    "multi_label",
    "regression",
    "multiple_choice",
    "extractive_qa",
    "generation",
    "code",
)
# The `data` keys that say how a file is read, and the type of each.
READING_KEYS: dict[str, type] = {
    "label": str,
    "domain": str,
    "delimiter": str,
    "quoting": str,
    "encoding": str,
    "section": str,
    "text": tuple,
    "no_label": tuple,
    "header": bool,
    "multi_label": bool,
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
        """Builds the options from any of `READING_KEYS`. A column may be given by its number."""
        options: dict[str, Any] = {}
        for name, value in values.items():
            if name not in READING_KEYS:
                raise ConfigError(unknown("reading option", name, READING_KEYS))
            if value is not None:
                options[name] = _converted(name, value)
        if len(options.get("text", ())) > 2:
            raise ConfigError(f"data.text takes one column or two, got {list(options['text'])}.")
        return cls(**options)

    @classmethod
    def parse(cls, overrides: Iterable[str]) -> "ReadOptions":
        """Builds the options from "data.KEY=VALUE" strings. "task.name=NAME" gives the layout."""
        values = {}
        layout = None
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
            name = key.removeprefix("data.")
            kind = READING_KEYS[name]
            # Anything else stays a string, since YAML would misread a delimiter or a name.
            is_yaml = kind is bool or text == "null" or (kind is tuple and text.startswith("["))
            values[name] = parse_yaml(text, f"The value of {key}") if is_yaml else text
        return replace(cls.of(**values), layout=layout)


def _converted(name: str, value: Any) -> Any:
    """Returns the value of a reading option as the type that `READING_KEYS` gives it."""
    kind = READING_KEYS[name]
    if kind is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(str(item) for item in items)
    if kind is bool and not isinstance(value, int):
        raise ConfigError(f"data.{name} must be true or false, got {value!r}.")
    return kind(value)


@dataclass
class Table:
    """Equally long rows of strings. Without a header, the columns are named "0", "1" and so on."""

    columns: list[str]
    rows: list[list[str]]
    how: dict[str, object] = field(default_factory=dict)  # the format, delimiter and so on
    lines: Sequence[int] = ()  # where each row starts, in a format that has lines or numbered rows
    header: Sequence[str] = ()  # as the file has it, with any spaces around a name
    # What the strings were made from, in a format whose cells have types: a record or a list for
    # each row, and for Parquet also the Arrow table.
    originals: Sequence[Any] = ()
    arrow: Any = None

    @property
    def names(self) -> list[str]:
        """The column names for writing the table again. They are made up if it had no header."""
        if self.how.get("header"):
            return list(self.header or self.columns)
        return ["text"] if len(self.columns) == 1 else [f"column_{name}" for name in self.columns]

    def select(self, rows: Sequence[int]) -> "Table":
        """Returns a table of the rows at these positions."""
        return replace(
            self,
            rows=[self.rows[row] for row in rows],
            lines=[self.lines[row] for row in rows] if self.lines else (),
            originals=[self.originals[row] for row in rows] if self.originals else (),
            arrow=None if self.arrow is None else self.arrow.take(rows),
        )

    def where(self, row: int) -> str:
        """Returns a row's place in its file for a message, such as "line 12"."""
        if not self.lines:
            return f"row {row + 1}"
        unit = "row" if self.how.get("format") == "xlsx" else "line"
        return f"{unit} {self.lines[row]}"

    def cells(self, column: int, most: int | None = None) -> list[str]:
        """Returns the cells of one column, or only the first `most` of them."""
        return [row[column] for row in self.rows[:most]]

    def only(self, rows: Iterable[int]) -> "Table":
        """Returns a table of the rows at these indices, without their typed originals."""
        kept = list(rows)
        lines = [self.lines[row] for row in kept] if self.lines else ()
        cells = [self.rows[row] for row in kept]
        return replace(self, rows=cells, lines=lines, originals=(), arrow=None)
