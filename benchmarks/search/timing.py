"""Processor time of a suggestion: `python -m benchmarks.search.timing [ACQUISITION ...]`."""

import statistics
import sys
import time

import torch

from arpo.search import Study
from benchmarks.search.methods import TRIALS, run_arpo
from benchmarks.search.problems import PROBLEMS

REPEATS = 5


def suggest_after(finished, problem, acquisition):
    """Asks a new study that holds the same trials, so that the time includes fitting the model."""
    study = Study(problem.space, finished.objectives, acquisition=acquisition)
    study.load_state_dict(finished.state_dict())
    study.ask()


def main(acquisitions):
    torch.set_num_threads(1)
    problem = PROBLEMS["switched"]
    finished = run_arpo(problem, seed=0, trials=TRIALS)
    for acquisition in acquisitions:
        seconds = []
        for _ in range(REPEATS):
            began = time.process_time()
            suggest_after(finished, problem, acquisition)
            seconds.append(time.process_time() - began)
        print(f"{acquisition}: {statistics.median(seconds):.2f} s after {TRIALS} trials")


if __name__ == "__main__":
    main(sys.argv[1:] if sys.argv[1:] else ["ehvi"])
