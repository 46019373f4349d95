import pytest
import torch

from arpo.data import read_corpus
from arpo.errors import InputError, RunError
from arpo.gate import policies
from arpo.losses import Disentanglement, TermWeights
from arpo.models import PromptedModel
from arpo.perturb import Strategy, operators
from arpo.training import Trainer, TrainingArguments

WEIGHT = 0.3


@pytest.fixture
def new_trainer(tiny_model, toy_files):
    corpus = read_corpus(toy_files[:2])

    def build(balance, weight=WEIGHT, attack=False, **args):
        model = PromptedModel.from_pretrained(
            tiny_model, corpus, tuning="split_prefix", prefix_length=4, closed_form_head=False
        )
        attacks = [operators.create("fgsm", strength=0.1)] if attack else []
        return Trainer(
            model,
            corpus,
            TrainingArguments(**{"steps": 1} | args, ramp=0, keep_best=False, balance=balance),
            disentanglement=Disentanglement(weights=TermWeights(0, 0, 0, weight, 0)),
            strategy=Strategy(attacks),
            gate=policies.create("always"),
            stages=[],
        )

    return build


def gradient_of(trainer):
    weights = trainer.model.trained_parameters().values()
    seen = []

    def step(terms, _):
        seen.append(torch.cat([weight.grad.flatten() for weight in weights]).double())
        return torch.zeros(len(terms) + 1)

    trainer.loop._optimizer.step = step
    trainer.training_step()
    return seen[0]


def test_a_step_follows_equations_55_and_56(new_trainer):
    conflicts = 0
    for seed in range(4):
        args = {"seed": seed, "accumulate": 2}
        task = gradient_of(new_trainer("sum", 0, **args))
        term = (gradient_of(new_trainer("sum", **args)) - task) / WEIGHT
        against = (task @ term).clamp_max(0)
        conflicts += bool(against)
        projected = task - against / (term @ term) * term
        projected += WEIGHT * (term - against / (task @ task) * task)
        reweighted = task / task.norm().sqrt() + WEIGHT * term / term.norm().sqrt()
        for balance, expected in (("pcgrad", projected), ("reweight", reweighted)):
            error = gradient_of(new_trainer(balance, **args)) - expected
            assert error.norm() < 1e-4 * expected.norm()
    assert conflicts


@pytest.mark.parametrize("balance", ["pcgrad", "reweight"])
def test_it_learns_under_attack(new_trainer, balance):
    trainer = new_trainer(balance, 0.02, attack=True, steps=70, lr=0.05)
    trainer.train()
    assert sum(step["task"] for step in trainer.history[-10:]) / 10 < 0.5
    assert "perturbed" in trainer.history[-1]


def test_a_folder_knows_its_balance_and_stores_nothing_for_the_sum(new_trainer, tmp_path):
    new_trainer("sum").train(tmp_path)
    assert '"balance"' not in (tmp_path / "manifest.json").read_text()
    with pytest.raises(RunError, match="balance"):
        new_trainer("pcgrad").train(tmp_path)
    with pytest.raises(InputError, match="pcgrad"):
        TrainingArguments(balance="pcgard")
