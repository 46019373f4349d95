"""Trains and scores each method, unless its result is stored."""

import random
import time
import warnings

from arpo.composer import Job
from benchmarks.methods import rows
from benchmarks.suite import rivals
from benchmarks.suite.measure import under_word_attacks
from benchmarks.suite.run import store
from benchmarks.suite.settings import Setting, examples_of, setting
from benchmarks.suite.tables import key, stored

_RATE_ROWS = 300


def run_methods(name, seed, path):
    backbones = {}
    data = setting(name, seed)
    for title, method in rows.METHODS.items():
        if key(title, name, seed) not in stored(path):
            keys = method.keys | _chosen_rate(title, path)
            figures = _measure(data, keys, seed, backbones, method.needs_unlabelled)
            _save(path, key(title, name, seed), figures)


def run_ablations(seed, path):
    backbones = {}
    data = setting(rows.ABLATED_SETTING, seed)
    whole = rows.METHODS[rows.PAPER].keys | rows.UNSEARCHED | _chosen_rate(rows.PAPER, path)
    for title, changes in rows.ABLATIONS.items():
        name = key(title, rows.ABLATED_SETTING, seed)
        if name not in stored(path):
            _save(path, name, _measure(data, whole | changes, seed, backbones))


def try_rates(path):
    """Scores each method's rates on a part of one setting's training rows."""
    backbones = {}
    train = setting(rows.RATE_SETTING, 0).train
    shuffled = random.Random(0).sample(train, len(train))
    data = Setting(shuffled[_RATE_ROWS:], shuffled[:_RATE_ROWS], [])
    for title, method in rows.METHODS.items():
        for rate in method.rates:
            name = _rate_key(title, rate)
            if name in stored(path):
                continue
            keys = method.keys | {"train.lr": rate, "search.trials": 0}
            figures = _measure(data, keys, 0, backbones, method.needs_unlabelled, attacked=False)
            _save(path, name, figures)


def best_rate(figures, title):
    rates = rows.METHODS[title].rates
    return max(rates, key=lambda rate: figures[_rate_key(title, rate)]["score"])


def _chosen_rate(title, path):
    if not rows.METHODS[title].rates:
        return {}
    return {"train.lr": best_rate(stored(path), title)}


def _rate_key(title, rate):
    return key(title, f"rate {rate:g}", 0)


def _measure(data, keys, seed, backbones, needs_unlabelled=False, *, attacked=True):
    warnings.simplefilter("ignore")
    if needs_unlabelled and not data.unlabelled:  # the setting has no new domain
        data = data._replace(unlabelled=[{"text": row["text"]} for row in data.train])
    began = time.process_time()
    trainer = Job(data.config(), rows.COMMON | keys, {"seed": seed}, backbones=backbones).train()
    figures = {"seconds": time.process_time() - began}

    predictor = trainer.predictor("main")
    test = examples_of(data.test)
    figures["score"] = rivals.score([row["label"] for row in data.test], predictor.predict(test))
    if attacked:
        figures["words"] = under_word_attacks(predictor, test, seed)
    figures["attacked_steps"] = sum("perturbed" in step for step in trainer.record["steps"])
    return {name: round(float(value), 4) for name, value in figures.items()}


def _save(path, name, figures):
    store(path, name, figures)
    print(name, figures, flush=True)
