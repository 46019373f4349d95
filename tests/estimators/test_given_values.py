"""Tests and estimates given continuous values."""

import numpy as np
import pytest
import torch

from arpo.errors import InputError, ReliabilityWarning
from arpo.estimators import CORAL, HSIC, KSG, NWJ, estimate_mi, independence_penalties
from benchmarks.independence.cases import CASES
from benchmarks.independence.known_mi import KNOWN


def draw(case, rows, dependent, seed=0):
    return CASES[case](np.random.default_rng(seed), rows, dependent)


@pytest.mark.parametrize("case", ["Post-nonlinear, 1 column", "Waves"])
def test_pvalues_are_uniform_under_a_common_cause(case):
    samples = [draw(case, 150, False, seed) for seed in range(70)]
    x, y, z = map(np.stack, zip(*samples, strict=True))
    pvalues = HSIC().test(x, y, given=z, draws=99).pvalue
    assert (pvalues <= 0.1).double().mean() <= 0.2
    assert float(pvalues.mean()) == pytest.approx(0.5, abs=0.1)
    assert HSIC().test(x[:20], y[:20], method="gamma").pvalue.median() < 0.01


@pytest.mark.parametrize("case", CASES)
def test_a_dependence_beyond_the_common_cause_is_found(case):
    x, y, z = draw(case, 1500, True)
    assert HSIC().test(x, y, given=z, draws=199).pvalue <= 0.02


@pytest.mark.parametrize("name", ["hsic", "cka", "dcor", "mmd", "cross_covariance"])
def test_every_kernel_tells_a_common_cause_from_a_direct_one(name):
    x, y, z = draw("Chain, Gaussian", 400, False)
    penalty = independence_penalties.create(name)
    assert penalty.test(x, y[:, 0] > 0, given=z, method="gamma").pvalue > 0.01
    assert penalty.test(x, z[:, 0] > 0, given=y, method="gamma").pvalue < 1e-3


def test_gamma_agrees_with_the_draws_and_the_units_of_given_do_not_matter():
    x, y, z = draw("Post-nonlinear, 3 columns", 200, False)
    by_draws = HSIC().test(x, y, given=z, draws=4000)
    by_gamma = HSIC().test(x, y, given=z * [1, 1e6, 1e-6] + 100, method="gamma")
    assert by_gamma.statistic == pytest.approx(by_draws.statistic, rel=0.02)
    assert by_gamma.pvalue == pytest.approx(by_draws.pvalue, abs=0.05)


@pytest.mark.parametrize("method", [None, "gamma"])
def test_constants(method):
    x, y, z = draw("Post-nonlinear, 3 columns", 50, True)
    assert HSIC().test(0 * x, y, given=z, method=method).pvalue == 1
    assert HSIC().test(0 * x, 0 * y, given=z, method=method).pvalue == 1
    assert HSIC().test(x, x, given=0 * z, method=method).pvalue < 0.01


@pytest.mark.parametrize("case", KNOWN)
def test_the_default_estimate_is_near_the_closed_form(case):
    x, y, z, mi = KNOWN[case](np.random.default_rng(0), 1000)
    assert estimate_mi(x, y, given=z).value == pytest.approx(mi, abs=0.05 + 0.08 * mi)


@pytest.mark.parametrize("estimator", ["gaussian", "ksg", KSG(neighbours=10)], ids=str)
def test_named_estimators_remove_a_nonlinear_cause(estimator):
    x, y, z, mi = KNOWN["Both follow z²"](np.random.default_rng(0), 1000)
    assert estimate_mi(x, y, estimator, given=z).value == pytest.approx(mi, abs=0.08)


def test_the_gaussian_estimate_conditions_labels_too():
    z, first, second = torch.randn(3, 1000, generator=torch.Generator().manual_seed(0))
    x = z + first > 0
    y = z + second > 0
    assert estimate_mi(x, y, "gaussian").value > 0.04
    assert estimate_mi(x, y, "gaussian", given=z).value < 0.01


def test_a_label_among_many_columns_is_estimated_by_the_chain_rule():
    rng = np.random.default_rng(0)
    x, y, z, mi = KNOWN["A noisy label"](rng, 2000)
    result = estimate_mi(y, x, given=np.hstack([z, rng.normal(size=(2000, 6))]))
    assert (result.estimator, result.bound) == ("infonce", "neither")
    assert result.value == pytest.approx(mi, abs=0.1)


def test_an_estimate_within_small_groups_is_only_a_lower_bound():
    x, noise = torch.randn(2, 300, generator=torch.Generator().manual_seed(0))
    with pytest.warns(ReliabilityWarning, match="share their label"):
        assert estimate_mi(x, x + 0.3 * noise, given=torch.arange(300) // 5).bound == "lower"


def test_mistakes_are_named():
    x, y, z = draw("Waves", 50, False)
    for message, mistake in [
        ("integer labels", lambda: HSIC().test(x, y, given=z, method="permutation")),
        ("HSIC can", lambda: CORAL().test(x, y[:, 0] > 0, given=z)),
        ("each of 50 rows", lambda: HSIC().test(x, y, given=z[1:])),
        ("needs 20 rows", lambda: HSIC().test(x[:9], y[:9], given=z[:9])),
        ("NaN", lambda: HSIC().test(x, y, given=z * np.nan)),
        ("49 rows", lambda: estimate_mi(x, y, given=z[1:])),
        ("name and options", lambda: estimate_mi(x, y, NWJ(1, 1), given=z)),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
