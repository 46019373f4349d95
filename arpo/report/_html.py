"""Builds HTML in which every plain string is escaped. The page has no script, and allows none."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

_ROWS_SHOWN, _LONGEST_UNBROKEN_NAME = 10, 16
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """Children may be text, `Markup` or lists of them. In attributes, `class_` is class."""
    pairs = ((key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items())
    inside = Markup().join(Markup(' {}="{}"').format(*pair) for pair in pairs)
    return Markup("<{0}{1}>{2}</{0}>").format(name, inside, join(children))


def join(children: Iterable[object]) -> Markup:
    parts: Iterable[Any] = (
        join(child) if isinstance(child, list | tuple) else child for child in children
    )
    return Markup().join(part for part in parts if part is not None)


def section(title: str, about: object, *children: object) -> Markup:
    return tag("section", tag("h2", title), tag("p", about, class_="about"), *children)


def verdict(lines: Sequence[str]) -> Markup:
    marked = [tag("mark", line) if line.startswith("Warning") else line for line in lines]
    return tag(
        "section", tag("h2", "Verdict"), [tag("p", line) for line in marked], class_="verdict"
    )


def table(
    columns: Sequence[object], rows: Iterable[Sequence[object]], *, stacks: bool = False
) -> Markup:
    """One that `stacks` has long texts, so on a phone each row becomes a block."""

    def cells(row: Sequence[object]) -> list[Markup]:
        names = ({"data_name": name} if stacks else {} for name in columns)
        return [tag("td", cell, **name) for cell, name in zip(row, names, strict=True)]

    head, body = (
        tag("tr", [tag("th", own) for own in columns]),
        [tag("tr", cells(row)) for row in rows],
    )
    return tag(
        "div",
        tag("table", tag("thead", head), tag("tbody", body)),
        class_="stacks" if stacks else "scroll",
    )


def long_table(columns: Sequence[object], rows: Sequence[Sequence[object]]) -> Markup:
    """Its later rows are folded away."""
    if len(rows) <= _ROWS_SHOWN + 4:
        return table(columns, rows)
    rest = tag(
        "details",
        tag("summary", f"The other {len(rows) - _ROWS_SHOWN}"),
        table(columns, rows[_ROWS_SHOWN:]),
    )
    return join([table(columns, rows[:_ROWS_SHOWN]), rest])


def side_by_side(*figures: object) -> Markup:
    return tag("div", *figures, class_="figures")


def named(name: str) -> Markup:
    """A user's name for a label or a domain, which may be too long for its column."""
    if len(name) <= _LONGEST_UNBROKEN_NAME:
        return tag("span", name, class_="name")
    pieces = Markup("<wbr>").join(re.split(r"(?<=[_/.])", name))
    return tag("span", pieces, class_="name", title=name)


def estimate(value: float, interval: Sequence[float] | None = None) -> Markup:
    ends = [" ", tag("small", "{:.2f}\u2013{:.2f}".format(*interval))] if interval else None
    return join([f"{value:.3f}", ends])


def counted(figure: object, rows: int) -> Markup:
    return join([figure, " ", tag("small", f"{rows:,} row{'s' * (rows != 1)}", class_="rows")])


def page(title: str, sections: Iterable[Markup]) -> Markup:
    return Markup(
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" content="{}">'
        "<title>{} \u00b7 arpo</title><style>{}</style></head><body>{}</body></html>\n"
    ).format(
        _POLICY,
        title,
        Markup(Path(__file__).with_name("style.css").read_text()),
        tag("main", tag("h1", title), list(sections)),
    )
