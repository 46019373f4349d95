"""The search inside a run."""

import json
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import arpo
from arpo.errors import ArpoWarning, RunError
from arpo.experiments._strategies import Plan
from arpo.experiments._trials import Request
from tests.support import CLEAN_SCORES, EVERY_TERM, TOY_SEARCH, runner_of

PLANS = [
    Plan({"fgsm": 0.1}, 1.0, 0.02),
    Plan({"phrase_swap": 0.3, "pgd": 0.05}, 0.5, 0.25),
    Plan({}, 1.0, 0.3),
]
QUICK = {"train.steps": 8, "gate.name": "warmup", "gate.options.warmup": 2, "data.target": []}
SHORT_PAPER = {
    "method": "paper",
    "model.prefix_length": 6,
    "train.batch_size": 16,
    "train.steps": 14,
    "gate.options.warmup": 5,
}


@pytest.fixture
def new_runner(toy_config, tmp_path_factory):
    def build(settings):
        usual = {"out": tmp_path_factory.mktemp("run"), "search.trials": 9, "train.steps": 50}
        return runner_of(toy_config | usual | {"gate.options.window": 4} | settings)

    return build


@pytest.mark.parametrize(
    ("settings", "fork_points"),
    [(EVERY_TERM, 2), (SHORT_PAPER, 1)],  # the latter's gate may open at once under both thresholds
    ids=["arpo", "paper"],
)
def test_a_forked_trial_equals_one_run_from_scratch(new_runner, settings, fork_points):
    forking = new_runner(settings)
    plain = new_runner(settings | {"search.fork": False})
    shared = []
    openings = []
    forked_work = 0
    plain_work = 0
    for plan in PLANS:
        forked = forking.run(Request(0, plan, 1.0, ""))
        scratch = plain.run(Request(0, plan, 1.0, ""))
        torch.testing.assert_close(forked.weights, scratch.weights, atol=0, rtol=0)
        forked_work += forked.record.pop("work")
        plain_work += scratch.record.pop("work")
        shared.append(forked.record["shared_work"])
        ignored = {"shared_work": 0, "highest_theta": None}
        assert forked.record | ignored == scratch.record | ignored
        openings += [event["step"] for event in forked.record["gate"][:1]]
    assert len(openings) == 2
    assert 1 < openings[0] <= openings[1]
    assert len(set(openings)) >= fork_points
    assert max(shared) + forked_work < 0.95 * plain_work


def test_thresholds_are_searched_only_as_far_as_the_gate_would_open(new_runner, toy_run):
    runner = new_runner({})
    highest = runner.run(Request(0, PLANS[2], 1.0, "")).record["highest_theta"]
    below, above = (
        runner.run(Request(0, Plan({"fgsm": 0.1}, 1.0, theta), 1.0, "")).record["gate"]
        for theta in (highest, highest + 0.01)
    )
    assert below[0]["step"] <= 40 < (above[0]["step"] if above else 50)
    for trial in toy_run.metrics["search"]["trials"]:
        if trial["strategy"]["operators"]:
            assert trial["scores"]["cost"] > 1


def test_a_short_trial_does_less_work_and_foretells_the_full_ones_cost(new_runner):
    runner = new_runner({})
    runner.run(Request(0, PLANS[2], 0.2, ""))  # the trunk
    short, full = (runner.run(Request(1, PLANS[0], share, "")).record for share in (0.2, 1.0))
    assert (short["short"], full["short"], len(short["steps"])) == (True, False, 50)
    assert short["gate"][0] == full["gate"][0]
    assert "perturbed" in next(step for step in short["steps"] if step["gate"])
    assert short["work"] < 0.4 * full["work"]
    assert short["cost"] == pytest.approx(full["cost"], rel=0.05)


