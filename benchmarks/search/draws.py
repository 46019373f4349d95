"""35 trials against 140 random ones: `python -m benchmarks.search.draws [FIRST COUNT]`.

Each draw gives "Narrow" and "Switched" other constants. Prints the table of docs/search.md.
"""

import random
import statistics
import sys

import torch

from benchmarks.search.methods import TRIALS, run_arpo
from benchmarks.search.problems import narrow, switched

RANDOM_TRIALS = 4 * TRIALS
RANDOM_REPEATS = 10
# No default was chosen with these draws in view.
FIRST_DRAW = 100
DRAWS = 12


def random_point(space, generator):
    params = {}
    for name, parameter in space.items():
        if parameter.when is None:
            params[name] = generator.choice(parameter.options)
        elif parameter.when.items() <= params.items():
            params[name] = generator.uniform(parameter.low, parameter.high)
    return params


def random_volume(problem, seed):
    """Returns the mean hypervolume of several random searches."""
    generator = random.Random(seed)
    volumes = []
    for _ in range(RANDOM_REPEATS):
        points = [random_point(problem.space, generator) for _ in range(RANDOM_TRIALS)]
        volumes += problem.hypervolumes(points, [RANDOM_TRIALS])
    return statistics.fmean(volumes)


def ratio(make_problem, draw):
    problem = make_problem(draw)
    points = [trial.params for trial in run_arpo(problem, seed=draw).trials]
    (ours,) = problem.hypervolumes(points, [TRIALS])
    theirs = random_volume(problem, seed=draw)
    print(f"{make_problem.__name__} {draw}: {ours:.4g} against {theirs:.4g}", file=sys.stderr)
    return ours / theirs


def main(first=FIRST_DRAW, count=DRAWS):
    torch.set_num_threads(1)
    rows = ["| Problem | Mean ratio | Lowest | Draws ahead |", "| --- | --- | --- | --- |"]
    for make_problem in (narrow, switched):
        ratios = [ratio(make_problem, draw) for draw in range(first, first + count)]
        error = statistics.stdev(ratios) / count**0.5
        ahead = sum(value > 1 for value in ratios)
        rows.append(
            f"| {make_problem.__name__.title()} | {statistics.fmean(ratios):.3f} ± {error:.3f} "
            f"| {min(ratios):.3f} | {ahead} of {count} |"
        )
    print("\n".join(rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
