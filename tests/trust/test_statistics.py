"""The statistics, on made-up features, against brute force and closed forms."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, kstest

from arpo.trust import HeldOutAnswers, Novelty, with_spread_of
from arpo.trust._drift import drift_test

WIDTH = 24


def world(seed, classes=4):
    """Returns a function that draws features and their classes."""
    generator = torch.Generator().manual_seed(seed)
    means = torch.randn(classes, WIDTH, generator=generator)
    spreads = torch.linspace(0.2, 1.5, WIDTH)

    def draw(rows):
        labels = torch.randint(classes, (rows,), generator=generator)
        return means[labels] + spreads * torch.randn(rows, WIDTH, generator=generator), labels

    return draw


def test_each_training_distance_is_that_of_a_fit_without_the_row():
    features, labels = world(0)(30)
    labels[0] = 9  # a class of one row
    novelty, _ = Novelty.fit(features, labels)

    x = features.double().numpy()
    y = labels.numpy()

    def scatter_and_means(kept):
        means = {label: x[kept & (y == label)].mean(0) for label in set(y[kept])}
        residuals = x[kept] - np.stack([means[label] for label in y[kept]])
        return residuals.T @ residuals / len(x), np.stack(list(means.values()))

    shrinkage = np.trace(scatter_and_means(np.ones(len(x), bool))[0]) / WIDTH
    expected = []
    for row in range(len(x)):
        scatter, means = scatter_and_means(np.arange(len(x)) != row)
        precision = np.linalg.inv(scatter + shrinkage * np.eye(WIDTH))
        expected.append(min((x[row] - mean) @ precision @ (x[row] - mean) for mean in means))
    np.testing.assert_allclose(novelty.training_distances, sorted(expected), rtol=1e-4)


def test_new_rows_of_the_same_kind_have_an_even_novelty_though_the_features_are_many():
    novelties = []
    for seed in range(60):
        draw = world(seed)
        novelty, _ = Novelty.fit(*draw(60))
        novelties.append(novelty(draw(3)[0]))
    assert kstest(torch.cat(novelties), "uniform").pvalue > 0.01
    assert (novelty(draw(5)[0] + 5) == 1).all()


@pytest.mark.parametrize("features", [torch.eye(3), torch.ones(3, 3)], ids=["apart", "equal"])
def test_one_row_to_a_class_gives_numbers(features):
    novelty, of_rows = Novelty.fit(features, torch.arange(3))
    assert of_rows.isfinite().all()
    assert novelty(features + 100).tolist() == [1, 1, 1]


def test_the_drift_test_keeps_its_level_and_finds_both_kinds_of_change():
    alarms = {"none": 0, "foreign": 0, "shifted": 0}
    for seed in range(200):
        draw = world(seed)
        novelty, _ = Novelty.fit(*draw(300))
        rows = draw(200)[0]
        foreign = torch.cat([rows[:180], 2.5 * rows[180:]])
        for kind, sample in {"none": rows, "foreign": foreign, "shifted": rows + 0.3}.items():
            alarms[kind] += drift_test(novelty, novelty.whiten(sample)).pvalue < 0.05
    assert 2 <= alarms["none"] <= 14
    assert alarms["foreign"] >= 180
    assert alarms["shifted"] >= 180


def test_the_effect_size_is_the_whitened_shift_and_one_repeated_text_is_a_drift():
    draw = world(0)
    novelty, _ = Novelty.fit(*draw(4000))
    shift = torch.full((WIDTH,), 0.5)
    expected = (shift @ novelty.whitener).norm() / novelty.training_distances.median().sqrt()
    drift = drift_test(novelty, novelty.whiten(draw(2000)[0] + shift))
    assert drift.effect_size == pytest.approx(float(expected), rel=0.1)
    assert drift_test(novelty, novelty.whiten(draw(1)[0].expand(50, -1))).pvalue < 1e-6


def answers(confidences, is_right, **columns):
    confidences = torch.as_tensor(confidences, dtype=torch.float64)
    nothing = torch.zeros(len(confidences), dtype=torch.bool)
    usual = {"is_novel": nothing, "is_from_start": nothing, "weights": torch.ones_like(confidences)}
    return HeldOutAnswers(confidences, torch.as_tensor(is_right), **usual | columns)


def test_the_cut_off_of_a_calibrated_model_is_where_the_closed_form_has_it():
    # Confidences even on (0.5, 1) are right (1 + c) / 2 of the time above c.
    generator = torch.Generator().manual_seed(0)
    confidences = 0.5 + torch.rand(20_000, generator=generator) / 2
    held_out = answers(confidences, torch.rand(20_000, generator=generator) < confidences)
    cut_off = held_out.cut_off(0.9)
    assert cut_off.confidence == pytest.approx(0.8, abs=0.02)
    assert cut_off.answered == pytest.approx(0.4, abs=0.04)
    assert held_out.cut_off(0.7) == (0.0, 1.0)


def test_few_rows_promise_nothing_until_the_exact_bound_allows_it():
    for rows in (31, 32):
        held_out = answers(torch.linspace(0.6, 1, rows), [True] * rows)
        bound = binomtest(rows, rows, alternative="greater").proportion_ci(0.9).low
        assert (held_out.cut_off(0.95) is not None) == (bound >= 0.93) == (rows == 32)
    assert "at least 32, and the run has 5" in answers([1] * 5, [True] * 5).why_none_holds(0.95)
    coin = answers(torch.linspace(0.6, 1, 200), torch.arange(200) % 2 == 0)
    assert "not that accurate" in coin.why_none_holds(0.95)


def test_equal_confidences_are_answered_together_or_not_at_all():
    assert answers([1.0] * 200, [True] * 150 + [False] * 50).cut_off(0.95) is None


def test_novel_rows_and_weights_count_as_they_will_in_use():
    confidences = torch.linspace(1, 0.5, 400)
    is_wrong = torch.arange(400) % 10 == 0
    assert answers(confidences, ~is_wrong).cut_off(0.95) is None
    assert answers(confidences, ~is_wrong, is_novel=is_wrong).cut_off(0.95) == (0.0, 0.9)
    light_mistakes = torch.where(is_wrong, 0.1, 1.0).double()
    assert answers(confidences, ~is_wrong, weights=light_mistakes).cut_off(0.95).answered == 1


def test_a_model_that_tuning_made_surer_but_no_better_still_holds_the_accuracy():
    generator = torch.Generator().manual_seed(0)
    chances = 0.5 + torch.rand(21_200, generator=generator).double() / 2
    is_right = torch.rand(21_200, generator=generator) < chances
    too_sure = (3 * chances.logit()).sigmoid()
    validation = too_sure[:200]
    confidences = torch.cat([validation, with_spread_of(chances[200:1200], validation)])
    held_out = answers(confidences, is_right[:1200], is_from_start=torch.arange(1200) >= 200)
    is_answered = too_sure[1200:] >= held_out.cut_off(0.9).confidence
    assert is_right[1200:][is_answered].double().mean() > 0.87
    assert is_right[1200:][too_sure[1200:] >= 0.8].double().mean() < 0.82  # at face value


@pytest.mark.parametrize("accuracy", [0, 1, 95, float("nan")])
def test_an_impossible_accuracy_is_refused(accuracy):
    with pytest.raises(ValueError, match="between 0 and 1"):
        answers([0.9], [True]).cut_off(accuracy)
