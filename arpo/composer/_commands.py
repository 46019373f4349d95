"""What the command line asks for, beyond `compose`, `compare` and `load`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from arpo.composer._claim import saved_config
from arpo.composer._fit_schema import FIT
from arpo.composer._job import Job
from arpo.composer._model import File, load
from arpo.composer._new_rows import file_options
from arpo.composer._presets import DEMO, METHODS
from arpo.composer._yaml import read_settings
from arpo.data._reader import read_file
from arpo.distill import adversaries, objectives
from arpo.estimators import independence_penalties, mi_estimators
from arpo.gate import policies
from arpo.models import tunings
from arpo.perturb import operators
from arpo.runs._folder import RunFolder
from arpo.search import acquisitions
from arpo.tasks import tasks


def command_settings(
    flags: dict[str, Any], config: File | None, overrides: Sequence[str], *, demo: bool = False
) -> dict[str, Any]:
    """The demo's settings, then the file's, the flags and the overrides. A later one wins."""
    layers = (
        DEMO if demo else {},
        read_settings(config) if config else {},
        {name: value for name, value in flags.items() if value},
        FIT.parse_overrides(overrides),
    )
    return {name: value for layer in layers for name, value in FIT.flatten(layer).items()}


def saved_job(run: File, overrides: Iterable[str], *, run_code: bool) -> Job:
    """The job of a run folder, which reads its files again."""
    folder = RunFolder(run)
    folder.manifest()
    settings = dataclasses.asdict(saved_config(folder, FIT))
    return Job(
        settings,
        FIT.parse_overrides(overrides),
        {"out": run, "task.run_code": run_code, "train.trackers": []},
    )


def predict_file(
    run: File, file: File, overrides: Iterable[str], task: str | None
) -> Iterator[dict[str, Any]]:
    return load(run, task=task)._predict_file(file, overrides)


def inspect_file(file: File, overrides: Iterable[str]) -> dict[str, Any]:
    data = read_file(file, file_options(overrides))
    first = [
        {"text": row.text, "label": data.labels_of(row)}
        | {name: value for name, value in (("pair", row.pair), ("choices", row.choices)) if value}
        for row in data.examples[:3]
    ]
    return data.summary() | {"first_rows": first}


def component_names() -> dict[str, list[str]]:
    return {
        "methods": list(METHODS),
        "tasks": tasks.names(),
        "tunings": tunings.names(),
        "mi_estimators": mi_estimators.names(),
        "independence_penalties": independence_penalties.names(),
        "operators": operators.names(),
        "gate_policies": policies.names(),
        "acquisitions": acquisitions.names(),
        "adversaries": adversaries.names(),
        "distillation_objectives": objectives.names(),
        "config_keys": list(FIT.keys),
    }
