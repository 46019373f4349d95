"""The labels' names as a prior on the class means."""

from dataclasses import replace

import pytest
import torch

from arpo.heads import Rows
from arpo.heads._names import toward_names
from arpo.heads._ridge import Ridge


def drawn(noise, shots, classes=40, width=64):
    """Class means at twice their names plus noise, and rows around those of variance 1."""
    generator = torch.Generator().manual_seed(0)

    def normal(rows):
        return torch.randn(rows, width, generator=generator, dtype=torch.float64)

    names = 0.15 * normal(classes)
    means = 2 * names + noise * normal(classes)
    parts = []
    for count in (shots, 50):
        labels = torch.arange(classes).repeat(count)
        features = means[labels] + normal(len(labels))
        parts.append(Rows(features, labels, labels, 0 * labels, classes, names=names))
    return parts


def accuracy(rows, test):
    said = Ridge(rows).solve(300.0)(test.features).argmax(1)
    return float((said == test.labels).double().mean())


@pytest.mark.parametrize("noise", [0.2, 0.5])
def test_a_name_is_worth_the_ratio_of_the_two_variances(noise):
    rows, _ = drawn(noise, shots=20)
    assert Ridge(rows).name_rows == pytest.approx(1 / noise**2, rel=0.2)


def test_good_names_gain_and_wrong_ones_cost_nothing():
    rows, test = drawn(0.1, shots=3)
    plain = accuracy(replace(rows, names=None), test)
    assert accuracy(rows, test) > plain + 0.15
    assert accuracy(replace(rows, names=-rows.names), test) == plain
    assert accuracy(replace(rows, names=rows.names.roll(1, 0)), test) > plain - 0.02


def test_a_class_with_no_rows_is_left_alone():
    means = torch.tensor([[1.0, 0.2], [-1.0, 0.0], [0.0, 0.0]])
    names = torch.tensor([[1.0, 0.0], [-1.0, 0.0], [5.0, 5.0]])
    moved, _ = toward_names(means, names, torch.tensor([2.0, 2.0, 0.0]), torch.tensor(1.0))
    assert moved[2].tolist() == [0, 0]
    assert moved[0, 1] < 0.11
