"""The layers below the tuned ones run once, and change no result."""

import pytest
import torch

from arpo import Example
from arpo.data import read_corpus
from arpo.evaluation import Predictor
from arpo.models import PromptedModel, _lower_layers, layers_of
from arpo.models._lower_layers import StateCache
from arpo.perturb import Strategy, operators
from arpo.training import Trainer, TrainingArguments

ROWS = [Example("great plot"), Example("the cable is dull " * 40), Example("room was lovely")]


@pytest.fixture(scope="module")
def corpus(toy_files):
    return read_corpus(toy_files[0])


def moved(name, corpus, **options):
    model = PromptedModel.from_pretrained(name, corpus, **options)
    generator = torch.Generator().manual_seed(0)
    for weight in model.trained_parameters().values():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return model


@pytest.mark.parametrize("pooling", ["mean", "first"])
@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_cached_states_give_the_logits_and_gradients_of_the_whole_model(
    make_model, corpus, family, pooling
):
    model = moved(make_model(family), corpus, pooling=pooling)
    task = model.tasks["main"]
    batch = task.encode(ROWS)

    def logits_and_gradients():
        logits = model(batch).logits
        weights = [weight for weight in model.trained_parameters().values() if weight.numel()]
        return logits, torch.autograd.grad(logits.square().sum(), weights)

    whole = logits_and_gradients()
    model.cache_lower_states(task.encode(ROWS[:2]))  # so that one row is not cached
    torch.testing.assert_close(logits_and_gradients(), whole, atol=1e-4, rtol=1e-3)


def test_a_training_runs_the_lower_layers_once_for_each_text(tiny_model, corpus):
    model = PromptedModel.from_pretrained(tiny_model, corpus)
    strategy = Strategy([operators.create("fgsm")])
    trainer = Trainer(model, corpus, TrainingArguments(steps=30), strategy=strategy)
    sequences = []
    lowest = next(layers_of(model.body))
    lowest.register_forward_hook(lambda _, inputs, __: sequences.append(len(inputs[0])))
    trainer.train()
    assert any("perturbed" in step for step in trainer.history)
    assert 100 < sum(sequences) < len(corpus.train) + len(corpus.validation) + 20


def test_only_the_top_layers_have_weights_to_train(tiny_model, corpus):
    def tuned_layers(**options):
        model = PromptedModel.from_pretrained(tiny_model, corpus, **options)
        layers = layers_of(model.body)
        return [any(weight.requires_grad for weight in layer.parameters()) for layer in layers]

    assert tuned_layers() == [False, True]
    assert tuned_layers(tuning_options={"layers": 9}) == [True, True]
    assert tuned_layers(closed_form_head=False) == [True, True]


def test_states_beyond_the_memory_go_to_disk_and_come_back(monkeypatch):
    monkeypatch.setattr(_lower_layers, "_MOST_BYTES_IN_MEMORY", 1000)
    cache = StateCache()
    states = {bytes([length]): torch.randn(length, 16) for length in range(1, 20)}
    for key, value in states.items():
        cache[key] = value
        assert torch.equal(cache[b"\x01"], states[b"\x01"])
    assert cache._file._rolled
    assert all(torch.equal(cache[key], value) for key, value in states.items())


def test_what_the_disk_has_no_room_for_is_computed_again(tiny_model, corpus, monkeypatch):
    def logits():
        model = PromptedModel.from_pretrained(tiny_model, corpus)
        Trainer(model, corpus, TrainingArguments(steps=4, keep_best=False)).train()
        (cache,) = model.backbone.lower_states.values()
        return len(cache._places), Predictor.of(model, "main").logits(ROWS)

    every, expected = logits()
    monkeypatch.setattr(_lower_layers, "_MOST_BYTES", 1)
    few, found = logits()
    assert few < every / 2
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-2)
