"""The parts of the CIFAR benchmark that its figures rest on."""

import pytest
import torch

from benchmarks.distill.preferences import TargetedPreferences, soft_targets
from benchmarks.distill.teacher import Remembering


def test_a_target_lies_between_two_wrong_classes():
    places = torch.tensor([0.0, 0.25, 0.5, 0.875])
    labels = torch.tensor([2, 2, 0, 1])
    targets = soft_targets(places, labels, order=torch.tensor([2, 0, 3, 1]))
    expected = [[1, 0, 0, 0], [0.5, 0, 0, 0.5], [0, 0, 0, 1], [0.25, 0, 0, 0.75]]
    assert targets.tolist() == expected


def test_the_preferences_spread_a_batch_over_the_wrong_classes():
    torch.manual_seed(0)
    images = torch.full((60, 5), 0.5)
    labels = torch.zeros(60, dtype=torch.long)
    attacked = TargetedPreferences(radius=0.1)(images, labels, student=lambda pixels: pixels)
    raised = (attacked > 0.59).sum(0).tolist()
    # Of the line through four classes, the ends have a neighbour on one side only.
    assert raised[0] == 0
    assert sorted(raised[1:]) == pytest.approx([20, 20, 40, 40], abs=2)


def test_the_teacher_remembers_a_batch_and_still_gives_gradients():
    layer = torch.nn.Linear(3, 2)
    calls = []
    layer.register_forward_hook(lambda *_: calls.append(1))
    teacher = Remembering(layer)
    first, second = torch.rand(2, 4, 3)
    with torch.no_grad():
        answers = [teacher(batch) for batch in (first, second, first.clone())]
    assert len(calls) == 2
    for answer, batch in zip(answers, (first, second, first), strict=True):
        torch.testing.assert_close(answer, batch @ layer.weight.T + layer.bias)

    teacher(first.requires_grad_()).sum().backward()
    torch.testing.assert_close(first.grad, layer.weight.sum(0).expand(4, 3))
