"""The commands that train, or that change a run."""

from typing import Annotated

from typer import Argument, Option

import arpo
from arpo.cli import _console, _tables
from arpo.cli._arguments import (
    ConfigFile,
    Imports,
    Keys,
    Model,
    Out,
    Overwrite,
    RunCode,
    RunPath,
    Sources,
    Targets,
    settings_of,
)

RESUME = "What was done is saved. Run the same command to resume."


def fit(
    overrides: Keys = None,
    source: Sources = None,
    target: Targets = None,
    model: Model = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="arpo, prompt, lora or another in `arpo list`.")
    ] = None,
    config: ConfigFile = None,
    out: Out = None,
    demo: Annotated[
        bool, Option("--demo", help="Run on a small built-in sample, into runs/demo.")
    ] = False,
    _modules: Imports = None,
) -> None:
    """Train, search and score. Running the same command again resumes."""
    with _console.session(on_interrupt=RESUME, doing="Reading the data") as progress:
        from arpo.composer import DEMO, FIT

        flags = {
            "data.source": source,
            "data.target": target,
            "model.name": model,
            "method": method,
            "out": out,
        }
        settings = settings_of(FIT, flags, config, overrides, defaults=DEMO if demo else None)
        run = arpo.compose(settings).fit(progress)
    if run.metrics:  # under `accelerate launch`, only the first process has them
        _tables.print_run(run.metrics, run.path)


def select(
    run: RunPath,
    trial: Annotated[int, Argument(help="Its number in the report.", min=1)],
    overrides: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...", help="Where the run's files are now, if they have moved."
        ),
    ] = None,
    run_code: RunCode = False,
    overwrite: Overwrite = False,
    _modules: Imports = None,
) -> None:
    """Switch a run to another trial's model, and score it. Nothing is trained."""
    with _console.session() as progress:
        from arpo.composer import Job
        from arpo.report import check_report
        from arpo.runs import RunFolder

        check_report(RunFolder(run), overwrite=overwrite)
        chosen = Job.from_run(run, overrides or [], run_code=run_code).select(trial, progress)
    _tables.print_run(chosen.metrics, chosen.path)
