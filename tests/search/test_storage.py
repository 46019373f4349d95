import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from arpo.errors import DataError, InputError, RunError
from arpo.search import Choice, Float, Int, Study
from tests.search.support import GOALS, SPACE, black_box, run

FORMAT_1 = Path(__file__).with_name("study_format_1.json")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new folder" / "study.json"


def test_a_study_reopened_at_every_step_equals_one_that_never_stopped(path):
    for _ in range(7):
        Study(SPACE, GOALS, storage=path).ask()  # and dies before it tells
        resumed = run(Study(SPACE, GOALS, storage=path), 1)
    assert resumed.trials == run(Study(SPACE, GOALS), 7).trials
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupted_trial_that_is_told_after_all_is_not_asked_again(path):
    first = Study(SPACE, GOALS, storage=path)
    late = first.ask()
    lost = first.ask()
    second = Study(SPACE, GOALS, storage=path)
    second.tell(late, black_box(late.params))
    assert second.ask() == lost
    assert second.ask().number == 2


def test_numpy_numbers_are_stored_as_plain_ones(path):
    space = {"n": Int(1, 5), "x": Float(0, 1), "on": Choice([False, True])}
    study = Study(space, {"y": "max"}, storage=path)
    study.add({"n": np.int64(2), "x": np.float32(0.5), "on": np.True_}, {"y": np.float32(1)})
    assert Study(space, {"y": "max"}, storage=path).best().params == {"n": 2, "x": 0.5, "on": True}


def test_a_file_of_format_1_still_opens(tmp_path):
    study = Study(SPACE, GOALS, storage=shutil.copy(FORMAT_1, tmp_path))
    assert study.best().values == {"gain": 1.5, "cost": 0.25}
    assert study.trials[1].error == "out of memory"
    assert [study.ask().params["a"] for _ in range(2)] == [0.2, 0.1]  # pending, then queued


def test_a_save_that_fails_leaves_the_last_good_file(path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    study = run(Study(SPACE, GOALS, storage=path), 2)
    before = path.read_text()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RunError, match="No space left"):
        study.ask()
    assert path.read_text() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": SPACE | {"a": Float(0, 2)}}, r"space changed in \['a'\]"),
        ({"space": SPACE | {"c": Int(0, 2)}}, r"space changed in \['c'\]"),
        ({"space": {"b": SPACE["b"]} | SPACE}, "space changed in order"),
        ({"objectives": GOALS | {"cost": "max"}}, r"objectives changed in \['cost'\]"),
        ({"constraints": {"size": (0, 1)}}, r"constraints changed in \['size'\]"),
    ],
)
def test_another_study_is_refused(tmp_path, changes, message):
    arguments = {"space": SPACE, "objectives": GOALS} | changes
    with pytest.raises(DataError, match=message):
        Study(**arguments, storage=shutil.copy(FORMAT_1, tmp_path))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1]", "damaged"),
        (lambda text: text.replace('"gain": 1.5', '"gain": "high"'), "damaged"),
        (lambda text: text.replace('"a": 0.3', '"a": 3'), "damaged"),
        (lambda text: text.replace('"number": 1', '"number": 7'), "damaged"),
        (lambda text: json.dumps({"format": 2}), "Upgrade arpo"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_and_left_alone(tmp_path, damage, message):
    path = tmp_path / "study.json"
    text = damage(FORMAT_1.read_text())
    path.write_text(text)
    with pytest.raises(DataError, match=message):
        Study(SPACE, GOALS, storage=path)
    assert path.read_text() == text


@pytest.mark.parametrize("option", [(1, 2), print])
def test_choices_that_json_would_change_are_refused_at_once(path, option):
    with pytest.raises(InputError, match="JSON can hold"):
        Study({"shape": Choice([None, option])}, GOALS, storage=path)
