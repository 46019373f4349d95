"""Keeps public.json, which pins the parameters of each name that the manual shows.

    python -m tests.compatibility.surface [NAME ...]

This pins every new config key, command and registry entry, and each name of an `__all__` that the
manual shows. A method or a field is pinned only if you name it, as in `arpo.training.Trainer.save`,
because the text of a page does not say which class it belongs to. No pin is ever removed or
weakened here.

A signature is stored as text, such as "x y= :z= **options". There, `=` marks a default and `:`
marks a parameter that is passed only by keyword.
"""

import dataclasses
import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import typer

import arpo
from arpo.cli._app import app
from arpo.composer import DISTILL, FIT, Job
from arpo.data import Corpus
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.registry import Registry
from arpo.runs import Run
from arpo.training import StageContext, StepBatch
from tests.support import ROOT

PINS = Path(__file__).with_name("public.json")
MODULES = ["arpo", "arpo.registry", *(f"arpo.{package}" for package in arpo._PACKAGES)]
# Users are given objects of these classes, and never call their constructors.
GIVEN_TO_USERS = (Corpus, Job, Predictor, PromptedModel, Run, StageContext, StepBatch)
MARKS = {
    inspect.Parameter.KEYWORD_ONLY: ":",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.VAR_KEYWORD: "**",
}
CODE_IN_MARKDOWN = re.compile(r"```.*?```|^    [^\n]*|`[^`]+`", re.DOTALL | re.MULTILINE)


def signature(value):
    """Returns the parameters of a function or class as text. Anything else has none."""
    if any(value is kind for kind in GIVEN_TO_USERS):
        return ""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return ""
    words = []
    for parameter in parameters:
        word = MARKS.get(parameter.kind, "") + parameter.name
        if parameter.default is not parameter.empty:
            word += "="
        words.append(word)
    return " ".join(words)


def command_signature(command):
    """Returns a command's arguments and options, in the form of `signature`."""
    words = []
    for parameter in command.params:
        word = parameter.opts[0]
        if word.startswith("-"):
            word = f":{word}"
        if not parameter.required:
            word += "="
        words.append(word)
    return " ".join(words)


def exported():
    """Returns the objects in every `__all__`, by their full names."""
    objects = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            objects[f"{module.__name__}.{name}"] = getattr(module, name)
    return objects


def words_in_the_manual():
    """Returns each word that the README, the docs' pages or the examples use as code."""
    code = [path.read_text() for path in ROOT.glob("examples/*.py")]
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        code += CODE_IN_MARKDOWN.findall(page.read_text())
    return set(re.findall(r"\w+", " ".join(code)))


def must_be_pinned():
    """Returns the signature of each key, command, registry entry and name in the manual."""
    signatures = {}
    words = words_in_the_manual()
    for name, value in exported().items():
        if name.rpartition(".")[2] in words:
            signatures[name] = signature(value)
        if isinstance(value, Registry):
            for entry in value.names():
                factory = value.get(entry)
                if factory.__module__.startswith("arpo."):  # and not a test's, or a plug-in's
                    signatures[f"{name}[{entry}]"] = signature(factory)
    for command, schema in (("fit", FIT), ("distill", DISTILL)):
        for key in schema.keys:
            signatures[f"{command}: {key}"] = ""
        for method in schema.presets:
            signatures[f"{command}: method={method}"] = ""
    for name, command in typer.main.get_command(app).commands.items():
        signatures[f"arpo {name}"] = command_signature(command)
    return signatures


def can_be_pinned():
    """Returns the signatures of `must_be_pinned`, of all exported names, and of their members."""
    objects = exported()
    for kind in GIVEN_TO_USERS:
        if kind not in objects.values():
            objects[kind.__name__] = kind
    signatures = must_be_pinned()
    for name, value in objects.items():
        signatures[name] = signature(value)
        if inspect.isclass(value):
            for member, member_value in inspect.getmembers(value):
                if member == "__call__" or not member.startswith("_"):
                    signatures[f"{name}.{member}"] = signature(member_value)
            if dataclasses.is_dataclass(value):
                for field in dataclasses.fields(value):
                    signatures[f"{name}.{field.name}"] = ""
    return signatures


@dataclasses.dataclass
class Parameters:
    """The names in a stored signature."""

    positional: list[str]
    required: set[str]
    every: set[str]

    @classmethod
    def parse(cls, text):
        parameters = cls(positional=[], required=set(), every=set())
        for word in text.split():
            name = word.strip(":=")
            parameters.every.add(name)
            if not word.startswith((":", "*")):
                parameters.positional.append(name)
            if not (word.startswith("*") or word.endswith("=")):
                parameters.required.add(name)
        return parameters


def still_takes(new_signature, old_signature):
    """Returns whether every call that fitted the old signature fits the new one."""
    new = Parameters.parse(new_signature)
    old = Parameters.parse(old_signature)
    keeps_the_order = new.positional[: len(old.positional)] == old.positional
    return keeps_the_order and old.every <= new.every and new.required <= old.required


def read_pins():
    return json.loads(PINS.read_text())


def pin(names):
    """Pins these names and all that must be pinned, and notes any new optional parameters."""
    pins = read_pins()
    current = can_be_pinned()
    for name in names:
        if name not in current:
            sys.exit(f"{name} is not in an __all__, nor a member of a class that is.")
    for name in [*pins, *must_be_pinned(), *names]:
        if name not in current:
            continue  # the test reports it
        if name not in pins or still_takes(current[name], pins[name]):
            pins[name] = current[name]
    PINS.write_text(json.dumps(pins, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    pin(sys.argv[1:])
