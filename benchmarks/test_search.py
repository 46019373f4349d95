"""How long a suggestion takes at 35 trials: `pytest benchmarks/test_search.py`."""

import pytest

from arpo.benchmarks._timing import duration
from arpo.search import Study, acquisitions
from benchmarks.search.methods import TRIALS, run_arpo
from benchmarks.search.problems import PROBLEMS

PROBLEM = PROBLEMS["switched"]


@pytest.fixture(scope="module")
def finished():
    return run_arpo(PROBLEM, seed=0, trials=TRIALS)


@pytest.mark.parametrize(
    "name", [name for name in acquisitions.names() if acquisitions.create(name).learns]
)
def test_a_suggestion(name, finished, race, record):
    def suggest():
        # A new study, so that the time includes fitting the model.
        study = Study(PROBLEM.space, finished.objectives, acquisition=name)
        study.load_state_dict(finished.state_dict())
        study.ask()

    seconds = race({name: suggest})[name]
    record(
        f"A suggestion after {TRIALS} trials: 12 parameters, 3 objectives",
        {"Acquisition": name, "Time": duration(seconds)},
    )
