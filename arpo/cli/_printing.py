"""Tables and lines on stdout, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from arpo.cli._console import literal


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(
        title=literal(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        min_width=len(title),
    )
    for index, column in enumerate(columns):
        table.add_column(
            literal(column), justify="left" if index == 0 else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(literal, row))
    Console().print(table, "")


def print_line(text: str) -> None:
    Console(soft_wrap=True).print(literal(text))


def interval(ends: Sequence[float]) -> str:
    """Such as "(.81-.93)". With no leading zeros, a table of several fits 80 columns."""
    low, high = (f"{end:.2f}".removeprefix("0") for end in ends)
    return f"({low}-{high})"
