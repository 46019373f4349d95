"""Rows with sample weights, against scikit-learn and against repeated rows."""

from dataclasses import replace

import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge as SklearnRidge

from arpo.evaluation import fit_temperature
from arpo.heads import Linear, Rows, multi_label_thresholds, refit_change
from arpo.heads._cross_validation import CrossValidation
from arpo.heads._ridge import Ridge
from arpo.heads._scaling import class_scaling, logit_scaling, platt_scaling
from arpo.heads._shares import is_new_domain
from tests.heads.test_head import WIDTH, even, sample


def weighted_and_repeated(rows, counts=None):
    """By default a row counts from 1 to 5 times, by its first feature, which moves any fit."""
    if counts is None:
        counts = (2 + 5 * rows.features[:, 0]).round().clamp(1, 5).long()
    weighted = replace(rows, sample_weights=0.01 * counts.double())
    return weighted, rows[torch.arange(len(rows)).repeat_interleave(counts)]


def test_the_head_is_linear_discriminant_analysis_of_the_repeated_rows():
    rows = replace(sample(even(50, classes=3, domains=1), classes=3), balanced=False)
    weighted, repeated = weighted_and_repeated(rows)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(repeated.features, repeated.labels)
    ours = Ridge(weighted).solve(1e-9)(rows.features).softmax(1)
    torch.testing.assert_close(ours, torch.tensor(peer.predict_proba(rows.features)))


def test_for_several_labels_it_is_weighted_least_squares():
    rows = sample(even(60, domains=1))
    weighted, _ = weighted_and_repeated(replace(rows, targets=(rows.features[:, :2] > 0).double()))
    weights = weighted.sample_weights / weighted.sample_weights.sum()
    peer = SklearnRidge(alpha=2 / WIDTH).fit(rows.features, weighted.targets, weights)
    ours = Ridge(weighted).solve(2)(rows.features)
    torch.testing.assert_close(ours, torch.tensor(peer.predict(rows.features)))


def test_balancing_cross_validation_and_the_refit_take_a_weight_for_copies():
    rows = sample({(0, 0): 90, (0, 1): 20, (1, 0): 30, (1, 1): 60})
    weighted, repeated = weighted_and_repeated(rows)
    head = Ridge(repeated).solve(1.0)
    torch.testing.assert_close(Ridge(weighted).solve(1.0), head)

    ours = CrossValidation(weighted, 0, by_domain=True).run(lambda _, ridge: ridge.solve(1.0))
    theirs = CrossValidation(repeated, 0, by_domain=True).run(lambda _, ridge: ridge.solve(1.0))
    assert ours[:2] == pytest.approx(theirs[:2])

    tuned = Linear(head.weight.roll(1, 0) + head.weight, head.bias)
    copies = round(float(100 * weighted.sample_weights[:170].sum()))
    torch.testing.assert_close(
        refit_change(weighted, 170, tuned(weighted.features), 1.0),
        refit_change(repeated, copies, tuned(repeated.features), 1.0),
    )


def test_calibration_and_thresholds_are_near_those_of_repeated_rows():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(1500, 2, generator=generator).double()
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    flags = torch.bernoulli(logits.sigmoid(), generator=generator)
    counts = torch.where(logits.argmax(1) == labels, 1, 3)
    rows = Rows(logits, labels, labels, 0 * labels, 2)
    weighted, repeated = weighted_and_repeated(rows, counts)
    shares = torch.tensor([0.5, 0.5]).double()
    torch.testing.assert_close(
        class_scaling(weighted, shares, from_logits=True),
        class_scaling(repeated, shares, from_logits=True),
        atol=0.02,
        rtol=0,
    )
    expected = fit_temperature(repeated.features, repeated.targets)
    assert expected > 1.5
    assert fit_temperature(logits, labels, counts.double()) == pytest.approx(expected)

    counts = torch.where((logits[:, 0] < 0) & (flags[:, 0] == 1), 5, 1)
    weighted, repeated = weighted_and_repeated(replace(rows, targets=flags), counts)
    torch.testing.assert_close(platt_scaling(weighted), platt_scaling(repeated), atol=0.02, rtol=0)
    torch.testing.assert_close(
        logit_scaling(weighted, None), logit_scaling(repeated, None), atol=0.02, rtol=0
    )
    thresholds = multi_label_thresholds(logits.sigmoid(), flags, weighted.counts)
    assert thresholds != multi_label_thresholds(logits.sigmoid(), flags, rows.counts)
    assert thresholds == multi_label_thresholds(
        repeated.features.sigmoid(), repeated.targets, repeated.counts
    )


def test_the_weights_say_which_domain_the_source_is():
    rows = sample(even(200))
    unlabelled = sample(even(200, domains=1), seed=1).features
    weights = torch.where(rows.domains == 0, 1.0, 0.001).double()
    assert is_new_domain(rows, unlabelled)
    assert not is_new_domain(replace(rows, sample_weights=weights), unlabelled)
