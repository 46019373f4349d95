"""Independence tests: their false-positive rates and their power."""

import itertools

import pytest
import torch

from arpo.errors import InputError
from arpo.estimators import CORAL, HSIC, independence_penalties
from arpo.estimators._centring import double_centred
from arpo.estimators._testing.grams import _permuted_products

NULL_DRAWS = 1000
# Three standard errors of a rate of 0.05.
SLACK = 3 * (0.05 * 0.95 / NULL_DRAWS) ** 0.5


def rejection_rate(penalty, xs, ys, **options):
    rejections = 0
    for seed, (x, y) in enumerate(zip(xs, ys, strict=True)):
        if penalty.test(x, y, seed=seed, **options).pvalue <= 0.05:
            rejections += 1
    return rejections / len(xs)


def noise(*shape):
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", independence_penalties.names())
def test_permutation_keeps_its_level(name):
    rate = rejection_rate(independence_penalties.create(name), *noise(NULL_DRAWS, 24, 2), draws=19)
    assert rate == pytest.approx(0.05, abs=SLACK)


@pytest.mark.parametrize("name", ["hsic", "cka", "dcor", "mmd", "cross_covariance"])
@pytest.mark.parametrize(
    "options",
    [{"method": "gamma"}, {"method": "wild", "memory": 1, "draws": 99}],
    ids=["gamma", "wild"],
)
def test_the_approximations_keep_their_level(name, options):
    xs, ys = noise(NULL_DRAWS, 80, 2)
    if name == "mmd":
        ys = ys[..., 0] > 0
    rate = rejection_rate(independence_penalties.create(name), xs, ys, **options)
    assert rate == pytest.approx(0.05, abs=SLACK)


@pytest.mark.parametrize(
    "options", [{"draws": 19}, {"method": "gamma"}], ids=["permutation", "gamma"]
)
def test_conditioning_keeps_the_level_under_a_common_cause(options):
    labels = torch.arange(60) % 2
    xs, ys = noise(NULL_DRAWS, 60, 2) + 2 * labels[:, None]
    assert HSIC().test(xs[0], ys[0]).pvalue < 0.01
    assert rejection_rate(HSIC(), xs, ys, given=labels, **options) == pytest.approx(0.05, abs=SLACK)


def test_the_wild_bootstrap_keeps_its_level_on_time_series_where_permutation_does_not():
    series = noise(NULL_DRAWS, 200, 1)
    for t in range(1, 200):
        series[:, :, t] += 0.6 * series[:, :, t - 1]
    assert rejection_rate(HSIC(), *series[:, :200], draws=19) > 0.12
    assert rejection_rate(HSIC(), *series, method="wild", draws=99) == pytest.approx(
        0.05, abs=SLACK
    )


@pytest.mark.parametrize("method", ["permutation", "gamma", "wild"])
def test_uncorrelated_dependence_is_found(method):
    x, e = noise(700, 1)
    y = x.abs() + 0.3 * e
    result = HSIC().test(x, y, method=method, draws=199)
    assert result.pvalue <= 0.01
    assert result.statistic == pytest.approx(HSIC()(x, y).item())


def test_blocked_permuted_products_equal_plain_indexing():
    a, b = (m @ m.T for m in noise(700, 3))
    orders = noise(3, 700)[0].argsort(-1)
    want = torch.stack([(a.double() * b[order][:, order]).sum() for order in orders])
    torch.testing.assert_close(_permuted_products(a, b, orders).double(), want, rtol=1e-4, atol=0.1)


@pytest.mark.parametrize("unbiased", [False, True])
def test_the_fast_permutation_test_ranks_the_penalty_itself(unbiased):
    x, y = noise(6, 3).double()
    penalty = HSIC(unbiased=unbiased)
    values = penalty(x, y[torch.tensor(list(itertools.permutations(range(6))))])
    exact = (values >= values[0] - 1e-12).double().mean().item()
    assert penalty.test(x, y, draws=50_000).pvalue == pytest.approx(exact, abs=0.007)


def test_gamma_has_the_moments_of_all_permutations():
    x, y = noise(6, 2).double()
    a, b = (double_centred(gram) for gram in HSIC().grams(x, y))
    orders = torch.tensor(list(itertools.permutations(range(6))))
    values = (a * b[orders[:, :, None], orders[:, None]]).sum((1, 2))
    mean = values.mean()
    variance = values.var(correction=0)
    want = 1 - torch.distributions.Gamma(mean**2 / variance, mean / variance).cdf(values[0])
    assert HSIC().test(x, y, method="gamma").pvalue == pytest.approx(want.item())


@pytest.mark.parametrize("method", ["permutation", "gamma", "wild"])
def test_a_constant_is_independent_of_everything(method):
    assert HSIC().test(torch.ones(20, 2), noise(20, 2)[0], method=method).pvalue == 1


def test_a_seed_repeats_and_mistakes_are_named():
    x, y = noise(30, 2)
    assert HSIC().test(x, y, seed=1) == HSIC().test(x, y, seed=1) != HSIC().test(x, y, seed=2)
    with pytest.raises(InputError, match='only the "permutation" test'):
        CORAL().test(x, y, method="gamma")
    with pytest.raises(InputError, match="NaN"):
        HSIC().test(x / 0 * 0, y)
