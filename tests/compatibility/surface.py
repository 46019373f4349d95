"""All that is public. `python -m tests.compatibility.surface` adds what is new to public.json."""

import importlib
import inspect
import json
from pathlib import Path

import typer

import arpo
from arpo.cli._app import app
from arpo.composer._distill_schema import DISTILL
from arpo.composer._fit_schema import FIT
from arpo.composer._job import Job
from arpo.inference import TrainedModel
from arpo.registry import Registry
from arpo.runs import Run

STORED = Path(__file__).with_name("public.json")
_MARKS = {"KEYWORD_ONLY": ":", "VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}


def _parameters(function):
    """Such as "x y= :z=", where = has a default and : is by keyword only."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    return " ".join(
        _MARKS.get(p.kind.name, "") + p.name + "=" * (p.default is not p.empty) for p in parameters
    )


def _methods(name, kind):
    for member, value in inspect.getmembers(kind):
        own = getattr(getattr(value, "fget", value), "__module__", None) or ""
        if own.startswith("arpo") and (member == "__call__" or not member.startswith("_")):
            yield f"{name}.{member}", _parameters(value)


def surface():
    found = {}
    for module in ["arpo", "arpo.registry", *(f"arpo.{package}" for package in arpo._PACKAGES)]:
        for name in importlib.import_module(module).__all__:
            value, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
            found[path] = _parameters(value)
            if inspect.isclass(value):
                found.update(_methods(path, value))
            if isinstance(value, Registry):
                built_in = (
                    key for key in value.names() if value.get(key).__module__.startswith("arpo")
                )
                found.update((f"{path}[{key}]", _parameters(value.get(key))) for key in built_in)
    for kind in (Job, Run, TrainedModel):
        found.update(_methods(kind.__name__, kind))
    for name, schema in (("fit", FIT), ("distill", DISTILL)):
        found.update((f"{name}: {key}", "") for key in schema.keys)
        found.update((f"{name}: method={method}", "") for method in schema.presets)
    for name, command in typer.main.get_command(app).commands.items():
        found[f"arpo {name}"] = " ".join(
            (":" if p.opts[0].startswith("-") else "") + p.opts[0] + "=" * (not p.required)
            for p in command.params
        )
    return found


def still_takes(new, old):
    """Whether every call that fitted the old parameters fits the new ones."""
    new, old = new.split(), old.split()
    by_position = [[p.rstrip("=") for p in own if p[0] not in ":*"] for own in (new, old)]
    optional, were_optional = (
        {p.strip(":=") for p in own if p[-1] == "=" or p[0] == "*"} for own in (new, old)
    )
    names, old_names = ({p.strip(":=") for p in own} for own in (new, old))
    return (
        by_position[0][: len(by_position[1])] == by_position[1]
        and old_names <= names
        and were_optional | (names - old_names) <= optional
    )


if __name__ == "__main__":
    stored = json.loads(STORED.read_text()) if STORED.exists() else {}
    kept = {name: new for name, new in surface().items() if still_takes(new, stored.get(name, new))}
    STORED.write_text(json.dumps(stored | kept, indent=0, sort_keys=True) + "\n")
