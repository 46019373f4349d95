"""Runs the examples, and every fenced block of the README and the docs."""

import re
import runpy
import shlex
import shutil

import pytest

from arpo._yaml import parse_yaml
from arpo.composer._fit_schema import FIT
from arpo.estimators import mi_estimators
from arpo.models import tunings
from arpo.perturb import operators
from arpo.rivals import rivals
from tests.cli.test_commands import arpo
from tests.support import ROOT

BLOCK = re.compile(r"```(python|sh|yaml)\n(.*?)```", re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text()) and page.stem != "distill"  # tests/distill runs that one
]


@pytest.fixture
def users_folder(tiny_model, toy_files, tmp_path, monkeypatch):
    """The files that the docs name, and defaults under which a run takes a second."""
    for name, path in zip(("books.tsv", "dvd.tsv", "kitchen.tsv"), toy_files, strict=True):
        (tmp_path / name).write_text("".join(path.read_text().splitlines(keepends=True)[:40]))
    (tmp_path / "new_reviews.txt").write_text("a great room\na dull plot\n")
    (tmp_path / "tickets.csv").write_text(
        "text,label\n" + (tmp_path / "books.tsv").read_text().replace("\t", ",")
    )
    (tmp_path / "march.csv").write_text("text\n" + "a great room\na dull plot\n" * 10)
    quick = {"model.name": tiny_model, "model.prefix_length": 6, "train.steps": 3}
    quick |= {"evaluation.rows": 4, "search.operators": ["pgd"], "search.initial": 8}
    presets = {name: preset | quick for name, preset in FIT.presets.items()}
    monkeypatch.setattr(FIT, "presets", presets)
    shutil.copytree(tiny_model, tmp_path / "intfloat/e5-small-v2")  # a folder wins over the Hub
    for registry in (operators, rivals, tunings):  # the pages register components of their own
        monkeypatch.setattr(registry, "_factories", dict(registry._factories))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_blocks_run(page, users_folder, request):
    namespace = {}
    for language, block in BLOCK.findall(page.read_text()):
        if "textattack" in block:
            request.getfixturevalue("textattack")
        if language == "python":
            exec(compile(block, page.name, "exec"), namespace)
        elif language == "yaml":
            FIT.resolve(parse_yaml(block, page))
        else:
            for program, *arguments in map(shlex.split, block.replace("\\\n", "").splitlines()):
                result = arpo(*arguments)
                assert (program, result.exit_code) == ("arpo", 0), result.stderr


def test_in_a_plain_loop_the_penalty_hides_the_domain():
    train = runpy.run_path(str(ROOT / "examples/plain_loop.py"))["train"]
    (_, without), (accuracy, dependence) = train(0), train(1)
    assert accuracy > 0.95
    assert dependence < 0.3 * without


def test_in_the_example_of_a_transformers_trainer_the_gate_opens(tiny_model):
    trainer = runpy.run_path(str(ROOT / "examples/hf_trainer.py"))["train"](tiny_model, lr=3e-3)
    assert trainer.gate.events[0].opened


def test_the_config_page_matches_the_schema():
    table = runpy.run_path(str(ROOT / "scripts" / "config_table.py"))["table"]()
    assert len(table.splitlines()) == len(FIT.keys) + 2
    assert table in (ROOT / "docs" / "config.md").read_text(), (
        "paste in `python scripts/config_table.py`"
    )


def test_a_registered_estimator_joins_the_benchmark_table(monkeypatch):
    monkeypatch.setattr(mi_estimators, "_factories", {})
    runpy.run_module("examples.own_estimator")
    from arpo.benchmarks._accuracy import measure_accuracy

    assert mi_estimators.names() == ["leave_one_out"]
    assert abs(measure_accuracy("leave_one_out", "gaussian_2", rows=2000, seeds=2)["bias"]) < 0.6
