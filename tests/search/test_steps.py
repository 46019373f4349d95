"""`Int` and `Float` with a `step`."""

import json
from collections import Counter

import numpy as np
import pytest

from arpo.errors import DataError, InputError, SearchExhaustedError
from arpo.search import Choice, Float, Int, Study
from arpo.search._space import Space
from tests.search.support import run

GOAL = {"y": "max"}


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        (Float(0, 0.7, step=0.1), [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        (Float(-0.3, 0.3, step=0.3), [-0.3, 0.0, 0.3]),
        (Float(0.1, 0.3, step=0.2), [0.1, 0.3]),
        (Float(0, 1, step=0.3), [0.0, 0.3, 0.6, 0.9]),
        (Float(0, 1, step=1 / 3), [0.0, 1 / 3, 2 / 3, 1.0]),
        (Float(0, 0.3, step=np.float32(0.1)), [0.0, 0.1, 0.2, 0.3]),
        (Float(1e-12, 3e-12, step=1e-12), [1e-12, 2e-12, 3e-12]),
        (Float(0.01, 1, log=True, step=0.25), [0.01, 0.26, 0.51, 0.76]),
        (Int(-4, 5, step=3), [-4, -1, 2, 5]),
        (Int(1, 10, step=4.0), [1, 5, 9]),
        (Int(1, 40, log=True, step=16), [1, 17, 33]),
        (Int(0, 19_999_999, step=10_000_000), [0, 10_000_000]),
    ],
)
def test_each_value_is_tried_once_as_written_and_then_the_space_runs_out(parameter, values):
    study = Study({"x": parameter}, GOAL, acquisition="sobol")
    tried = sorted(study.ask().params["x"] for _ in values)
    assert repr(tried) == repr(values)
    with pytest.raises(SearchExhaustedError):
        study.ask()


def drawn(parameter):
    space = Space({"x": parameter})
    return [space.decode(point)["x"] for point in space.snap(space.sobol(512, seed=0))]


def test_the_ends_are_drawn_as_often_as_the_rest():
    assert Counter(drawn(Float(0, 1, step=0.3))) == {0: 128, 0.3: 128, 0.6: 128, 0.9: 128}


def test_a_log_scale_favours_the_small_values():
    # The geometric mean of the ends, which lie half a step out, is 45.4.
    assert np.median(drawn(Int(8, 512, log=True, step=8))) == 48


def test_the_model_finds_the_best_step():
    study = Study({"x": Float(0, 5, step=0.05)}, GOAL)
    run(study, 9, lambda params: {"y": -((params["x"] - 3.15) ** 2)})
    assert study.best().params["x"] in (3.1, 3.15, 3.2)


def test_a_value_with_a_rounding_error_is_the_step_that_it_stands_for():
    space = {"x": Float(0, 0.3, step=0.1), "extra": Choice(["a"], when={"x": 3 * 0.1})}
    study = Study(space, GOAL, acquisition="sobol")
    assert study.add({"x": 0.1 + 0.2, "extra": "a"}, {"y": 0}).params["x"] == 0.3
    study.enqueue({"x": np.float32(0.3), "extra": "a"})
    assert sorted(study.ask().params["x"] for _ in range(3)) == [0, 0.1, 0.2]


@pytest.mark.parametrize(
    ("value", "message"),
    [(0.5, "steps of 0.3"), (1, "steps of 0.3"), (1.2, "outside"), (np.nan, "outside")],
)
def test_a_value_between_the_steps_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        Study({"x": Float(0, 1, step=0.3)}, GOAL).enqueue({"x": value})


def test_a_stored_study_resumes_only_with_the_same_step(tmp_path):
    path = tmp_path / "study.json"
    space = {"x": Float(0, 1, step=0.1), "n": Int(0, 8, step=np.int64(2))}
    asked = Study(space, GOAL, storage=path).ask()
    assert Study(space, GOAL, storage=path).ask() == asked
    for name, changed in [("x", Float(0, 1)), ("x", Float(0, 1, step=0.05)), ("n", Int(0, 8))]:
        with pytest.raises(DataError, match=rf"changed in \['{name}'\]"):
            Study(space | {name: changed}, GOAL, storage=path)


@pytest.mark.parametrize("step", [None, 1])
def test_an_int_that_was_stored_with_no_step_resumes(tmp_path, step):
    path = tmp_path / "study.json"
    stored = {
        "format": 1,
        "space": {"n": {"type": "Int", "low": 1, "high": 2, "log": False, "when": {}}},
        "objectives": GOAL,
        "constraints": {},
        "trials": [{"number": 0, "params": {"n": 1}, "values": {"y": 0.0}, "error": None}],
        "queue": [],
    }
    path.write_text(json.dumps(stored))
    assert Study({"n": Int(1, 2, step=step)}, GOAL, storage=path).ask().params == {"n": 2}
