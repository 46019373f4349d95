"""How far an attack in training may push a row, in the tasks that have no single margin."""

import math

import pytest
import torch

from arpo.tasks import Task, tasks
from arpo.tasks._spans import _GOLD, _OUTSIDE, _PASSAGE
from arpo.types import NO_TOKEN, Batch


def bare(name):
    return object.__new__(tasks.get(name))  # the losses need no tokeniser


def batch(targets=None, owner=None, answers=None):
    return Batch(None, None, None, None, owner, targets, answers)


def as_a_classifier(scores, right):
    return bare("classification").headroom(torch.tensor([scores]), batch(torch.tensor([right])))


def test_a_regression_may_be_pushed_until_the_mean_is_as_good():
    task = bare("regression")
    rows = batch(torch.tensor([2.0, -2.0, 0.5]))
    logits = torch.tensor([[1.5], [-2.25], [2.0]], requires_grad=True)
    (slopes,) = torch.autograd.grad(task.losses(logits, rows).sum(), logits)
    to_the_boundary = torch.tensor([0.0 - 1.5, -4.0 + 2.25, 0.0])
    assert torch.allclose(task.headroom(logits, rows), slopes[:, 0] * to_the_boundary)


def test_each_token_of_an_answer_is_a_choice_between_it_and_the_rest():
    chances = torch.tensor([[0.9, 0.2, 1.0], [0.7, 1.0, 1.0]])
    answers = torch.tensor([[5, 6, 7], [5, NO_TOKEN, NO_TOKEN]])
    expected = [as_a_classifier([math.log(p), math.log(1 - p)], 0) for p in (0.9, 0.7)]
    room = bare("generation").headroom(chances.log(), batch(answers=answers))
    assert torch.allclose(room, torch.cat([expected[0] / 3, expected[1]]))


def test_each_end_of_a_span_is_a_choice_among_the_tokens_of_all_windows():
    marks = torch.full((3, 3, 2), _PASSAGE)
    marks[:, 0] = _OUTSIDE
    marks[1, 1, 0] = marks[1, 2, 1] = _GOLD  # the second row has no answer
    logits = torch.tensor([[9.0, 1.0, 0.5], [9.0, 3.0, 2.0], [0.0, 1.0, 2.0]])[..., None]
    room = bare("extractive_qa").headroom(
        logits.expand(-1, -1, 2), batch(marks, torch.tensor([0, 0, 1]))
    )
    start = as_a_classifier([1.0, 0.5, 3.0, 2.0], 2)  # its end is wrong already
    assert room.tolist() == pytest.approx([float(start) / 2, 0])


@pytest.mark.parametrize(("untrained", "expected"), [(1.0, [0.75, 0.0]), (None, [0.25, 3.0])])
def test_a_users_task_has_a_limit_too(untrained, expected):
    class Custom(Task):
        untrained_loss = untrained

        def losses(self, logits, batch):
            return logits

    assert Custom(None).headroom(torch.tensor([0.25, 3.0]), batch()).tolist() == expected
