"""Whole jobs on the simulated device.

`python -m tests.accelerator.jobs FOLDER [JOB ...]` writes each job's result, or its traceback, to
jobs.json.
"""

import json
import math
import os
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import torch

import arpo
from arpo.benchmarks.test_properties import value as value_of
from arpo.data import read_corpus
from arpo.estimators import (
    HSIC,
    build_estimator,
    estimate_mi,
    independence_penalties,
    mi_estimators,
)
from arpo.gate import AlwaysGate
from arpo.kernels import _dispatch
from arpo.models import PromptedModel
from arpo.perturb import Strategy, operators
from arpo.training import Trainer, TrainingArguments
from tests.accelerator import simulated
from tests.distill.files import save_pictures, save_tiny_models
from tests.support import DEMO
from tests.tiny_models import save_tiny_model

TEXTS = ["The room was spotless.", "A dull plot."]
QUICK = {
    "data.source": [DEMO / "gadgets.tsv", DEMO / "films.tsv"],
    "data.shots": 12,
    "head.independence": 0.5,  # the search for it runs on the CPU
    "train": {"steps": 3, "batch_size": 8},
    "gate": {"name": "warmup", "options": {"warmup": 1}},
    "evaluation": {"rows": 4, "attack_sources": False, "probes": False},
}


def _model(family):
    Path(family).mkdir(exist_ok=True)
    return save_tiny_model(family, Path(family))


def _fit(family, device, keys):
    config = QUICK | {"model.name": _model(family), "device": device} | keys
    return arpo.compose(config).fit()


def _gap_from_the_cpu(family, keys):
    """The largest difference in probability between two fits, each loaded on the other device."""
    on_device = _fit(family, "sim", keys | {"out": f"{family} sim"})
    on_cpu = _fit(family, "cpu", keys | {"out": f"{family} cpu"})
    ours = arpo.load(on_device, device="cpu").predict_proba(TEXTS)
    theirs = arpo.load(on_cpu, device="sim").predict_proba(TEXTS)
    return float((ours - theirs).abs().max())


def default():
    return _gap_from_the_cpu("bert", {"data.unlabelled": DEMO / "hotels.tsv"})


def causal():
    return _gap_from_the_cpu("llama", {"model.prefix_length": 4, "head.split": False})


def encoder_decoder():
    return _gap_from_the_cpu("t5", {"model.prefix_length": 4})


def forked_search_with_critics():
    search = {"trials": 2, "acquisition": "sobol", "operators": ["span_deletion"], "fidelity": 1}
    keys = {"method": "paper", "model.prefix_length": 4, "search": search, "out": "paper"}
    return [trial["error"] for trial in _fit("bert", "sim", keys).metrics["search"]["trials"]]


def audit_of_an_export():
    arpo.load("bert sim", device="sim").export("exported", format="transformers")
    scores = arpo.audit("exported", DEMO / "hotels.tsv", rows=2, sample=2, device="sim")
    return scores["embedding_pgd"]["rows"]


def distillation():
    config = {"model.name": save_tiny_models(Path())["clip"], "out": "student"}
    config |= {"data.source": save_pictures(Path("pictures")) / "classes", "train.steps": 2}
    config |= {"train.batch_size": 4, "adversary.steps": 1, "evaluation": {"steps": 1, "rows": 4}}
    run = arpo.compose_distillation(config).fit()
    return next(arpo.load_student(run).parameters()).device.type


def scikit_learn():
    rows = read_corpus(DEMO / "films.tsv").train[:40]
    classifier = arpo.TextClassifier(_model("bert"), method="head", config={"device": "sim"})
    classifier.fit([row.text for row in rows], [row.label for row in rows])
    return classifier.predict_proba(TEXTS).sum(1).tolist()


