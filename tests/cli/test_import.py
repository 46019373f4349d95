import json
import sys

import pytest
import typer

from arpo.cli._app import app
from arpo.perturb import operators
from tests.cli.test_commands import arpo

SHOUT = """
from arpo.perturb import WordOperator, operators

@operators.register("shout")
class Shout(WordOperator):
    def rewrite(self, word, context):
        return word.upper()
"""


@pytest.fixture(autouse=True)
def _users_folder(tmp_path, monkeypatch):
    (tmp_path / "ideas").mkdir()
    for name in ("loud.py", "ideas/louder.py", "ideas/json.py"):
        (tmp_path / name).write_text(SHOUT)
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    monkeypatch.setattr(operators, "_factories", dict(operators._factories))
    yield
    for name in ("loud", "louder", "ideas", "ideas.louder"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("module", ["loud", "loud.py", "ideas.louder", "ideas/louder.py"])
def test_list_shows_an_imported_component(module):
    assert "shout" not in json.loads(arpo("list", "--json").stdout)["operators"]
    result = arpo("list", "--json", "--import", module, "--import", module)
    assert "shout" in json.loads(result.stdout)["operators"]


def test_every_command_takes_the_option():
    for name, command in typer.main.get_command(app).commands.items():
        assert ["--import"] in [parameter.opts for parameter in command.params], name


def test_fit_trains_with_an_imported_component(tiny_model, toy_files, tmp_path):
    quick = ["train.steps=1", "evaluation.rows=4", "method=prompt", "strategy.operators.shout=0.2"]
    command = ["fit", "--source", toy_files[0], "--model", tiny_model, "--out", "run", *quick]
    assert "shout" in arpo(*command).stderr
    result = arpo(*command, "--import", "loud")
    assert result.exit_code == 0, result.stderr
    assert "shout" in str(json.loads((tmp_path / "run/metrics.json").read_text())["strategy"])


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("quiet", "No module named 'quiet'"),
        ("quiet.py", "no such file"),
        ("broken", "ZeroDivisionError"),
        ("ideas/json.py", "another module is named 'json'"),
    ],
)
def test_a_module_that_cannot_be_imported_is_one_message(module, message):
    result = arpo("list", "--import", module)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
