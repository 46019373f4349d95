from dataclasses import dataclass, field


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


@dataclass
class Table:
    """Equally long rows of strings. Without a header, the columns are named "0", "1" and so on."""

    columns: list[str]
    rows: list[list[str]]
    how: dict[str, object] = field(default_factory=dict)
