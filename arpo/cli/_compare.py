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
    Imports,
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

_DEFAULT_METHODS = ("prompt", "arpo")
_COMMA = re.compile(r",(?![^\[{]*[\]}])")  # a comma outside any list or dict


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
    _modules: Imports = None,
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
            method if method else _DEFAULT_METHODS,
            seeds=seeds,
            lr_factors=lr_factor or (),
            sweep=_parsed(sweep or []),
            strengths=strength or (),
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        print(json.dumps(results))
    else:
        _print_comparison(results, Path(settings["out"]))


def _parsed(sweeps: list[str]) -> dict[str, list[str]]:
    """Parses the values of --sweep."""
    parsed: dict[str, list[str]] = {}
    for item in sweeps:
        key, _, text = item.partition("=")
        values = [value.strip() for value in _COMMA.split(text)]
        require(
            all(values), f"--sweep takes a key and its values, as in data.shots=4,16. Got {item!r}."
        )
        parsed.setdefault(key, []).extend(values)
    return parsed


def _print_comparison(results: Mapping[str, Any], out: Path) -> None:
    from arpo.report import COMPARISON_PAGE, figure_names, sample_notes

    table = results["table"]
    baseline = results["baseline"]
    for name in figure_names(results):
        means = [
            (method, *_cells(row["figures"][name], with_difference=method != baseline))
            for method, row in table.items()
            if name in row["figures"]
        ]
        title = name[0].upper() + name[1:]
        print_table(title, ("Method", "Mean", "Difference", "95% interval"), means)
    costs = [(method, f"{row['cost']:.2f}x") for method, row in table.items()]
    print_table("Cost", ("Method", "Tokens trained on"), costs)
    for level, by_method in results["levels"].items():
        _print_level(level, by_method, baseline)
    print_line(f"Differences are from {baseline}, over runs paired by held-out domain and seed.")
    for note in sample_notes(results):
        print_line(note)
    if results["sweeps"]:
        for method in table:
            print_line("")
            _print_sweeps(results, method)
    print_line(f"Report: {out / COMPARISON_PAGE}")


def _print_level(level: str, by_method: Mapping[str, Any], baseline: str) -> None:
    strengths = list(by_method[baseline])
    rows = [
        (method, *(f"{figure['mean']:.3f}" for figure in by_strength.values()))
        for method, by_strength in by_method.items()
    ]
    print_table(f"Edits at the {level} level, by strength", ("Method", *strengths), rows)


def _print_sweeps(results: Mapping[str, Any], method: str) -> None:
    figures = results["table"][method]["figures"]
    metric = next(iter(figures))  # the task's metric comes first
    unchanged = _cells(figures[metric], with_difference=False)
    rows: list[tuple[str, ...]] = [("no change", *unchanged, "1.00x")]
    for key, by_method in results["sweeps"].items():
        for value, outcome in by_method[method].items():
            change = f"{key}={value}"
            if outcome is None:
                rows.append((change, "diverged"))
            elif metric not in outcome["figures"]:
                rows.append((change, "-"))
            else:
                is_changed = outcome["method"] != method
                cells = _cells(outcome["figures"][metric], with_difference=is_changed)
                rows.append((change, *cells, f"{outcome['cost']:.2f}x"))
    columns = ("Change", "Mean", "Difference", "95% interval", "Cost")
    print_table(f"Sweep of {method}: {metric}", columns, rows)


def _cells(figure: Mapping[str, Any], *, with_difference: bool) -> tuple[str, str, str]:
    """The mean, its difference from the baseline's, and the interval of that difference."""
    difference = ""
    interval = ""
    if with_difference and "difference" in figure:
        difference = f"{figure['difference']:+.3f}"
        if figure.get("interval"):
            low, high = figure["interval"]
            interval = f"{low:+.3f} to {high:+.3f}"
    return f"{figure['mean']:.3f}", difference, interval
