"""Builds HTML in which every plain string is escaped. The page has no script, and allows none."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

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


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    body = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    head = tag("tr", [tag("th", column) for column in columns])
    return tag("div", tag("table", tag("thead", head), tag("tbody", body)), class_="scroll")


def side_by_side(*figures: object) -> Markup:
    return tag("div", *figures, class_="figures")


def estimate(value: float, interval: Sequence[float] | None = None) -> Markup:
    ends = interval and tag("small", f" {interval[0]:.2f}\u2013{interval[1]:.2f}")
    return join([f"{value:.3f}", ends or None])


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