def test_the_search_starts_from_the_default_and_no_perturbation_and_finishes_its_finalists(toy_run):
    search = toy_run.metrics["search"]
    assert search["trials"][0]["strategy"]["operators"] == {"fgsm": 0.1}
    assert search["trials"][1]["strategy"]["operators"] == {}
    full = [trial["number"] for trial in search["trials"] if trial["full_scores"]]
    assert toy_run.metrics["trial"] in full
    assert [int(path.stem) for path in sorted(toy_run.path.glob("trials/*.safetensors"))] == full
    assert sum((toy_run.path / f"trials/{number:03d}.short.json").exists() for number in full) <= 2


def test_reported_rows_are_ones_that_neither_training_nor_the_search_saw(toy_config, toy_run):
    corpus = arpo.compose(toy_config | TOY_SEARCH | {"out": toy_run.path}).corpus
    seen = {row.text for row in corpus.train + corpus.validation}
    assert seen.isdisjoint(row.text for row in corpus.holdout)
    reported = sum(scores["rows"] for scores in toy_run.metrics["source"].values())
    assert reported == len(corpus.holdout)


def test_another_point_of_the_front_is_chosen_without_training(toy_config, toy_run, tmp_path):
    folder = shutil.copytree(toy_run, tmp_path / "run")
    job = arpo.compose(toy_config | TOY_SEARCH | {"out": folder})
    other = next(
        trial["number"]
        for trial in toy_run.metrics["search"]["trials"]
        if trial["full_scores"] and trial["number"] != toy_run.metrics["trial"]
    )
    stages = set()
    run = job.select(other + 1, lambda stage, *_: stages.add(stage.split()[0]))
    assert (run.metrics["trial"], stages) == (other, {"Loading", "Embedding", "Scoring"})
    chosen = folder / f"trials/{other:03d}.safetensors"
    assert (folder / "model.safetensors").read_bytes() == chosen.read_bytes()
    assert f"Trial {other + 1} of 5" in (run.path / "report.html").read_text()
    with pytest.raises(RunError, match="no model from trial 9"):
        job.select(9)
    assert job.select(toy_run.metrics["trial"] + 1).metrics == toy_run.metrics


def test_limits_and_an_earlier_runs_strategies(fit_default, tmp_path):
    earlier = fit_default(
        QUICK | {"strategy.operators": {"fgsm": 0, "pgd": 0.11}, "out": tmp_path / "earlier"}
    )
    search = {"search.trials": 3, "search.operators": ["pgd"], "search.warm_start": earlier.path}
    run = fit_default(QUICK | search | {"search.limits.cost": 1.1})
    assert run.metrics["search"]["trials"][2]["strategy"] == earlier.metrics["strategy"]
    assert run.metrics["objectives"]["cost"] == 1
    with pytest.warns(ArpoWarning, match="No trial is within"):
        fit_default(
            QUICK | {"search.trials": 2, "search.limits.cost": 0.5, "out": tmp_path / "none"}
        )


def test_the_settings_of_the_loss_can_be_searched(fit):
    run = fit(QUICK | CLEAN_SCORES | EVERY_TERM | {"search.trials": 3, "search.losses": True})
    settings = [trial["strategy"]["settings"] for trial in run.metrics["search"]["trials"]]
    first, _, third = (
        json.loads((run.path / f"trials/00{n}.json").read_text())["steps"][0] for n in range(3)
    )
    assert len(settings[0]) == 9
    assert all(settings[0][name] != settings[2][name] for name in settings[0])
    assert first["task"] == third["task"]
    assert first["invariant"] != third["invariant"]
    assert arpo.load(run).predict(["fine"])


def test_metrics_go_to_tensorboard(fit_default):
    run = fit_default(QUICK | {"train.trackers": ["tensorboard"]})
    events = EventAccumulator(str(run.path / "logs" / "run")).Reload()
    steps = json.loads((run.path / "trials/000.json").read_text())["steps"]
    assert [e.value for e in events.Scalars("Training/task")] == pytest.approx(
        [s["task"] for s in steps]
    )
    assert events.Scalars("source/gadgets/accuracy")[0].value == pytest.approx(
        run.metrics["source"]["gadgets"]["accuracy"]
    )
