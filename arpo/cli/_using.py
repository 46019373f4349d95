"""The commands that read a run or a file."""

import contextlib
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import arpo
from arpo.cli import _console, _tables
from arpo.cli._arguments import AsJson, DataPath, Reading, RunCode, RunPath, TaskName
from arpo.errors import ArpoError


def evaluate(
    run: RunPath,
    file: DataPath,
    overrides: Reading = None,
    attack: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Also run TextAttack's deepwordbug, pruthi or pwws."),
    ] = None,
    sample: Annotated[
        int, Option(min=0, help="Rows for embedding PGD and --attack. 0 skips PGD.")
    ] = 100,
    rows: Annotated[
        int, Option(min=0, help="Score only a fixed sample of the rows. 0 is all.")
    ] = 0,
    task: TaskName = None,
    run_code: RunCode = False,
    as_json: AsJson = False,
    suite: Annotated[
        str | None, Option(metavar="NAME", help="text-v2 or text-v1. Default: the run's own.")
    ] = None,
) -> None:
    """Score a run on a labelled file, clean and under attack."""
    with _console.session() as progress:
        scores = arpo.load(run, task=task, run_code=run_code).evaluate(
            file,
            overrides or [],
            attacks=attack or [],
            sample=sample,
            rows=rows,
            suite=suite,
            progress=progress,
        )
        if as_json:
            return _print_json([scores])
    return _tables.print_scores(scores)


def predict(run: RunPath, file: DataPath, overrides: Reading = None, task: TaskName = None) -> None:
    """Print one JSON line for each row of a file, in order."""
    with _console.session():
        from arpo.composer._commands import predict_file

        _print_json(predict_file(run, file, overrides or [], task))


def report(run: RunPath) -> None:
    """Write a run's HTML report again, and print its path."""
    with _console.session():
        from arpo.report import write_report
        from arpo.runs._folder import RunFolder

        print(write_report(RunFolder(run)))


def export(
    run: RunPath,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[str, Option(metavar="NAME", help="Only peft, so far.")] = "peft",
    task: TaskName = None,
) -> None:
    """Write an adapter that PEFT loads without arpo."""
    with _console.session():
        arpo.load(run, task=task).export(out, format=format)
    _tables.print_fields(
        json.loads((out.expanduser() / "usage.json").read_text()) | {"saved_in": out}
    )


def inspect(file: DataPath, overrides: Reading = None, as_json: AsJson = False) -> None:
    """Show how a labelled file is read."""
    with _console.session():
        from arpo.composer._commands import inspect_file

        summary = inspect_file(file, overrides or [])
        if as_json:
            return _print_json([summary])
    return _tables.print_fields(summary)


def list_(as_json: AsJson = False) -> None:
    """Name the methods, the registered components and the config keys."""
    with _console.session():
        from arpo.composer._commands import component_names

        names = component_names()
    print(json.dumps(names)) if as_json else _tables.print_fields(names)


def _print_json(records: Iterable[Any]) -> None:
    for record in records:
        try:
            print(json.dumps(record), flush=True)
        except BrokenPipeError:
            raise  # the reader has had enough, and typer ends quietly
        except OSError as error:
            with contextlib.suppress(OSError):
                sys.stdout.close()  # or Python would try the same bytes again as it exits
            raise ArpoError(
                f"Cannot write the output, so it is incomplete: {error.strerror}."
            ) from None