def _estimates(device):
    """Each estimator's value and gradient, and each test's p-value, by name."""
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 48, 3, generator=generator).to(device)
    y = x + 3 * noise
    labels = (torch.arange(48) % 3).to(device)
    groups = (torch.arange(48) % 2).to(device)
    small_groups = (torch.arange(48) * 2 // 5).to(device)
    results = {}

    def note(name, function):
        moved = x.clone().requires_grad_()
        value = function(moved)
        assert value.device.type == device, name
        gradient = torch.autograd.grad(value, moved)[0] if value.requires_grad else 0 * x
        results[name] = torch.cat([value.detach().view(1), gradient.flatten()]).cpu()

    for name in (*mi_estimators.names(), *independence_penalties.names()):
        for case, inputs in {"features": [y], "labels": [labels], "given": [y, groups]}.items():
            if name in mi_estimators:
                dim_given = 2 if case == "given" else 0
                built = build_estimator(mi_estimators.get(name), 3, 3, dim_given=dim_given)
                built = built.to(device).eval()
                note(f"{name} {case}", lambda x, f=built, rest=inputs: f(x, *rest).estimate)
            elif case == "labels" or name not in ("mmd", "coral"):
                penalty = independence_penalties.create(name)
                note(f"{name} {case}", lambda x, f=penalty, rest=inputs: f(x, *rest))
    for name in ("cka", "mmd", "gaussian"):
        component = (mi_estimators if name == "gaussian" else independence_penalties).create(name)
        note(f"{name} pooled", lambda x, f=component: value_of(f, x, labels, small_groups))
    note("hsic given values", lambda x: HSIC()(x, y, noise))
    note("ksg on labels alone", lambda _: mi_estimators.create("ksg")(labels, labels).estimate)
    for method in ("permutation", "gamma", "wild"):
        results[method] = torch.tensor(HSIC().test(x, y, method=method, draws=50).pvalue)
        from_features = HSIC().test(x, y, method=method, draws=50, rank=4)
        results[f"{method} from features"] = torch.tensor(from_features.observed)
    results["test given values"] = torch.tensor(HSIC().test(x, y, given=noise, draws=50).observed)
    results["estimate_mi"] = torch.tensor(estimate_mi(x, y, given=groups).value)
    return results


def estimators():
    """The largest difference from the CPU's result, for each."""
    # Or the kernels would reach the device as whole operators, which it hands to the CPU's code.
    with mock.patch.object(_dispatch, "Parameter", simulated.Simulated):
        ours = _estimates("sim")
    theirs = _estimates("cpu")
    return {name: float((ours[name] - theirs[name]).abs().max()) for name in theirs}


def float64_is_refused():
    try:
        torch.ones(2, device="sim").double()
    except TypeError:
        return True
    return False


def _attacking_trainer(device):
    corpus = read_corpus(DEMO / "films.tsv")
    model = PromptedModel.from_pretrained(_model("bert"), corpus, pooling="mean", device=device)
    strategy = Strategy([operators.create("fgsm", strength=0.1, norm="l2")])
    args = TrainingArguments(steps=8, keep_best=False)
    trainer = Trainer(model, corpus, args, strategy=strategy, gate=AlwaysGate())
    trainer.prepare()
    return trainer


def reads_in_a_step():
    trainer = _attacking_trainer("sim")
    trainer.training_step()
    simulated.reads.clear()
    trainer.training_step()
    return dict(simulated.reads)


def a_bad_step():
    """Whether the second of three steps, whose gradient is NaN, moved a weight, and the record."""
    trainer = _attacking_trainer("sim")
    trainer.training_step()
    before = trainer.model.trained_weights()
    hook = trainer.model.head_parameters[0].register_hook(lambda gradient: gradient * math.nan)
    trainer.training_step()
    hook.remove()
    after = trainer.model.trained_weights()
    moved = any(not after[name].equal(before[name]) for name in after)
    trainer.training_step()
    return moved, len(trainer.history), trainer.loop._optimizer.faults


JOBS = (
    default,
    causal,
    encoder_decoder,
    forked_search_with_critics,
    audit_of_an_export,
    distillation,
    reads_in_a_step,
    a_bad_step,
    scikit_learn,
    estimators,
    float64_is_refused,
)

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    warnings.simplefilter("ignore")
    results = {}
    for job in JOBS:
        if sys.argv[2:] and job.__name__ not in sys.argv[2:]:
            continue
        try:
            results[job.__name__] = job()
        except Exception:
            results[job.__name__] = traceback.format_exc(limit=-8)
    Path("jobs.json").write_text(json.dumps(results))
