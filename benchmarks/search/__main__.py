"""Hypervolume against Sobol and Optuna: `python -m benchmarks.search [PROBLEM or METHOD ...]`.

Runs whatever results.json lacks, saving as it goes, and prints the tables of docs/search.md.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.search.methods import METHODS
from benchmarks.search.problems import PROBLEMS

RESULTS = Path(__file__).with_name("results.json")
SEEDS = range(10)


def hypervolumes(problem, points):
    volumes = problem.hypervolumes(points, counts=range(1, len(points) + 1))
    return [float(f"{volume:.5g}") for volume in volumes]


def measure(results, problems, methods):
    for name, method, seed in itertools.product(problems, methods, SEEDS):
        problem, key = PROBLEMS[name], f"{name}/{method}/{seed}"
        conditional = any(parameter.when for parameter in problem.space.values())
        if key in results or (method.endswith("_flat") and not conditional):
            continue
        results[key] = hypervolumes(problem, METHODS[method](problem, seed))
        print(key, results[key][-1], file=sys.stderr)
        lines = (f'"{k}":{json.dumps(v, separators=(",", ":"))}' for k, v in results.items())
        partial = RESULTS.with_suffix(".partial")
        partial.write_text("{\n" + ",\n".join(sorted(lines)) + "\n}\n")
        partial.replace(RESULTS)


def report(results):
    def curves(problem, method):
        keys = [f"{problem}/{method}/{seed}" for seed in SEEDS]
        return np.array([results[key] for key in keys]) if set(keys) <= set(results) else None

    def cell(runs):
        if runs is None:
            return ""
        return f"{runs[:, -1].mean():.4g} ± {runs[:, -1].std(ddof=1) / len(runs) ** 0.5:.2g}"

    # The better of the two ways to use Optuna's GP stands for it.
    def shown(problem, method):
        ways = [curves(problem, method), curves(problem, f"{method}_flat")]
        found = [runs for runs in ways if runs is not None]
        return max(found, key=lambda runs: runs[:, -1].mean(), default=None)

    methods = [name for name in METHODS if not name.endswith("_flat")]
    rows = [[name, *(cell(shown(name, method)) for method in methods)] for name in PROBLEMS]
    for row in [["Problem", *methods], ["---"] * (1 + len(methods)), *rows]:
        print("| " + " | ".join(row) + " |")


def main(names):
    unknown = set(names) - {*PROBLEMS, *METHODS}
    if unknown:
        sys.exit(f"Unknown: {sorted(unknown)}. Known: {[*PROBLEMS, *METHODS]}.")
    torch.set_num_threads(1)
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    problems = [name for name in PROBLEMS if name in names] or PROBLEMS
    measure(results, problems, [name for name in METHODS if name in names] or METHODS)
    report(results)


if __name__ == "__main__":
    main(sys.argv[1:])
