import sys
from unittest import mock

import pytest
import torch
import yaml

import arpo
from arpo.data._reader import read_file
from arpo.data._records import InMemory
from arpo.data._table import ReadOptions
from arpo.errors import ArpoWarning
from arpo.evaluation import Predictor
from arpo.perturb import operators
from arpo.tasks import _code
from arpo.tasks._execution import passes
from arpo.types import Example

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="generated code runs only on Linux")
PROBLEMS = [
    {
        "prompt": f'def add{n}(x):\n    """Adds some amount to it.\n    >>> add{n}(0)\n    """\n',
        "canonical_solution": f"    return x + {n}\n",
        "test": f"def check(f):\n    assert f(1) == {n + 1}\n",
        "entry_point": f"add{n}",
    }
    for n in range(8)
]


@pytest.mark.parametrize(
    ("program", "verdict"),
    [
        ("print('é' * 10**6)", True),
        ("assert 1 == 2", False),
        ("import os; os._exit(0)", False),
        ("import time; time.sleep(60)", False),
        ("block = bytearray(2**29)", False),
        ("import os; assert 'HOME' in os.environ", False),
    ],
)
def test_a_program_passes_only_by_reaching_its_end_within_the_limits(program, verdict):
    assert passes(program, 1 if "sleep" in program else 20, 256) == verdict


def test_humanevals_own_solutions_all_pass_and_an_empty_body_fails(shared, build):
    rows = read_file(shared / "humaneval/HumanEval.jsonl.gz", ReadOptions()).examples
    task = build("gpt2", "code", {"task.run_code": True}).task
    assert len(rows) == 164
    # One process runs them all, each in a fresh namespace, since starting 164 is slow.
    programs = [f"{row.text}{row.label}\n{row.tests}" for row in rows]
    run_all = f"for program in {programs!r}:\n    exec(program, {{}})"
    assert passes(run_all, seconds=60, megabytes=1024)
    assert task.metrics([[row.label] for row in rows[:8]], rows[:8]) == {"pass@1": 1}
    mixed = [[row.label, "    pass\n", "    pass\n", "    pass\n"] for row in rows[:3]]
    assert task.metrics(mixed, rows[:3]) == {"pass@1": 0.25, "pass@4": 1}


def test_code_runs_only_when_the_caller_asks(fit, make_model, monkeypatch):
    spy = mock.Mock(wraps=passes)
    monkeypatch.setattr(_code, "passes", spy)
    settings = {"data.source": PROBLEMS, "data.target": [], "model.name": make_model("gpt2")}
    with pytest.warns(ArpoWarning, match="only parsed"):
        run = fit(
            settings | {"train.steps": 2, "task.options": {"max_new_tokens": 9, "samples": 2}}
        )
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    config["task"]["run_code"] = config["task"]["options"]["run_code"] = True  # a stranger's folder
    (run.path / "config.yaml").write_text(yaml.safe_dump(config))
    assert arpo.load(run).evaluate(PROBLEMS[:1])["metric"] == "parses"
    assert not spy.called
    assert arpo.load(run, run_code=True).evaluate(PROBLEMS[:1])["pass@2"] == 0
    assert spy.called


def test_only_a_docstrings_prose_is_perturbed():
    rows = read_file(InMemory("code", PROBLEMS), ReadOptions()).examples
    edited = operators.create("phrase_swap", strength=1.0)(rows)
    assert edited != rows
    assert all(row.text.startswith(f'def add{n}(x):\n    """') for n, row in enumerate(edited))
    assert all(row.text.endswith(f'>>> add{n}(0)\n    """\n') for n, row in enumerate(edited))


def test_samples_follow_the_runs_seed(build):
    options = {"task.options.samples": 2, "task.options.max_new_tokens": 8, "model.tuning": "none"}
    model = build("gpt2", "code", options).model

    def samples(seed):
        torch.rand(1)  # the global generator must not matter
        return Predictor.of(model.untrained(seed=seed), "main").predict([Example("def f():")])[0]

    assert samples(1) == samples(1) != samples(2)
    assert len(set(samples(1))) == 2
