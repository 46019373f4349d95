"""The command that trains an image-text model."""

import json
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import arpo
from arpo.cli import _console
from arpo.cli._arguments import ConfigFile, Imports, Out, settings_of
from arpo.cli._printing import print_line, print_table
from arpo.cli._training import RESUME

EXAMPLE = "distill --source photos/train --teacher runs/teacher --out runs/student model.tower=conv"


def distill(
    overrides: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Config keys. See --keys.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="PATH", help="Class folders, or a table of images, to train on.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(metavar="PATH", help="Images that are only scored. May repeat.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="A CLIP, SigLIP or image-to-text model.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="NAME", help="A model, or a finished run, to learn from.")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            metavar="NAME", help="tecoa, moo_ad, moo_set, pgd_distillation, distillation, fare."
        ),
    ] = None,
    config: ConfigFile = None,
    out: Out = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Also save the student, to run without arpo.")
    ] = None,
    keys: Annotated[bool, Option("--keys", help="List the config keys, and stop.")] = False,
    _modules: Imports = None,
) -> None:
    """Distil a robust image-text model. Running the same command again resumes."""
    with _console.session(on_interrupt=RESUME) as progress:
        from arpo.composer import DISTILL

        if keys:
            _print_keys()
            return
        flags = {
            "data.source": source,
            "data.target": target,
            "method": method,
            "out": out,
            "model.name": model,
            "teacher.name": teacher,
        }
        job = arpo.compose_distillation(settings_of(DISTILL, flags, config, overrides))
        if export:
            job.check_export(export)
        run = job.fit(progress)
        if not run.metrics:  # under `accelerate launch`, only the first process has them
            return
        if export:
            job.export(run, export)
    _print_run(run.metrics, run.path)


def _print_keys() -> None:
    from arpo.composer import DISTILL

    defaults = DISTILL.root()
    for name, field in DISTILL.keys.items():
        default = operator.attrgetter(name)(defaults)
        shown = f"{default:.3g}" if isinstance(default, float) else json.dumps(default)
        print_line(f"{name}={shown}  # {field.metadata['about']}")


def _print_run(metrics: Mapping[str, Any], path: Path) -> None:
    from arpo.report import described_attack, distill_verdict, score_rows
    from arpo.runs import REPORT

    rows = [
        (images, count, metric, f"{clean:.3f}", f"{attacked:.3f}")
        for images, count, metric, clean, attacked in score_rows(metrics["scores"])
    ]
    if rows:
        print_table(
            f"Scores. Attacked is after {described_attack(metrics['attack'])}.",
            ("Images", "Rows", "Metric", "Clean", "Attacked"),
            rows,
        )
    for line in distill_verdict(metrics):
        print_line(line)
    print_line(f"Report: {path / REPORT}")
