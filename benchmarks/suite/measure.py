"""One row of a table, on one setting and seed."""

import functools
import random
import time
import warnings

import numpy as np

from arpo.composer import Job
from arpo.evaluation._suites import SUITES
from arpo.training._embedding import cache_lower_states
from arpo.types import no_progress
from benchmarks.suite import rivals
from benchmarks.suite.settings import SHORTCUTS, examples_of, setting, texts_of

_ATTACKED_ROWS = 100


def measure(method, name, seed, backbones, *, attacked=False):
    """`method` is a rival's function, or the keys of `arpo fit`.

    "seconds" is the processor time of the training. It is left out where states were cached.
    """
    warnings.simplefilter("ignore")
    _warm_up()
    data = setting(name, seed)
    truth = [row["label"] for row in data.test]
    is_cold = not any(b.untuned_states or b.lower_states for b in backbones.values())
    began = time.process_time()
    if callable(method):
        predict = method(data, seed)
        figures = {"seconds": time.process_time() - began}
        said = list(predict(texts_of(data.test)))
    else:
        job = Job(data.config(), {"seed": seed}, method, backbones=backbones)
        trainer = job.train()
        figures = {"seconds": time.process_time() - began} if is_cold else {}
        rows = examples_of(data.test)
        predictor = trainer.predictor("main")
        cache_lower_states(predictor, rows, no_progress)
        said = predictor.predict(rows)
        kept = trainer.record["kept"] or {"step": 0, "averaged": False}
        figures["kept"] = kept["step"] / max(1, trainer.step) / (1 + kept["averaged"])
        if attacked:
            figures["words"] = under_word_attacks(predictor, rows, seed)
    figures["score"] = rivals.score(truth, said)
    if name in SHORTCUTS:
        groups = np.array([f"{row['domain']} {row['label']}" for row in data.test])
        is_right = np.array(said) == np.array(truth)
        figures["worst"] = min(is_right[groups == group].mean() for group in set(groups))
    return {name: round(float(value), 4) for name, value in figures.items()}


@functools.cache
def _warm_up():
    """Imports and word lists are paid for once, and are in no method's time."""
    rows = [{"text": f"{word} {n}", "label": word} for word in ("good", "bad") for n in range(8)]
    Job({"data.source": rows}).train()


def under_word_attacks(predictor, rows, seed):
    """The share of rows that stay right under every word attack of the text suite."""
    rows = random.Random(seed).sample(rows, _ATTACKED_ROWS)
    for attack in (lambda rows, _: rows, *SUITES["text-v2"]["word"].values()):
        margins = predictor.margins(attack(rows, predictor.margins))
        rows = [row for row, margin in zip(rows, margins, strict=True) if margin > 0]
    return len(rows) / _ATTACKED_ROWS
