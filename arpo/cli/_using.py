"""The commands that read a run or a file."""

import contextlib
import json
import operator
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import arpo
from arpo.cli import _console, _tables
from arpo.cli._arguments import (
    AsJson,
    Attacks,
    DataPath,
    Device,
    Imports,
    Overwrite,
    Reading,
    Rows,
    RunCode,
    RunPath,
    Sample,
    Shares,
    TaskName,
    parsed_shares,
)
from arpo.cli._floors import parsed_floor, shortfalls
from arpo.cli._printing import print_line
from arpo.errors import ArpoError, require

if TYPE_CHECKING:
    from arpo.inference import TrainedModel

_EXPORT_FACTS = ("format", "int8", "checks", "base_model", "task", "labels", "max_length")
_REGISTRIES = {
    "tasks": "tasks.tasks",
    "tunings": "models.tunings",
    "mi_estimators": "estimators.mi_estimators",
    "independence_penalties": "estimators.independence_penalties",
    "operators": "perturb.operators",
    "gate_policies": "gate.policies",
    "acquisitions": "search.acquisitions",
    "adversaries": "distill.adversaries",
    "distillation_objectives": "distill.objectives",
}


def evaluate(
    run: RunPath,
    file: DataPath,
    overrides: Reading = None,
    attack: Attacks = None,
    sample: Sample = 100,
    rows: Rows = 0,
    task: TaskName = None,
    run_code: RunCode = False,
    as_json: AsJson = False,
    suite: Annotated[
        str | None, Option(metavar="NAME", help="text-v2 or text-v1. Default: the run's own.")
    ] = None,
    device: Device = None,
    share: Shares = None,
    _modules: Imports = None,
) -> None:
    """Score a run on a labelled file, clean and under attack.

    For another task's file, add data.label_map.OLD=NEW or task.label_words.LABEL=WORD, and if
    needed data.target_template=TEXT.
    """
    with _console.session(doing="Loading") as progress:
        model = _loaded(run, share, task=task, run_code=run_code, device=device)
        scores = model.evaluate(
            file,
            overrides or [],
            attacks=attack or [],
            sample=sample,
            rows=rows,
            suite=suite,
            progress=progress,
        )
    with _console.session():
        if as_json:
            _print_json([scores])
        else:
            _tables.print_evaluation(scores)


def audit(
    model: Annotated[
        str,
        Argument(help="A Hugging Face classifier or PEFT adapter, by name or folder, or a run."),
    ],
    file: DataPath,
    overrides: Reading = None,
    label: Annotated[
        list[str] | None,
        Option(
            metavar="OLD=NEW",
            help="One of the model's labels, and the file's name for it. May repeat.",
        ),
    ] = None,
    attack: Attacks = None,
    sample: Sample = 100,
    rows: Rows = 0,
    suite: Annotated[str, Option(metavar="NAME", help="text-v2 or text-v1.")] = "text-v2",
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write an HTML report.")
    ] = None,
    turned: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write each attacked text that turned a right answer, with its true label, to "
            "train on: jsonl, csv, tsv, xlsx or parquet.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    fail_under: Annotated[
        list[str] | None,
        Option(
            metavar="[KEY=]SCORE",
            help="Exit with status 1 if the score under the text suite is lower. With a key of "
            "--json, that figure, as in accuracy=0.9. May repeat.",
        ),
    ] = None,
    device: Device = None,
    as_json: AsJson = False,
    _modules: Imports = None,
) -> None:
    """Score any text classifier, clean and under attack."""
    with _console.session(doing="Loading") as progress:
        floors = [parsed_floor(item) for item in fail_under or ()]
        scores = arpo.audit(
            model,
            file,
            overrides or [],
            labels=_parsed_labels(label) if label else None,
            attacks=attack or [],
            sample=sample,
            rows=rows,
            suite=suite,
            report=report,
            turned=turned,
            overwrite=overwrite,
            device=device,
            progress=progress,
        )
    with _console.session():
        if as_json:
            _print_json([scores])
        else:
            _tables.print_audit(scores, report, turned)
        failures = shortfalls(scores, floors)
    if failures:
        print(f"failed: {'; '.join(failures)}", file=sys.stderr)
        raise Exit(1)


