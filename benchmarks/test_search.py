"""How long a suggestion takes at 35 trials: `pytest benchmarks/test_search.py`."""

from functools import partial

import pytest

from arpo.benchmarks._timing import duration
from arpo.search import acquisitions
from benchmarks.search.methods import TRIALS, run_arpo
from benchmarks.search.problems import PROBLEMS
from benchmarks.search.timing import suggest_after

PROBLEM = PROBLEMS["switched"]


@pytest.fixture(scope="module")
def finished():
    return run_arpo(PROBLEM, seed=0, trials=TRIALS)


@pytest.mark.parametrize(
    "name", [name for name in acquisitions.names() if acquisitions.create(name).learns]
)
def test_a_suggestion(name, finished, race, record):
    suggest = partial(suggest_after, finished, PROBLEM, name)
    seconds = race({name: suggest})[name]
    record(
        f"A suggestion after {TRIALS} trials: 12 parameters, 3 objectives",
        {"Acquisition": name, "Time": duration(seconds)},
    )
