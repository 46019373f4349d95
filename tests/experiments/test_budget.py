"""`search.budget`: the best model that so many seconds can find."""

import itertools
import json

import pytest

import arpo
from arpo.errors import ArpoWarning, ConfigError
from arpo.experiments import _budget
from arpo.experiments._front import front_of, is_clearly_ahead, preferred
from tests.cli.test_commands import arpo as command
from tests.support import CLEAN_SCORES

QUICK = CLEAN_SCORES | {"model.respell": False}


@pytest.fixture
def config(tiny_model, toy_files, tmp_path):
    return QUICK | {"model.name": tiny_model, "data.source": toy_files[0], "out": tmp_path / "run"}


@pytest.fixture
def clock(monkeypatch):
    """Each look at it takes a second, so that no test depends on the machine's speed."""
    ticks = itertools.count()
    monkeypatch.setattr(_budget, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    return ticks


def test_it_returns_a_front_of_runs_in_time(config, clock):
    run = arpo.compose(config | {"search.budget": 400, "train.lr": 0.01}).fit()
    budget = run.metrics["budget"]
    scored = [trial for trial in budget["trials"] if "values" in trial]
    assert next(clock) <= 400
    assert len({json.dumps(trial["keys"]) for trial in scored}) == len(scored) >= 3
    assert not any({"train.lr", "model.name"} & trial["keys"].keys() for trial in scored)
    chosen = budget["trials"][budget["chosen"] - 1]
    best = max(trial["values"]["accuracy"] for trial in scored)
    assert chosen["values"]["accuracy"] >= best - 2 / 16
    assert f"{budget['chosen']} (chosen)" in (run.path / "report.html").read_text()

    kept = sorted(int(folder.name) for folder in (run.path / "candidates").iterdir())
    assert kept == budget["front"]
    for number in budget["front"]:
        assert command("select", run.path, number).exit_code == 0
        candidate = arpo.load(run.path / "candidates" / str(number))
        expected = candidate.predict_proba(["dull bed"])
        assert arpo.load(run).predict_proba(["dull bed"]).equal(expected)
    assert "not on the front" in command("select", run.path, 99).stderr


def test_it_resumes_with_the_time_that_is_left(config, clock):
    def stop(stage, done, total):
        if stage.startswith("Candidate 2"):
            raise KeyboardInterrupt

    config |= {"search.budget": 300}
    with pytest.raises(KeyboardInterrupt):
        arpo.compose(config).fit(stop)
    stages = set()
    run = arpo.compose(config).fit(lambda stage, *_: stages.add(stage))
    trials = run.metrics["budget"]["trials"]
    assert not any(stage.startswith("Candidate 1:") for stage in stages)
    assert len(trials) > 1
    assert sum(trial["seconds"] for trial in trials) <= 300


def test_too_short_a_budget_gives_the_untuned_head(config, clock):
    with pytest.warns(ArpoWarning, match="too short"):
        run = arpo.compose(config | {"search.budget": 20}).fit()
    assert run.metrics["steps"] == 0
    assert arpo.load(run).predict(["cable screen router is dull"]) == ["Bad"]


def test_the_front_and_the_choice_from_it():
    values = [(0.9, 0.5, 30), (0.8, 0.7, 10), (0.8, 0.6, 10), (0.7, 0.1, 5)]
    trials = [
        {"number": n, "values": dict(zip(("accuracy", "robustness", "latency"), row, strict=True))}
        for n, row in enumerate(values)
    ]
    front = front_of([*trials, {"number": 4, "error": "late"}])
    assert [trial["number"] for trial in front] == [0, 1, 3]
    assert is_clearly_ahead(trials[0], trials[1], rows=30)
    assert not is_clearly_ahead(trials[0], trials[1], rows=20)
    assert preferred(front, {}, {})["number"] == 0
    assert preferred(front, {}, {"latency": 12})["number"] == 1
    assert preferred(front, {}, {"latency": 1})["number"] == 3
    assert preferred(front, {"accuracy": 1, "latency": 0.03}, {})["number"] == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"search.trials": 3}, "two searches"), ({"search.prefer.cost": 1.0}, "latency")],
)
def test_a_mistake_is_named(config, settings, message):
    with pytest.raises((ConfigError, ValueError), match=message):
        arpo.compose(config | {"search.budget": 9} | settings)
