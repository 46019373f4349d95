"""Measures each row on each of its settings and seeds, with one thread for each run."""

import json
import multiprocessing
import os
import shutil
import statistics
import time
import traceback
import warnings
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

from benchmarks.results.studies import ATTACKED_ROWS, ATTACKS, COMMON, ROWS

FIGURES = Path(__file__).with_name("figures.json")
_BACKBONES = {}  # a process embeds each row once


def stored():
    """The figures of each run, under "row | setting | seed"."""
    return json.loads(FIGURES.read_text()) if FIGURES.exists() else {}


def key(row, setting, seed):
    return f"{row} | {setting} | {seed}"


def _store(name, figures):
    runs = sorted((stored() | {name: figures}).items())
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(own)}" for name, own in runs)
    FIGURES.with_suffix(".new").write_text(f"{{\n{lines}\n}}\n")
    FIGURES.with_suffix(".new").replace(FIGURES)


def _job(folder, name, setting, seed):
    from arpo.composer import Job
    from benchmarks.results.settings import SETTINGS

    row, data = ROWS[name], SETTINGS[setting](seed)
    data = data.skewed(str(seed % 2)) if row.skewed else data
    config = COMMON | data.config() | {"seed": seed, "out": Path(folder, name, setting, str(seed))}
    config |= {"data.unlabelled": {"new": data.unlabelled}} if row.unlabelled else {}
    if setting in ATTACKED_ROWS:
        rows = ATTACKED_ROWS[setting]
        config |= {ATTACKS[attack]: rows for attack in row.attacks}
        config |= {"evaluation.attacks": ["deepwordbug"]} if "deepwordbug" in row.attacks else {}
        config |= {} if "pgd" in row.attacks else {"evaluation.radii": []}
    return Job(config | row.keys, backbones=_BACKBONES)


def _rival_metrics(name, job, seed):
    from arpo.types import no_progress
    from benchmarks.results import rivals

    trainer, _ = job._pipeline.build(None, no_progress)
    corpus, predictor = trainer.corpora["main"], trainer.predictor("main")
    rows = corpus.train + corpus.validation
    if name == "SetFit":
        limit, backbone = predictor.task.tokeniser.max_length, trainer.model.backbone
        accuracy = rivals.setfit_accuracy(backbone, rows, corpus.target, limit, seed)
        scores = {"metric": "accuracy", "accuracy": accuracy, "rows": len(corpus.target)}
        return {"target": {"all": scores}}
    rivals.logistic_regression(predictor, rows, by_domain="balanced" in name)
    domains = {row.domain: [] for row in corpus.target}
    for row in corpus.target:
        domains[row.domain].append(row)
    score = job._pipeline._scoring
    return {"target": {k: score(predictor, own, no_progress, "") for k, own in domains.items()}}


def _measure(folder, name, setting, seed):
    from arpo.types import no_progress

    warnings.simplefilter("ignore")
    job, began = _job(folder, name, setting, seed), time.monotonic()
    if name.startswith(("logistic regression", "SetFit")):
        metrics = _rival_metrics(name, job, seed)
    else:
        if tuned_by := ROWS[name].tuned_by:
            with job._claimed() as own:
                job._pipeline.build(own, no_progress)
                trials = Path(folder, tuned_by, setting, str(seed), "trials")
                shutil.copytree(trials, own.path / "trials", dirs_exist_ok=True)
        metrics = job.fit().metrics
    figures = {name: round(value, 4) for name, value in _figures(metrics).items()}
    return figures | {"seconds": round(time.monotonic() - began)}


def _figures(metrics):
    groups = list(metrics["target"].values())
    first, clean = groups[0], [own[own["metric"]] for own in groups]
    figures = {"clean": statistics.fmean(clean), "rows": sum(own["rows"] for own in groups)}
    figures |= {"worst group": min(clean)} if len(groups) > 1 else {}
    attacks = first.get("levels", {}) | first.get("textattack", {})
    if pgd := first.get("embedding_pgd"):
        (attacks["pgd"],) = pgd["radii"].values()
    figures |= {name: own["accuracy"] for name, own in attacks.items()}
    probes = (metrics.get("probes") or {}).get("domain", {})
    figures |= {f"{name} probe": probes[name]["mlp"] for name in probes if name != "head"}
    return figures | (
        {"kept": kept["step"] / (1 + kept["averaged"])} if (kept := metrics.get("kept")) else {}
    )


def stop_words(folder):
    """DeepWordBug leaves these alone. They are scikit-learn's, as NLTK's need a download."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    path = Path(folder, "nltk_data/corpora/stopwords/english").resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(sorted(ENGLISH_STOP_WORDS)))
    return str(path.parents[2])


def run(folder, *names):
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    os.environ["NLTK_DATA"] = stop_words(folder)
    every = [
        (n, setting, seed)
        for n in names or ROWS
        for setting in ROWS[n].settings
        for seed in ROWS[n].seeds
    ]
    waiting, running = [own for own in every if key(*own) not in stored()], {}
    cores = int(os.environ.get("WORKERS", os.cpu_count()))
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        while waiting or running:
            for name, *place in list(waiting):
                if len(running) < cores and (ROWS[name].tuned_by, *place) not in running.values():
                    waiting.remove((name, *place))
                    running[pool.submit(_measure, folder, name, *place)] = name, *place
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = key(*running.pop(future))
                if error := future.exception():
                    traceback.print_exception(error)
                else:
                    _store(name, future.result())
                    print(time.strftime("%X"), name, future.result(), flush=True)
