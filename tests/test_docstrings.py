"""Every public class and function has an example, and every example runs."""

import contextlib
import dataclasses
import doctest
import importlib
import inspect
import math
import shutil

import pytest
import torch
import transformers

import arpo
from arpo.composer import DISTILL, FIT
from tests.distill.conftest import pictures, tiny  # noqa: F401

MODULES = ["arpo", "arpo.registry", *(f"arpo.{package}" for package in arpo._PACKAGES)]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in getattr(module, "__all__", ())
}
# A class outside `__all__` needs no example, but one that it has must run.
for module in map(importlib.import_module, MODULES):
    for name, value in vars(module).items():
        if inspect.isclass(value) and ">>>" in (value.__doc__ or ""):
            PUBLIC[f"{module.__name__}.{name}"] = value
for name, method in vars(arpo.inference.TrainedModel).items():
    if inspect.isfunction(method) and ">>>" in (method.__doc__ or ""):
        PUBLIC[f"arpo.inference.TrainedModel.{name}"] = method
DOCUMENTED = [
    name
    for name, item in PUBLIC.items()
    if callable(item) and (not name.startswith("arpo.errors") or item is arpo.errors.ArpoError)
]
TEXT_MODEL = "intfloat/e5-small-v2"
IMAGE_MODEL = "google/siglip-base-patch16-224"
pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


@pytest.fixture(scope="module")
def users_folder(tiny_model, toy_files, tiny, pictures, tmp_path_factory):  # noqa: F811
    """The files and runs that the examples name. A folder stands in for a model of its name."""
    folder = tmp_path_factory.mktemp("user")
    for name, path in zip(("books.tsv", "dvd.tsv", "kitchen.tsv"), toy_files, strict=True):
        (folder / name).write_text("".join(path.read_text().splitlines(keepends=True)[:40]))
    pooling = shutil.copytree(tiny_model, folder / TEXT_MODEL) / "1_Pooling"
    pooling.mkdir()
    (pooling / "config.json").write_text('{"pooling_mode": "mean"}')
    shutil.copytree(tiny["siglip"], folder / IMAGE_MODEL)
    shutil.copytree(pictures / "classes", folder / "photos")
    assert DISTILL.default("model.name") == IMAGE_MODEL
    assert FIT.default("model.name") is None
    with contextlib.chdir(folder):
        arpo.compose({"data.source": "dvd.tsv", "out": "runs/reviews", "train.steps": 0}).fit()
        images = {"data.source": "photos", "method": "tecoa", "train.steps": 1}
        arpo.compose_distillation(images | {"out": "runs/student", "evaluation.steps": 1}).fit()
    return folder


@pytest.mark.parametrize("name", DOCUMENTED)
def test_the_example_runs(name, users_folder, monkeypatch, request):
    monkeypatch.chdir(users_folder)
    text = inspect.cleandoc(PUBLIC[name].__doc__ or "")
    # An example may use its own package's names and those of the pipeline, with no import.
    packages = (
        "arpo.data",
        "arpo.models",
        "arpo.perturb",
        "arpo.training",
        name.rpartition(".")[0],
    )
    names = {
        key.rpartition(".")[2]: item
        for key, item in PUBLIC.items()
        if key.rpartition(".")[0] in packages
    }
    for item in (arpo, dataclasses, math, torch, transformers, arpo.Example):
        names[item.__name__] = item
    if "textattack" in text.partition(">>>")[2]:
        names["textattack"] = request.getfixturevalue("textattack")
    if "Trainer(model" in text and "model = " not in text:
        names["corpus"] = arpo.data.read_corpus(["books.tsv", "dvd.tsv"])
        names["model"] = arpo.models.PromptedModel.from_pretrained(TEXT_MODEL, names["corpus"])
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failures = []
    with torch.random.fork_rng():
        torch.manual_seed(0)
        outcome = doctest.DocTestRunner(verbose=False).run(example, out=failures.append)
    assert outcome.attempted > 0, "It has no example."
    assert not outcome.failed, "".join(failures)
