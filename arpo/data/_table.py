"""A file's cells, and what is known beforehand of how to read them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace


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


@dataclass
class Table:
    """Equally long rows of strings. Without a header, the columns are named "0", "1" and so on."""

    columns: list[str]
    rows: list[list[str]]
    how: dict[str, object] = field(default_factory=dict)
    lines: Sequence[int] = ()  # where each row starts, in a format that has lines or numbered rows

    def where(self, row: int) -> str:
        if not self.lines:
            return f"row {row + 1}"
        return f"{'row' if self.how.get('format') == 'xlsx' else 'line'} {self.lines[row]}"

    def cells(self, column: int, most: int | None = None) -> list[str]:
        return [row[column] for row in self.rows[:most]]

    def only(self, rows: Iterable[int]) -> "Table":
        kept = list(rows)
        lines = [self.lines[row] for row in kept] if self.lines else ()
        return replace(self, rows=[self.rows[row] for row in kept], lines=lines)
