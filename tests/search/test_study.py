import json
import math

import pytest
import torch
from botorch.utils.multi_objective import Hypervolume

from arpo.errors import ArpoWarning, InputError, SearchExhaustedError
from arpo.search import Acquisition, Choice, Float, Int, Study, acquisitions

SPACE = {
    "on": Choice([False, True]),
    "strength": Float(0, 1, when={"on": True}),
    "a": Float(0, 1),
    "b": Float(0, 1),
}
GOALS = {"gain": "max", "cost": "min"}


def black_box(params):
    strength = params.get("strength", 0)
    return {
        "gain": 1 + strength**0.5 - 3 * (params["a"] - 0.3) ** 2 - 3 * (params["b"] - 0.7) ** 2,
        "cost": strength,
    }


def run(study, trials, score=black_box):
    for _ in range(trials):
        trial = study.ask()
        study.tell(trial, score(trial.params))
    return study


def test_the_model_finds_more_hypervolume_than_sobol():
    def volume(acquisition, seed):
        front = run(Study(SPACE, GOALS, seed, acquisition=acquisition), 22).pareto_front()
        return Hypervolume(torch.tensor([0, -1.1])).compute(
            torch.tensor([[t.values["gain"], -t.values["cost"]] for t in front])
        )

    assert sum(volume("qlognehvi", seed) - volume("sobol", seed) for seed in range(2)) > 0.1


def test_one_objective_on_a_log_scale():
    study = Study({"lr": Float(1e-5, 1, log=True)}, {"loss": "min"})
    run(study, 10, lambda params: {"loss": (math.log10(params["lr"]) + 3.3) ** 2})
    assert math.log10(study.best().params["lr"]) == pytest.approx(-3.3, abs=0.1)


@pytest.mark.parametrize("name", acquisitions.names())
def test_a_saved_study_resumes_to_the_same_suggestion_and_leaves_global_state(name):
    state = torch.get_rng_state()
    first, second = (
        run(Study(SPACE, GOALS, acquisition=name), 5),
        Study(SPACE, GOALS, acquisition=name),
    )
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert first.ask() == second.ask()
    assert first.ask().params != first.trials[-2].params  # with one trial pending
    assert all(("strength" in trial.params) == trial.params["on"] for trial in first.trials)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_small_space_is_tried_once_each_and_then_runs_out():
    study = Study({"n": Int(1, 3), "op": Choice(["a", "b"])}, GOALS, initial=3)
    for _ in range(2):
        study.enqueue({"n": 2, "op": "b"})
    run(study, 6, lambda params: {"gain": params["n"], "cost": 1.0})  # the cost never varies
    assert study.trials[0].params == {"n": 2, "op": "b"}
    assert sorted(tuple(t.params.values()) for t in study.trials) == [
        (n, op) for n in (1, 2, 3) for op in "ab"
    ]
    with pytest.raises(SearchExhaustedError):
        study.ask()


@pytest.mark.filterwarnings("error::arpo.errors.ArpoWarning")
def test_failed_trials_are_recorded_and_the_model_goes_on():
    study = run(Study(SPACE, GOALS), 3)
    study.tell(study.ask(), {"gain": math.nan, "cost": math.inf})
    study.tell(study.ask(), error=MemoryError())
    run(study, 1)
    assert [trial.error for trial in study.trials[3:]] == [
        "gain is nan, cost is inf",
        "MemoryError()",
        None,
    ]
    assert {3, 4}.isdisjoint(trial.number for trial in study.pareto_front())


def test_a_model_that_fails_gives_way_to_sobol():
    class Broken(Acquisition):
        def scorer(self, observations):
            raise RuntimeError("not positive definite")

    with pytest.warns(ArpoWarning, match="not positive definite"):
        study = run(Study(SPACE, GOALS, acquisition=Broken()), 6)
    assert study.trials == run(Study(SPACE, GOALS, acquisition="sobol"), 6).trials


def test_the_front_its_knee_and_a_weighting():
    scores = iter([(0, 0), (9, 200), (10, 1000), (8, 300)])
    study = run(Study(SPACE, GOALS), 4, lambda _: dict(zip(GOALS, next(scores), strict=True)))
    assert [trial.number for trial in study.pareto_front()] == [0, 1, 2]
    assert [
        study.best(weights).number for weights in (None, {"gain": 1}, {"gain": 1, "cost": 1})
    ] == [1, 2, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Float(0, 1, log=True), "low > 0"),
        (lambda: Study(SPACE, {"gain": "maximise"}), "Did you mean 'max'"),
        (lambda: Study({"a": Float(0, 1, when={"b": 1})}, GOALS), "earlier parameter 'b'"),
        (lambda: Study(SPACE, GOALS).enqueue({"on": False, "a": 2, "b": 0}), "outside 0 to 1"),
        (lambda: run(Study(SPACE, GOALS), 1, lambda _: {"gain": 1}), "Expected values for"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