def predict(
    run: RunPath,
    file: DataPath,
    overrides: Reading = None,
    task: TaskName = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the file's columns and the answers: csv, tsv, xlsx, parquet or jsonl.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    show_text: Annotated[
        bool, Option("--show-text", help="Add the text that the model read, after respelling.")
    ] = False,
    share: Shares = None,
    device: Device = None,
    accuracy: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Answer only where this accuracy, such as 0.95, holds. Other rows get no label.",
        ),
    ] = None,
    _modules: Imports = None,
) -> None:
    """Print one JSON line for each row of a file, in order, or write a table."""
    with _console.session() as progress:
        model = _loaded(run, share, task=task, device=device)
        if out is None:
            _print_json(
                model.records(file, overrides or [], show_text=show_text, accuracy=accuracy)
            )
            return
        rows = model.predict_file(
            file,
            out,
            overrides or [],
            overwrite=overwrite,
            show_text=show_text,
            accuracy=accuracy,
            progress=progress,
        )
    print_line(f"Wrote {rows:,} rows to {out}")


def report(run: RunPath, overwrite: Overwrite = False, _modules: Imports = None) -> None:
    """Write a run's HTML report again, and print its path."""
    with _console.session():
        from arpo.report import check_report, write_report
        from arpo.runs import RunFolder

        folder = RunFolder(run)
        check_report(folder, overwrite=overwrite)
        print(write_report(folder))


def export(
    run: RunPath,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    format: Annotated[str, Option(metavar="NAME", help="peft, transformers or onnx.")] = "peft",
    task: TaskName = None,
    int8: Annotated[bool, Option("--int8", help="Quantise an ONNX graph.")] = False,
    check_on: Annotated[
        Path | None, Option(metavar="FILE", help="Texts on which to count changed labels.")
    ] = None,
    _modules: Imports = None,
) -> None:
    """Write a model that loads without arpo. Its README.md says how."""
    with _console.session(doing="Exporting"):
        arpo.load(run, task=task).export(out, format=format, int8=int8, check_on=check_on)
    usage = json.loads((out.expanduser() / "usage.json").read_text())
    shown = {name: usage[name] for name in _EXPORT_FACTS if usage.get(name)}
    _tables.print_fields(shown | {"how_to_load_it": out / "README.md"})


def inspect(
    file: DataPath, overrides: Reading = None, as_json: AsJson = False, _modules: Imports = None
) -> None:
    """Show how a labelled file is read."""
    with _console.session():
        from arpo.data import LAYOUTS, ReadOptions, read_file

        options = ReadOptions.parse(overrides or [])
        if options.layout and options.layout not in LAYOUTS:
            # The name is that of a plug-in task, which reads one of the built-in layouts.
            task_class: Any = arpo.tasks.tasks.get(options.layout)
            options = replace(options, layout=task_class.layout)
        data = read_file(file, options)
        first_rows = []
        for row in data.examples[:3]:
            shown: dict[str, Any] = {"text": row.text, "label": data.labels_of(row)}
            if row.pair:
                shown["pair"] = row.pair
            if row.choices:
                shown["choices"] = row.choices
            first_rows.append(shown)
        summary = data.summary() | {"first_rows": first_rows}
        if as_json:
            _print_json([summary])
        else:
            _tables.print_fields(summary)


def list_(as_json: AsJson = False, _modules: Imports = None) -> None:
    """Name the methods, the registered components and the config keys."""
    with _console.session():
        from arpo.composer import FIT

        names = {"methods": list(FIT.presets)}
        for kind, path in _REGISTRIES.items():
            registry = operator.attrgetter(path)(arpo)
            names[kind] = registry.names()
        names["config_keys"] = list(FIT.keys)
    if as_json:
        print(json.dumps(names))
    else:
        _tables.print_fields(names)


def _loaded(run: Path, share: list[str] | None, **options: Any) -> "TrainedModel":
    shares = parsed_shares(share)
    model = arpo.load(run, **options)
    if shares:
        model = model.with_shares(shares)
    return model


def _parsed_labels(items: list[str]) -> dict[str, str]:
    """Parses the values of --label."""
    labels = {}
    for item in items:
        require("=" in item, f"--label takes two names, as in LABEL_1=positive. Got {item!r}.")
        old, new = item.split("=", 1)
        labels[old] = new
    return labels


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
