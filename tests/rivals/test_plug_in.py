"""A rival that is written outside the package, on the public interface alone."""

import json

import pytest
import torch
from sklearn.metrics import accuracy_score
from torch import nn

import arpo
from arpo.evaluation import Predictor
from arpo.models import Tuning, tunings
from arpo.rivals import Rival, rivals


class MeanOfLayers(Tuning):
    """In place of the head, a linear layer on the mean of every layer's state."""

    learning_rate = 0.05
    replaces_head = True

    def __init__(self, backbone):
        super().__init__(backbone)
        self.weight = nn.Parameter(torch.zeros(backbone.config.hidden_size, 2))

    def answer(self, read_layers, head):
        features = read_layers(None).mean(0)
        return features @ self.weight, features


class Anchored(Rival):
    """Starts from each label's mean state, and penalises the distance from there."""

    name = "anchored"
    options = ("rows",)

    def __init__(self, rows):
        self.rows = rows

    @torch.no_grad()
    def before_tuning(self, context):
        predictor = Predictor.of(context.model, "main")
        rows = context.corpora["main"].train[: self.rows]
        features = predictor.features(rows)["head"]
        labels = predictor.task.targets(rows)
        means = torch.stack([features[labels == label].mean(0) for label in (0, 1)], 1)
        context.model.tuning.weight.copy_(means - means.mean(1, keepdim=True))
        return {"main": {"rows": len(rows)}}

    def loss(self, context, task):
        weight = context.model.tuning.weight
        start = weight.detach().clone()
        return lambda step: {"distance": 1e-3 * (weight - start).square().sum()}


@pytest.fixture
def _registered(monkeypatch):
    for registry, factory in ((tunings, MeanOfLayers), (rivals, Anchored)):
        monkeypatch.setattr(registry, "_factories", dict(registry._factories))
        registry.register("anchored", factory)


@pytest.mark.usefixtures("_registered")
def test_it_trains_from_a_config_and_its_run_loads(tiny_model, toy_files, tmp_path):
    config = {
        "model": {"name": tiny_model, "pooling": "mean", "tuning": "anchored", "respell": False},
        "data.source": toy_files[0],
        "rival.rows": 12,
        "train": {"steps": 60, "keep_best": False},
        "evaluation": {"suite_rows": 0, "probes": False, "baseline": False},
        "out": tmp_path,
    }
    job = arpo.compose(config)
    run = job.fit()
    steps = json.loads((run.path / "trials/000.json").read_text())["steps"]
    assert run.metrics["stages"]["main"]["anchored"] == {"rows": 12}
    assert steps[0]["distance"] == 0 < steps[-1]["distance"]
    assert steps[-1]["task"] < steps[0]["task"] / 2
    accuracy = run.metrics["source"]["gadgets"]["accuracy"]
    assert accuracy > 0.8
    rows = job.corpus.validation
    said = arpo.load(run).predict([row.text for row in rows])
    assert accuracy_score([row.label for row in rows], said) == accuracy
