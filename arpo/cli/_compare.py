"""`arpo compare`, and its tables."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import arpo
from arpo.cli import _console
from arpo.cli._arguments import (
    AsJson,
    ConfigFile,
    Keys,
    Model,
    Out,
    Overwrite,
    Sources,
    Targets,
    settings_of,
)
from arpo.cli._printing import print_line, print_table
from arpo.cli._training import RESUME
from arpo.errors import require

_COMMA = re.compile(r",(?![^\[{]*[\]}])")  # but for those within a list or a dict


def compare(
    overrides: Keys = None,
    source: Sources = None,
    target: Targets = None,
    model: Model = None,
    method: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help='Repeat it, the baseline first. Each may have keys: "prompt train.steps=600".',
        ),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each method on each held-out domain.")] = 3,
    lr_factor: Annotated[
        list[float] | None,
        Option(help="Repeat it to tune each method's learning rate among these multiples."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B,...",
            help="Also fit each method with each of these values, as in data.shots=4,16,64. Repeat "
            "it to vary other keys, one at a time. Keys joined by + take the value together.",
        ),
    ] = None,
    strength: Annotated[
        list[float] | None,
        Option(
            help="Also score each method under edits of tokens, phrases and the task, at this "
            "strength from 0 to 1. May repeat."
        ),
    ] = None,
    config: ConfigFile = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Compare methods over seeds. With no target, each source domain is held out in turn."""
    with _console.session(on_interrupt=RESUME, doing="Checking the runs") as progress:
        from arpo.composer import FIT
        from arpo.report import check_comparison
        from arpo.runs import RunFolder

        flags = {"data.source": source, "data.target": target, "model.name": model, "out": out}
        settings = settings_of(FIT, flags, config, overrides)
        if config and settings.get("out"):  # `arpo.compare` never sees this file
            check_comparison(RunFolder(str(settings["out"])), [config], overwrite=overwrite)
        results = arpo.compare(
            settings,
            method or ["prompt", "arpo"],
            seeds=seeds,
            lr_factors=lr_factor or (),
            sweep=_parsed(sweep or []),
            strengths=strength or (),
            overwrite=overwrite,
            progress=progress,
        )
    print(json.dumps(results)) if as_json else _print(results, Path(settings["out"]))


def _parsed(sweeps: list[str]) -> dict[str, list[str]]:
    parsed: dict[str, list[str]] = {}
    for item in sweeps:
        key, _, text = item.partition("=")
        values = [own.strip() for own in _COMMA.split(text)]
        require(
            all(values), f"--sweep takes a key and its values, as in data.shots=4,16. Got {item!r}."
        )
        parsed.setdefault(key, []).extend(values)
    return parsed


def _print(results: Mapping[str, Any], out: Path) -> None:
    from arpo.report import COMPARISON_PAGE, figure_names, sample_notes

    table = results["table"]
    baseline = results["baseline"]
    for name in figure_names(results):
        print_table(
            name[0].upper() + name[1:],
            ("Method", "Mean", "Difference", "95% interval"),
            (
                (method, *_cells(row["figures"][name], method != baseline))
                for method, row in table.items()
                if name in row["figures"]
            ),
        )
    costs = ((method, f"{own['cost']:.2f}x") for method, own in table.items())
    print_table("Cost", ("Method", "Tokens trained on"), costs)
    for level, rows in results["levels"].items():
        print_table(
            f"Edits at the {level} level, by strength",
            ("Method", *rows[baseline]),
            ((m, *(f"{own['mean']:.3f}" for own in row.values())) for m, row in rows.items()),
        )
    print_line(f"Differences are from {baseline}, over runs paired by held-out domain and seed.")
    for note in sample_notes(results):
        print_line(note)
    for method in table if results["sweeps"] else ():
        print_line("")
        _print_sweeps(results, method)
    print_line(f"Report: {out / COMPARISON_PAGE}")


def _print_sweeps(results: Mapping[str, Any], method: str) -> None:
    metric, usual = next(iter(results["table"][method]["figures"].items()))
    rows: list[tuple[str, ...]] = [("no change", *_cells(usual, False), "1.00x")]
    for key, by_method in results["sweeps"].items():
        for value, own in by_method[method].items():
            if own is None or metric not in own["figures"]:
                rows.append((f"{key}={value}", "-" if own else "diverged"))
            else:
                cells = _cells(own["figures"][metric], own["method"] != method)
                rows.append((f"{key}={value}", *cells, f"{own['cost']:.2f}x"))
    columns = "Change", "Mean", "Difference", "95% interval", "Cost"
    print_table(f"Sweep of {method}: {metric}", columns, rows)


def _cells(figure: Mapping[str, Any], compared: bool) -> tuple[str, str, str]:
    ends = figure.get("interval") if compared else None
    return (
        f"{figure['mean']:.3f}",
        f"{figure['difference']:+.3f}" if compared and "difference" in figure else "",
        "{:+.3f} to {:+.3f}".format(*ends) if ends else "",
    )
