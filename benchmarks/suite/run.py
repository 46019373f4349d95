"""Measures the rows of one setting, and saves each result as it comes."""

from filelock import FileLock

from benchmarks._results import write_results
from benchmarks.suite import tables
from benchmarks.suite.measure import measure


def store(path, name, figures):
    with FileLock(path.with_suffix(".lock")):
        every = tables.stored(path) | {name: figures}
        write_results(path, dict(sorted(every.items())))


def run_setting(setting, rows, seeds, path):
    backbones = {}
    for name, row in rows.items():
        for seed in row.seeds:
            key = tables.key(name, setting, seed)
            is_wanted = setting in row.settings and (not seeds or seed in seeds)
            if not is_wanted or key in tables.stored(path):
                continue
            method = row.method
            if row.times_the_default:
                seconds = tables.stored(path)[tables.key("default", setting, 0)]["seconds"]
                method = {"search.budget": row.times_the_default * seconds}
                backbones = {}
            figures = measure(method, setting, seed, backbones, attacked=setting in row.attacked)
            store(path, key, figures)
            print(key, figures, flush=True)
