"""`arpo check`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import arpo
from arpo.cli import _console
from arpo.cli._arguments import (
    AsJson,
    DataPath,
    Device,
    Imports,
    Overwrite,
    Reading,
    RunPath,
    TaskName,
)
from arpo.cli._printing import print_line
from arpo.errors import require

_NOVEL_ROWS_SHOWN = 3
_LONGEST_TEXT = 100


def check(
    run: RunPath,
    file: DataPath,
    overrides: Reading = None,
    level: Annotated[
        float, Option(metavar="SHARE", help="How often rows that have not drifted may fail.")
    ] = 0.05,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write an HTML report.")
    ] = None,
    label_next: Annotated[
        int, Option(metavar="N", help="Choose this many rows to label, and write them to --out.")
    ] = 0,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="For those rows: csv, tsv, xlsx, parquet or jsonl."),
    ] = None,
    overwrite: Overwrite = False,
    task: TaskName = None,
    device: Device = None,
    as_json: AsJson = False,
    _modules: Imports = None,
) -> None:
    """Say whether unlabelled rows have drifted from a run's, and what accuracy to expect.

    The exit status is 1 if they have drifted.
    """
    with _console.session(doing="Loading") as progress:
        from arpo.report import check_verdict

        require(bool(out or as_json) or not label_next, "--label-next needs --out FILE, or --json.")
        result = arpo.load(run, task=task, device=device).check(
            file,
            overrides or [],
            level=level,
            report=report,
            label_next=label_next,
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        print(json.dumps(result))
    else:
        for line in check_verdict(result):
            print_line(line)
        if result["drifted"] and result["novel_rows"]:
            print_line("Least like the training rows:")
            for row in result["novel_rows"][:_NOVEL_ROWS_SHOWN]:
                print_line(f"  row {row['row']}: {row['text'][:_LONGEST_TEXT]}")
        if out:
            print_line(f"Wrote {len(result['label_next']):,} rows, drawn at random, to {out}")
        if report:
            print_line(f"Report: {report}")
    if result["drifted"]:
        raise Exit(1)
