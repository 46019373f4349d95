"""The `arpo` command. Each subcommand imports what it needs itself, so `--help` is instant."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

import arpo
from arpo.cli import _check, _compare, _distill, _training, _using

app = typer.Typer(
    help="Adapt a frozen Hugging Face model so that it holds up in a new domain and under attack, "
    "or audit any text classifier. Start with: arpo fit --demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(arpo.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    pass


def _add(command: Callable[..., None], example: str) -> None:
    name = command.__name__.removesuffix("_")
    app.command(name, epilog=f"Example: arpo {example}")(command)


_add(
    _training.fit, "fit --source books.tsv --source dvd.tsv --target kitchen.tsv --out runs/reviews"
)
_add(_using.evaluate, "evaluate runs/reviews kitchen.tsv --attack deepwordbug")
_add(_using.predict, "predict runs/reviews new_reviews.csv --out answers.csv")
_add(_check.check, "check runs/tickets march.csv --report march.html")
_add(_using.audit, "audit my-classifier kitchen.tsv --report audit.html --fail-under 0.6")
_add(_using.report, "report runs/reviews")
_add(_training.select, "select runs/reviews 3")
_add(_using.export, "export runs/reviews --format transformers --out served")
_add(
    _compare.compare,
    "compare --source books.tsv --source dvd.tsv --method prompt --method arpo --out runs/both",
)
_add(_distill.distill, _distill.EXAMPLE)
_add(_using.inspect, "inspect reviews.csv data.label=stars")
_add(_using.list_, "list --json")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not know every letter
    app(prog_name="arpo")
