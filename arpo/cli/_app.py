"""The commands. Each imports what it needs itself, so that `--help` is instant."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import arpo
from arpo.cli import _console, _tables

app = typer.Typer(
    help="Adapt a frozen Hugging Face model with a soft prompt that holds up in a new domain and "
    "under attack. Start with: arpo fit --demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunPath = Annotated[Path, typer.Argument(metavar="DIR", help="The run folder.")]
DataPath = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV, JSON or text file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reading = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[data.KEY=VALUE]...", help="How to read the file, as in data.label=stars."
    ),
]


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


@app.command(
    epilog="Example: arpo fit --source books.tsv --source dvd.tsv --target kitchen.tsv "
    "--out runs/reviews search.trials=8"
)
def fit(
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Config keys. `arpo list` names them."),
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="A labelled file to train on. Repeat it for each domain."
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A labelled file that is only scored. May be repeated."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hugging Face encoder, or a folder.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="arpo, prompt or paper.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML config.")] = None,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The run folder.")] = None,
    demo: Annotated[
        bool, typer.Option("--demo", help="Run on a small built-in sample, into runs/demo.")
    ] = False,
) -> None:
    """Train, search and score. Running the same command again resumes."""
    with _console.session(
        on_interrupt="Finished trials are saved. Run the same command to resume."
    ) as progress:
        from arpo.composer._commands import compose_command

        flags = {
            "data.source": source,
            "data.target": target,
            "model.name": model,
            "method": method,
            "out": out,
        }
        run = compose_command(flags, config, overrides or [], demo=demo).fit(progress)
    _tables.print_run(run.metrics, run.path)


@app.command(epilog="Example: arpo evaluate runs/reviews kitchen.tsv --attack deepwordbug")
def evaluate(
    run: RunPath,
    file: DataPath,
    overrides: Reading = None,
    attack: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also run TextAttack's deepwordbug, pruthi or pwws."),
    ] = None,
    sample: Annotated[
        int, typer.Option(min=0, help="Rows for embedding PGD and --attack. 0 skips PGD.")
    ] = 100,
    as_json: AsJson = False,
) -> None:
    """Score a run on a labelled file, clean and under attack."""
    with _console.session() as progress:
        scores = arpo.load(run).evaluate(
            file, overrides or [], attacks=attack or [], sample=sample, progress=progress
        )
    print(json.dumps(scores)) if as_json else _tables.print_scores(scores)


@app.command(epilog="Example: arpo predict runs/reviews new_reviews.txt > labels.jsonl")
def predict(run: RunPath, file: DataPath, overrides: Reading = None) -> None:
    """Print one JSON line for each row of a file, in order."""
    with _console.session():
        from arpo.composer._commands import predict_file

        for row in predict_file(run, file, overrides or []):
            print(json.dumps(row))


@app.command(epilog="Example: arpo inspect reviews.csv data.label=stars")
def inspect(file: DataPath, overrides: Reading = None, as_json: AsJson = False) -> None:
    """Show how a labelled file is read."""
    with _console.session():
        from arpo.composer._commands import inspect_file

        summary = inspect_file(file, overrides or [])
    print(json.dumps(summary)) if as_json else _tables.print_fields(summary)


@app.command("list", epilog="Example: arpo list --json")
def list_(as_json: AsJson = False) -> None:
    """Name the methods, the registered components and the config keys."""
    with _console.session():
        from arpo.composer._commands import component_names

        names = component_names()
    print(json.dumps(names)) if as_json else _tables.print_fields(names)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may not know every letter
    app(prog_name="arpo")
