"""Short fits on this machine's accelerator. `python -m benchmarks.gpu.fits NAME` runs one."""

import json
import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

import arpo
from tests.distill.files import save_pictures, save_tiny_models
from tests.tiny_models import save_tiny_model

_ADJECTIVES = {"good": ["great", "lovely"], "bad": ["terrible", "dull"]}
_NOUNS = {
    "gadgets": ["battery", "screen", "charger", "cable", "router", "laptop"],
    "films": ["plot", "script", "cast", "ending", "sequel", "villain"],
}
# From a fitted head, as a prefix alone is slow to teach a random model.
_PAPER = {"method": "paper", "model.prefix_length": 6, "head.closed_form": True}
_PAPER |= {"train.steps": 60, "train.batch_size": 16, "train.lr": 0.003, "search.trials": 0}


def _config(folder, keys):
    """A task that a random model can learn: one adjective gives the label."""
    rng = random.Random(0)
    for domain, nouns in _NOUNS.items():
        lines = (
            f"{' '.join(rng.sample(nouns, 3))} was {rng.choice(words)}\t{label}\n"
            for _ in range(100)
            for label, words in _ADJECTIVES.items()
        )
        (folder / f"{domain}.tsv").write_text("".join(lines))
    config = {"data.source": [str(folder / f"{domain}.tsv") for domain in _NOUNS]}
    config |= {"model.name": save_tiny_model("bert", folder / "model"), "model.pooling": "mean"}
    return config | {"out": str(folder / "run"), "evaluation.suite_rows": 8} | keys


def _learnt(config):
    run = arpo.compose(config).fit()
    accuracy = min(scores["accuracy"] for scores in run.metrics["source"].values())
    assert accuracy > 0.8, f"It did not learn: {accuracy}"
    texts = ["plot cast script was great", "cable screen router was dull"]
    here = arpo.load(run).predict_proba(texts)
    cpu = arpo.load(run, device="cpu").predict_proba(texts)
    torch.testing.assert_close(here, cpu, atol=0.05, rtol=0)
    return {"accuracy": accuracy, "steps": run.metrics["steps"]}


def default(folder):
    return _learnt(_config(folder, {}))


def bfloat16(folder):
    keys = {"model.dtype": "bfloat16", "train.mixed_precision": "bfloat16"}
    return _learnt(_config(folder, keys))


def paper_with_a_search(folder):
    search = {"trials": 3, "finalists": 1, "operators": ["pgd", "word_order"]}
    return _learnt(_config(folder, _PAPER | {"search": search}))


def kill_and_resume(folder):
    """With MI critics, whose optimisers have a state of their own to put back on the device."""
    config = _config(folder, _PAPER | {"train.save_every": 0.2})
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "arpo", "fit", "--config", folder / "config.yaml"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (folder / "run/checkpoint.safetensors").exists():
            time.sleep(0.02)
        process.kill()
    assert not (folder / "run/metrics.json").exists(), "It ended before it could be killed."
    assert (folder / "run/checkpoint.safetensors").exists(), "It ended before its first checkpoint."
    return _learnt(config)


def distillation(folder):
    config = {"model.name": save_tiny_models(folder)["clip"], "out": folder / "run"}
    config |= {"data.source": save_pictures(folder) / "classes", "method": "tecoa"}
    config |= {"train": {"steps": 60, "batch_size": 16, "lr": 0.01}, "adversary.steps": 2}
    teacher = arpo.compose_distillation(config).fit()
    config |= {"method": "moo_ad", "teacher.name": teacher.path, "out": folder / "student"}
    scores = arpo.compose_distillation(config).fit().metrics["scores"]["validation"]
    assert scores["robust_accuracy"] > 0.5, f"It did not learn: {scores}"
    return scores


FITS = {
    fit.__name__: fit
    for fit in (default, bfloat16, paper_with_a_search, kill_and_resume, distillation)
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, warnings.catch_warnings(action="ignore"):
        print(json.dumps(FITS[sys.argv[1]](Path(work))))
