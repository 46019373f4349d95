"""What the shared properties leave out: state, batches and weights under compilers and `vmap`."""

import copy

import pytest
import torch

from arpo.benchmarks.test_properties import sample
from arpo.errors import InputError
from arpo.estimators import DV, HSIC, InfoNCE, MIPenalty

LABELS = torch.arange(24) % 3


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def test_a_compiled_estimator_trains_on_labels_as_an_eager_one_does():
    eager = DV(3, 3, critic="bilinear")
    estimator = copy.deepcopy(eager)
    step = compiled(estimator)
    for seed in (0, 1):
        x, _ = sample(2, 24, 3, seed=seed)
        weights = torch.tensor([1.0, -2.0])
        step(x, LABELS).loss.backward(weights)
        eager(x, LABELS).loss.backward(weights)
    torch.testing.assert_close(estimator.state_dict(), eager.state_dict())
    for got, expected in zip(estimator.parameters(), eager.parameters(), strict=True):
        torch.testing.assert_close(got.grad, expected.grad)
    with pytest.raises(InputError, match="labels from 1 to 3"):
        step(x, LABELS + 1)


def test_a_compiled_penalty_has_gradients_in_a_bandwidth_and_in_any_number_of_rows():
    sigma = torch.tensor(2.0, requires_grad=True)
    penalty = HSIC(bandwidth=sigma)
    step = compiled(penalty)
    for rows in (24, 13):
        x, y = sample(2, rows, 3)
        inputs = (x.requires_grad_(), y.requires_grad_(), sigma)
        weights = torch.tensor([1.0, -2.0])
        got = torch.autograd.grad(step(x, y, LABELS[:rows]), inputs, weights)
        expected = torch.autograd.grad(penalty(x, y, LABELS[:rows]), inputs, weights)
        torch.testing.assert_close(got, expected)


def test_compiled_penalties_each_train_their_own_critic():
    x, _ = sample(24, 3)
    x.requires_grad_()
    step = compiled(lambda penalty, rows: 2 * penalty(rows, LABELS))
    for seed in (0, 1):
        penalty = MIPenalty(InfoNCE(3, 3, hidden=8, seed=seed))
        eager = MIPenalty(InfoNCE(3, 3, hidden=8, seed=seed))
        got = torch.autograd.grad(step(penalty, x), x)
        torch.testing.assert_close(got, torch.autograd.grad(2 * eager(x, LABELS), x))
        torch.testing.assert_close(penalty.state_dict(), eager.state_dict())


def test_vmap_cannot_train_a_critic_and_says_what_to_do():
    x, y = sample(2, 24, 3)
    with pytest.raises(InputError, match="steps=0"):
        torch.vmap(MIPenalty(InfoNCE(3, 3)))(x, y)
    penalty = MIPenalty(InfoNCE(3, 3), steps=0)
    torch.testing.assert_close(torch.vmap(penalty)(x, y), penalty(x, y))
