"""Runs the studies through `arpo.compare`, with a single-threaded process on each core."""

import itertools
import json
import multiprocessing
import os
import time
import warnings
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

from benchmarks.results.studies import COMMON, STUDIES, TUNED

FIGURES = Path(__file__).with_name("figures.json")


def stored():
    """For each study and row, its runs."""
    return json.loads(FIGURES.read_text()) if FIGURES.exists() else {}


def _store(study, row, runs):
    figures = stored()
    figures.setdefault(study, {})[row] = runs
    lines = [
        f" {json.dumps(name)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(own)}" for key, own in rows.items())
        + "\n }"
        for name, rows in figures.items()
    ]
    FIGURES.with_suffix(".new").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    FIGURES.with_suffix(".new").replace(FIGURES)


def _order(name, row, done):
    """The method and the learning rates of a row, or None while a row that it needs is missing."""
    study, rows = STUDIES[name], done.get(name, {})
    method, factors = study.rows[row], study.lr_factors
    if factors and row not in TUNED:
        if "prompt" not in rows:
            return None
        factors = [rows["prompt"][0]["lr_factor"]]
    if "{steps}" in method:
        if not {"prompt", "arpo"} <= set(rows):
            return None
        ours, plain = (sum(run["tokens"] for run in rows[key]) for key in ("arpo", "prompt"))
        method = method.format(steps=round(study.keys["train.steps"] * ours / plain))
    return method, factors


def _measure(folder, name, method, factors):
    import arpo

    warnings.simplefilter("ignore")
    study = STUDIES[name]
    config = COMMON | study.keys | study.data() | {"out": f"{folder}/{name}"}
    return [
        {key: run[key] for key in ("held_out", "seed", "lr_factor")}
        | {key: round(value, 4) for key, value in run["figures"].items()}
        for run in arpo.compare(config, [method], seeds=study.seeds, lr_factors=factors)["runs"]
    ]


def run(folder, *names):
    """Takes the first row of every study, then the second, and so on."""
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    turns = itertools.zip_longest(
        *([(n, row) for row in STUDIES[n].rows] for n in names or STUDIES)
    )
    waiting = [
        key for turn in turns for key in turn if key and key[1] not in stored().get(key[0], {})
    ]
    running, cores = {}, os.cpu_count()
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        while waiting or running:
            for name, row in list(waiting):
                if len(running) < cores and (order := _order(name, row, stored())):
                    waiting.remove((name, row))
                    running[pool.submit(_measure, folder, name, *order)] = name, row
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, row = running.pop(future)
                _store(name, row, future.result())
                print(time.strftime("%X"), f"{name}: {row}", flush=True)
