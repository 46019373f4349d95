import dataclasses
from unittest import mock

import pytest
import torch

from arpo.errors import ArpoWarning, TrainingError
from arpo.estimators import CKA
from arpo.evaluation._embedding_attack import merits_under_pgd
from arpo.kernels import _dispatch
from arpo.losses import TermWeights
from arpo.models import PromptedModel, TaskSpec
from arpo.training._rates import head_rate
from tests.support import EVERY_TERM, trainer_of
from tests.support import tune as train


@pytest.fixture
def build(toy_config, tmp_path_factory):
    return lambda settings: trainer_of(
        toy_config | {"out": tmp_path_factory.mktemp("run")} | settings
    )


def test_every_term_is_in_the_loss_and_runs_on_the_kernels(build, monkeypatch):
    backend = _dispatch.implementation(torch.ones(1))
    spies = {
        name: mock.Mock(wraps=getattr(backend, name))
        for name in ("hsic", "distances", "distances_backward")
    }
    for name, spy in spies.items():
        monkeypatch.setattr(backend, name, spy)
    last = train(build(EVERY_TERM | {"train.steps": 2, "gate.name": "always"}))["steps"][-1]
    assert set(last) == {"task", *TermWeights._fields, "perturbed", "pair", "gate"}
    assert all(spy.called for spy in spies.values())


def test_the_backbone_stays_frozen(build):
    trainer = build({"train.steps": 5})
    before = {name: weight.clone() for name, weight in trainer.model.state_dict().items()}
    train(trainer)
    changed = {
        name
        for name, weight in trainer.model.state_dict().items()
        if not torch.equal(weight, before[name])
    }
    assert changed == set(trainer.model.trained_weights())


@pytest.mark.parametrize(
    ("gate", "operators", "cost"),
    [
        ("never", {"pgd": 0.1}, 1),
        ("always", {}, 2),
        ("always", {"fgsm": 0, "pgd": {"strength": 0.1, "steps": 3}}, 4),
        (
            "always",
            {"fgsm": 0, "phrase_swap": {"strength": 0.5, "choose": "worst", "candidates": 2}},
            3,
        ),
        ("always", {"fgsm": 0, "phrase_swap": {"strength": 0.5, "choose": "salient"}}, 2),
    ],
)
def test_cost_counts_the_passes_through_the_backbone(build, gate, operators, cost):
    history = train(build({"train.steps": 4, "gate.name": gate, "strategy.operators": operators}))
    assert history["cost"] == pytest.approx(cost)


def test_perturbation_starts_when_the_gate_opens(build):
    history = train(build({"train.steps": 120}))
    opened = history["gate"][0]["step"]
    are_perturbed = ["perturbed" in step for step in history["steps"][: opened + 1]]
    assert are_perturbed == [False] * (opened - 1) + [True] * 2


def test_training_on_an_attack_withstands_it_better(build):
    def robust(gate):
        trainer = build({"train.steps": 200, "gate.name": gate, "strategy.operators.fgsm": 0.2})
        train(trainer)
        rows = trainer.corpora["main"].validation
        return merits_under_pgd(trainer.predictor("main"), rows, 0.2, steps=5, restarts=1).mean()

    assert robust("always") > robust("never") + 0.1


@pytest.mark.parametrize("term", [*TermWeights._fields, "pair"])
def test_each_term_reaches_the_prefix_through_the_backbone(build, term):
    def statistic(weight):
        trainer = build(
            {f"loss.{term}": weight, "loss.ramp": 0, "gate.name": "always", "train.steps": 40}
        )
        train(trainer)
        predictor = trainer.predictor("main")
        corpus = trainer.corpora["main"]
        features = predictor.features(corpus.validation)
        di = features["invariant"]
        ds = features["specific"]
        labels = predictor.task.targets(corpus.validation)
        domains = torch.tensor([corpus.domains.index(row.domain) for row in corpus.validation])
        cka = CKA(unbiased=True)
        return {
            "invariant": lambda: cka(di, domains),
            "specific": lambda: 1 - cka(ds, domains),
            "orthogonality": lambda: cka(di, ds),
            "contrastive": lambda: 2 - cka(di, labels) - cka(ds, domains),
            "conditional": lambda: cka(di, ds, labels),
            "pair": lambda: 1 - cka(ds, domains),
        }[term]()

    assert statistic(5.0) < 0.9 * statistic(0.0)


def test_a_bad_step_is_skipped_and_a_run_of_them_stops_with_advice(build):
    def poisoned(steps):
        count = iter(range(100))

        def terms(di, *_):
            return {"contrastive": di.sum() * (torch.nan if next(count) in steps else 0)}

        trainer = build({"train.steps": 15})
        losses = trainer.loop.losses
        losses["main"] = dataclasses.replace(losses["main"], disentanglement=terms)
        return trainer

    trainer = poisoned({3})
    with pytest.warns(ArpoWarning, match=r"Skipped 1 step\(s\) in which the contrastive term"):
        train(trainer)
    assert trainer.model.tuning.prefix().isfinite().all()
    with pytest.raises(TrainingError, match=r"contrastive term .* Lower train\.lr"):
        train(poisoned(range(100)))


def test_accumulated_batches_equal_one_large_batch(build):
    def weights(settings):
        trainer = build({"train.steps": 3, "gate.name": "always"} | settings)
        train(trainer)
        return trainer.model.trained_weights()

    split = weights({"train.batch_size": 4, "train.accumulate": 4})
    torch.testing.assert_close(split, weights({}), atol=1e-3, rtol=0)
    small = weights({"train.batch_size": 4})
    prompt = "tuning.prompt_embeddings"
    assert not torch.allclose(split[prompt], small[prompt], atol=1e-2)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {"train.mixed_precision": "bfloat16"}),
        ("bert", {"train.mixed_precision": "float16"}),
        ("llama", {"model.dtype": "bfloat16", "train.checkpointing": True}),
        ("t5", {"model.dtype": "bfloat16", "model.tuning": "lora"}),
    ],
)
def test_half_precision_follows_float32_and_keeps_what_is_trained_in_it(
    build, make_model, family, settings
):
    usual = {
        "model.name": make_model(family),
        "train.steps": 6,
        "gate.name": "always",
        "train.lr": 0.003,
    }
    usual |= EVERY_TERM
    half = build(usual | settings)
    full = build(usual | settings | {"train.mixed_precision": "none", "model.dtype": "float32"})
    start = half.model.trained_weights()
    ours, theirs = ([step["task"] for step in train(trainer)["steps"]] for trainer in (half, full))
    assert ours != theirs
    assert ours == pytest.approx(theirs, rel=0.05)
    assert all(w.dtype == torch.float32 for w in half.model.trained_weights().values())
    assert any((w != start[name]).any() for name, w in half.model.trained_weights().items())


def test_a_head_that_reads_small_values_takes_larger_steps(make_model):
    def stock_model(family):
        spec = TaskSpec("classification", {"labels": ["great", "dull"]})
        return PromptedModel.from_pretrained(make_model(family), spec, closed_form_head=False)

    model = stock_model("bert")
    rates = []
    for size in (0.9, 0.1, 0.0):
        with model.networks[0].classifier.register_forward_pre_hook(
            lambda _, inputs, size=size: torch.full_like(inputs[0], size)
        ):
            rates.append(head_rate(model))
    assert rates == pytest.approx([1, 2.5, 5])
    assert model.tokens_seen == 0
    assert head_rate(stock_model("llama")) == 1
