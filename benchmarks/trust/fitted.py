"""Fits the default on a setting once, and keeps the tensors that the tables need."""

import warnings
from dataclasses import dataclass, replace

import safetensors.torch
import torch

import arpo
from arpo.composer import Job
from arpo.evaluation import Predictor
from arpo.trust import Limits, label_indicators
from arpo.types import Example, no_progress
from benchmarks._measuring import NO_EXTRAS
from benchmarks.suite.settings import examples_of, lines_of, setting

NEW_DOMAINS = ("products_to_films", "films_to_finance", "long_reviews", "pairs")
_FOREIGN = ("intents_5shot", "questions", "finance", "five_stars", "emotions")
_FOREIGN_ROWS = 80  # of each


@dataclass
class Fitted:
    """A run, and tensors under names such as "test/features".

    The sets are "source", "test", "foreign" (other settings' texts) and "out_of_scope". Each has
    the model's "features" and "logits". The first two have "labels" as masks, and "frozen"
    features.
    """

    name: str
    task: object
    limits: Limits
    tensors: dict

    def __getitem__(self, key):
        return self.tensors[key]


def fitted(name, folder):
    path = folder / f"{name}.safetensors"
    run = folder / "runs" / name
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            safetensors.torch.save_file(_fit(name, run), path)
    model = arpo.load(run)
    limits = Limits.from_tensors(model.model.limits["main"])
    return Fitted(name, model.predictor.task, limits, safetensors.torch.load_file(path))


def _fit(name, run):
    data = setting(name, seed=0)
    job = Job(data.config(), NO_EXTRAS, {"out": run})
    with job._claimed() as folder:
        trainer = job._pipeline.train(folder, no_progress)  # which still has the source's states
        trainer.save(folder)
    predictor = trainer.predictor("main")
    sets = {
        "source": [*job.corpus.train, *job.corpus.validation],
        "test": examples_of(data.test),
        **_foreign_sets(name),
    }
    tensors = {}
    for part, rows in sets.items():
        logits, features = predictor.logits_and_features(rows)
        tensors[f"{part}/logits"] = logits
        tensors[f"{part}/features"] = features
    frozen = Predictor.of(trainer.context.features.untuned_model, "main")
    frozen = replace(frozen, respeller=None).remembering(trainer.model.backbone.untuned_states)
    for part in ("source", "test"):
        targets = predictor.task.targets(sets[part])
        tensors[f"{part}/labels"] = label_indicators(predictor.task, targets)
        if name not in NEW_DOMAINS:
            tensors[f"{part}/frozen"] = frozen.logits_and_features(sets[part])[1]
    return {key: torch.clone(tensor).contiguous() for key, tensor in tensors.items()}


def _foreign_sets(name):
    if name in NEW_DOMAINS:
        return {}
    others = [other for other in _FOREIGN if other != name.removesuffix("_8shot")]
    sets = {
        "foreign": [row for other in others for row in lines_of(other, "test")[::4][:_FOREIGN_ROWS]]
    }
    if name == "intents_5shot":
        sets["out_of_scope"] = lines_of(name, "out_of_scope")
    return {part: [Example(row["text"]) for row in rows] for part, rows in sets.items()}
