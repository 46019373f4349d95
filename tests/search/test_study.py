import itertools
import math

import pytest

from arpo.errors import InputError
from arpo.search import Acquisition, Choice, Float, Int, Study, Trial, acquisitions
from tests.search.support import GOALS, LINE, SPACE, black_box, run


def test_the_model_finds_more_hypervolume_in_16_trials_than_sobol_in_32():
    def volume(acquisition, trials):
        study = run(Study(SPACE, GOALS, acquisition=acquisition), trials)
        return study.hypervolumes({"gain": 0, "cost": 1.1})[-1]

    assert volume("qlognehvi", 16) > volume("sobol", 32)


def test_narrow_peaks_that_were_found_apart_are_tried_together():
    peaks = {"a": 0.2, "b": 0.8, "c": 0.5, "d": 0.35}
    space = {}
    for name in peaks:
        space[name] = Choice([False, True])
        space[f"{name}.strength"] = Float(0, 1, when={name: True})
    study = Study(space, {"gain": "max"})
    off = dict.fromkeys(peaks, False)
    study.add(off, {"gain": 0})
    for (name, peak), index in itertools.product(peaks.items(), range(7)):
        gain = math.exp(-(((index / 6 - peak) / 0.15) ** 2))
        study.add(off | {name: True, f"{name}.strength": index / 6}, {"gain": gain})
    params = study.ask().params
    strengths = {name: params.get(f"{name}.strength") for name in peaks}
    assert strengths == pytest.approx(peaks, abs=0.08)


def test_one_objective_on_a_log_scale():
    study = Study({"lr": Float(1e-5, 1, log=True)}, {"loss": "min"})
    run(study, 10, lambda params: {"loss": (math.log10(params["lr"]) + 3.3) ** 2})
    assert math.log10(study.best().params["lr"]) == pytest.approx(-3.3, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_the_first_trials_tell_six_switches_apart(seed):
    study = Study({name: Choice([False, True]) for name in "abcdef"}, GOALS, seed)
    columns = list(zip(*(study.ask().params.values() for _ in range(5)), strict=True))
    assert all(sum(column) in (2, 3) for column in columns)
    for first, second in itertools.combinations(columns, 2):
        assert 0 < sum(a == b for a, b in zip(first, second, strict=True)) < 5


def test_your_own_points_come_first_and_are_not_tried_again():
    study = Study({"n": Int(1, 3)}, {"y": "max"})
    assert study.add({"n": 1}, {"y": 5}) == Trial(0, {"n": 1}, {"y": 5})
    study.enqueue({"n": 1})
    study.enqueue({"n": 3})
    assert [study.ask().params["n"] for _ in range(2)] == [3, 2]


def test_a_batch_may_be_told_in_any_order_but_only_once():
    study = Study(SPACE, GOALS)
    first = study.ask()
    second = study.ask()
    copy = Trial(second.number, dict(second.params))  # as from another process
    study.tell(copy, black_box(copy.params))
    assert [trial.pending for trial in study.trials] == [True, False]
    with pytest.raises(InputError, match="told already"):
        study.tell(second, error="late")
    with pytest.raises(InputError, match="either the values or an error"):
        study.tell(first)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Float(0, 1, log=True), "low > 0"),
        (lambda: Float(0, 1, step=0), "step must be above 0"),
        (lambda: Float(0, 1, step=1.5), "at most high - low"),
        (lambda: Float(0, 1, step="0.1"), "got '0.1'"),
        (lambda: Int(0, 9, step=1.5), "whole step"),
        (lambda: Study(SPACE, GOALS, acquisition={"name": "hvkg"}), "acquisitions.create"),
        (lambda: Study(SPACE, GOALS, acquisition=acquisitions.get("ehvi")), "Acquisition object"),
        (lambda: Study(SPACE, GOALS, acquisition=Acquisition()), "must define scorer"),
        (lambda: acquisitions.create("qlognehvi", samples=2.5), "samples must be a whole"),
        (lambda: acquisitions.create("hvkg", front="4"), "front must be a whole"),
        (lambda: Study(SPACE, {"gain": "maximise"}), "Did you mean 'max'"),
        (lambda: Study(SPACE, dict.fromkeys("abcde", "max")), "1 to 4 objectives"),
        (lambda: Study({"a": Float(0, 1, when={"b": 1})}, GOALS), "earlier parameter 'b'"),
        (lambda: Study(SPACE, GOALS, kernel="matern"), "Unknown kernel"),
        (lambda: Study(SPACE, GOALS, reference="nadar"), "Did you mean 'nadir'"),
        (lambda: Study(SPACE, GOALS, reference={"gain": 0}), "needs values for"),
        (lambda: Study(SPACE, GOALS, noise={"gain": -1}), "standard deviation"),
        (lambda: Study(SPACE, GOALS, noise={"gains": 1}), "Did you mean 'gain'"),
        (lambda: Study(SPACE, GOALS, constraints={"cost": 2}), r"must be \(low, high\)"),
        (lambda: Study(SPACE, GOALS, constraints={"cost": (2, 1)}), "low < high"),
        (lambda: Study(LINE, GOALS).enqueue({"x": 2}), "'x': 2 is outside 0 to 1"),
        (lambda: Study({"n": Int(1, 3)}, GOALS).enqueue({"n": 1.5}), "whole number"),
        (lambda: Study(LINE, GOALS).add({"x": 0}, {"gain": 1}), "Expected values for"),
        (lambda: Study(LINE, GOALS).add({"x": 0}, {"gain": 1, "cost": None}), "one number"),
        (lambda: Study(LINE, GOALS).tell(Trial(0, {"x": 0}), error="?"), "not asked"),
        (lambda: Study(LINE, GOALS).best(), "No trial has succeeded"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
