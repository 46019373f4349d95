"""What breaks a search that is built on BoTorch without care."""

import math

import numpy as np
import pytest
import torch.utils.cpp_extension
from botorch.acquisition.multi_objective import logei
from botorch.exceptions import ModelFittingError

from arpo.errors import FallbackWarning, InputError, SearchExhaustedError
from arpo.search import Acquisition, Choice, Float, Int, Study, _surrogate
from tests.search.support import GOALS, SPACE, along_a_line, numbers, run

pytestmark = pytest.mark.filterwarnings("error::arpo.errors.ArpoWarning")


def test_no_cpp_is_compiled(monkeypatch):
    compiled = []
    monkeypatch.setattr(logei, "_load_attempted", False)
    monkeypatch.setattr(torch.utils.cpp_extension, "load", lambda **_: compiled.append(True))
    # The default acquisition is in closed form, and never reaches BoTorch's compiler.
    run(Study(SPACE, GOALS, acquisition="qlognehvi"), 6)
    assert not compiled


def test_a_small_space_is_tried_once_each_and_then_runs_out():
    study = Study({"n": Int(1, 3), "op": Choice(["a", "b"])}, GOALS, initial=3)
    for _ in range(2):
        study.enqueue({"n": 2, "op": "b"})
    run(study, 6, lambda params: {"gain": params["n"], "cost": 1.0})
    assert study.trials[0].params == {"n": 2, "op": "b"}
    assert sorted(tuple(t.params.values()) for t in study.trials) == [
        (n, op) for n in (1, 2, 3) for op in "ab"
    ]
    with pytest.raises(SearchExhaustedError):
        study.ask()


def test_points_too_rare_for_sobol_are_found_before_the_space_runs_out():
    space = {"s0": Choice([False, True])}
    space |= {f"s{i}": Choice([False, True], when={f"s{i - 1}": True}) for i in range(1, 12)}
    study = Study(space, GOALS, acquisition="sobol")
    assert sorted(sum(study.ask().params.values()) for _ in range(13)) == list(range(13))
    with pytest.raises(SearchExhaustedError):
        study.ask()


def test_a_favourite_point_is_not_suggested_twice():
    class Upwards(Acquisition):
        def scorer(self, observations):
            return lambda candidates: candidates[:, 0]

    study = Study({"x": Float(1e-3, 7, log=True)}, {"y": "max"}, acquisition=Upwards())
    xs = [trial.params["x"] for trial in run(study, 9, lambda p: {"y": p["x"]}).trials]
    assert xs[5] == pytest.approx(7)
    assert len(set(xs)) == 9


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
    assert {3, 4}.isdisjoint(numbers(study.pareto_front()))


def test_the_search_keeps_away_from_failures():
    study = along_a_line(
        [0, 0.2, 0.4, 0.5, 0.75, 0.85, 1],
        lambda x: {"y": x if x < 0.7 else math.nan},
        {"y": "max"},
    )
    assert study.ask().params["x"] < 0.7


def test_a_study_in_which_everything_fails_goes_on():
    study = run(Study(SPACE, GOALS), 7, lambda _: {"gain": math.nan, "cost": 0})
    assert study.pareto_front() == study.shortlist(2) == []
    assert study.hypervolumes() == [0] * 7
    assert study.posterior() == study.effects() == {}


def test_an_objective_that_never_varies_leaves_the_other_in_charge():
    study = along_a_line(
        [0, 0.15, 0.3, 0.5, 0.7, 0.85, 1], lambda x: {"gain": -((x - 0.6) ** 2), "cost": 0.1}
    )
    assert {means["cost"] for means in study.posterior().values()} == {0.1}
    assert study.ask().params["x"] == pytest.approx(0.6, abs=0.07)


@pytest.mark.parametrize("noise", [{}, {"y": 0}])
def test_repeats_of_a_point_are_averaged(noise):
    errors = iter([0, 0, 0.1, -0.1, 0.2, -0.2])
    study = along_a_line(
        [0, 1, *[0.5] * 4], lambda x: {"y": x + next(errors)}, {"y": "max"}, noise=noise
    )
    assert study.posterior()[4]["y"] == pytest.approx(0.5, abs=0.02)
    assert study.ask().params["x"] not in (0, 0.5, 1)


def test_a_fit_that_fails_gives_way_to_sobol_and_to_the_scores(monkeypatch):
    def fail(*_, **__):
        raise ModelFittingError("not positive definite")

    monkeypatch.setattr(_surrogate, "fit_gpytorch_mll", fail)
    study = run(Study(SPACE, GOALS), 5)
    sobol = Study(SPACE, GOALS, acquisition="sobol")
    sobol.load_state_dict(study.state_dict())
    with pytest.warns(FallbackWarning, match="not positive definite"):
        assert study.posterior() == {trial.number: trial.values for trial in study.trials}
    with pytest.warns(FallbackWarning, match="not positive definite"):
        assert study.ask() == sobol.ask()


class Scoring(Acquisition):
    def __init__(self, score):
        self.score = score

    def scorer(self, observations):
        return self.score


@pytest.mark.parametrize(
    ("score", "error", "message"),
    [
        (lambda candidates: candidates.no_such_method(), AttributeError, "no_such_method"),
        (lambda candidates: candidates @ torch.ones(7), RuntimeError, "size mismatch|dtype"),
        (lambda candidates: candidates, InputError, r"tensor of shape \(\d+,\)"),
        (lambda candidates: [0.0] * len(candidates), InputError, "got list"),
    ],
)
def test_a_fault_in_an_acquisition_is_raised(score, error, message):
    study = run(Study(SPACE, GOALS, acquisition=Scoring(score), initial=2), 2)
    with pytest.raises(error, match=message):
        study.ask()
    assert len(study.trials) == 2


def test_a_matrix_that_cannot_be_factored_gives_way_to_sobol():
    singular = Scoring(lambda candidates: torch.linalg.cholesky(torch.zeros(2, 2)))
    study = run(Study(SPACE, GOALS, acquisition=singular, initial=2), 2)
    with pytest.warns(FallbackWarning, match="Sobol"):
        study.ask()


@pytest.mark.parametrize(
    ("options", "want"),
    [(["sqrt", 1, 1.0, True], ["'sqrt'", "1", "1.0", "True"]), (np.array([16, 32]), ["16", "32"])],
)
def test_every_option_is_tried_as_itself(options, want, tmp_path):
    def reopen():
        space = {"a": Choice(options)}
        return Study(space, {"score": "max"}, acquisition="sobol", storage=tmp_path / "study.json")

    tried = []
    for _ in want:
        study = reopen()
        trial = study.ask()
        study.tell(trial, {"score": 0.0})
        tried.append(repr(trial.params["a"]))
    assert sorted(tried) == want


def test_a_condition_tells_1_from_1_point_0():
    space = {"a": Choice([1, 1.0]), "b": Float(0, 1, when={"a": 1.0})}
    study = Study(space, {"score": "max"}, acquisition="sobol")
    asked = [study.ask().params for _ in range(4)]
    assert {(type(params["a"]), "b" in params) for params in asked} == {(int, False), (float, True)}
