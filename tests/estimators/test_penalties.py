"""Values against other libraries and closed forms, in float64."""

import math

import ckatorch.core
import numpy as np
import pytest
import torch

from arpo.errors import InputError
from arpo.estimators import (
    CKA,
    CORAL,
    HSIC,
    MMD,
    BlockHSIC,
    CrossCovariance,
    DistanceCorrelation,
    IndependencePenalty,
)
from tests.kernels import reference
from tests.peers import dcor, hyppo


@pytest.fixture
def pair():
    x, noise = torch.randn(
        2, 61, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )
    return x, (x.sin() + 0.5 * noise)[:, :3]


def close(got, want):
    assert float(got) == pytest.approx(float(want), abs=1e-6, rel=1e-6)


def median(x):
    return torch.pdist(x).quantile(0.5).item()


def test_the_default_is_biased_rbf_with_the_median_rule(pair):
    sigmas = [median(rows) / math.sqrt(math.log(2)) for rows in pair]
    assert HSIC()(*pair).item() == pytest.approx(reference.hsic(*pair, *sigmas).item(), rel=1e-10)


@pytest.mark.parametrize("unbiased", [False, True])
def test_hyppo(pair, unbiased):
    """hyppo's sigma is x's median distance, on both sides. It returns the biased form's root."""
    ours = HSIC(bandwidth=median(pair[0]), unbiased=unbiased, normalize=True)(*pair)
    theirs = hyppo.independence.Hsic(bias=not unbiased).statistic(*(rows.numpy() for rows in pair))
    close(ours if unbiased else ours.sqrt(), theirs)


def test_dcor(pair):
    arrays = [rows.numpy() for rows in pair]
    close(DistanceCorrelation()(*pair), dcor.distance_correlation(*arrays))
    close(
        DistanceCorrelation(unbiased=True, squared=True)(*pair),
        dcor.u_distance_correlation_sqr(*arrays),
    )
    close(
        MMD("distance")(pair[0][:20], pair[0][20:] + 1),
        dcor.energy_distance(arrays[0][:20], arrays[0][20:] + 1),
    )


@pytest.mark.parametrize("unbiased", [False, True])
def test_ckatorch(pair, unbiased):
    """ckatorch's sigma is the lower median of the whole distance matrix, diagonal included."""
    close(CKA(unbiased=unbiased)(*pair), ckatorch.core.cka_base(*pair, unbiased=unbiased))
    sigmas = tuple(torch.cdist(rows, rows).median() for rows in pair)
    close(
        CKA("rbf", sigmas, unbiased)(*pair),
        ckatorch.core.cka_base(*pair, kernel="rbf", unbiased=unbiased),
    )


@pytest.mark.parametrize("unbiased", [False, True])
def test_mmd_is_the_distance_between_kernel_means(pair, unbiased):
    a = pair[0][:21]
    b = pair[0][21:] + 0.5
    gram = reference.gram(torch.cat([a, b]), "rbf", 2.0)

    def within(block):
        n = len(block)
        return (block.sum() - n) / (n * (n - 1)) if unbiased else block.mean()

    want = within(gram[:21, :21]) + within(gram[21:, 21:]) - 2 * gram[:21, 21:].mean()
    penalty = MMD(bandwidth=2.0, unbiased=unbiased)
    close(penalty(a, b), want)
    close(penalty(torch.cat([a, b]), torch.arange(61) >= 21), want)


def test_coral_and_cross_covariance_match_numpy(pair):
    x, y = pair
    a = x[:25]
    b = x[25:] * 2
    close(CORAL()(a, b), np.square(np.cov(a.numpy().T) - np.cov(b.numpy().T)).sum() / 100)
    close(CrossCovariance()(x, y), np.square(np.cov(x.numpy().T, y.numpy().T)[:5, 5:]).sum())


def test_conditioning_on_labels_averages_the_groups_that_are_large_enough(pair):
    x, y = pair
    labels = torch.tensor([5] * 20 + [9] * 38 + [2] * 3)
    penalty = HSIC(unbiased=True, normalize=True)
    close(
        penalty(x, y, labels),
        (20 * penalty(x[:20], y[:20]) + 38 * penalty(x[20:58], y[20:58])) / 58,
    )


def test_small_labels_are_pooled_into_one_covariance_within_labels(pair):
    x, y = pair
    labels = torch.arange(61) * 2 // 5  # labels of 2 and 3 rows, and a last one of 1
    products = []
    for label in range(24):
        a = x[labels == label]
        b = y[labels == label]
        products.append((a - a.mean(0)).T @ (b - b.mean(0)))
    products = torch.stack(products).flatten(1)
    degrees = labels.bincount()[:24].double() - 1
    close(HSIC("linear")(x, y, labels), (products.sum(0) / degrees.sum()).square().sum())
    precomputed = HSIC("precomputed")(x @ x.T, y @ y.T, labels)
    close(precomputed, HSIC("linear")(x, y, labels))
    between_labels = (products @ products.T).triu(1).sum() / degrees.outer(degrees).triu(1).sum()
    close(HSIC("linear", unbiased=True)(x, y, labels), between_labels)


def test_pooled_labels_average_zero_where_only_the_label_is_shared():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(30) * 2 // 5
    means = 2 * torch.randn(400, 12, 2, generator=generator)[:, labels]
    a, b = torch.randn(2, 400, 30, 2, generator=generator)
    penalty = HSIC(unbiased=True, normalize=True)
    assert penalty(means + a, means + b).mean() > 0.4
    assert penalty(means + a, means + b, labels).mean().abs() < 0.02
    assert penalty(means + a, means + a + 0.3 * b, labels).mean() > 0.6

    label_only = means[0].clone().requires_grad_()
    value = penalty(label_only, b[0], labels)
    assert value == 0
    assert not torch.autograd.grad(value, label_only)[0].any()


def test_two_samples_are_compared_within_the_labels_that_they_share(pair):
    a = pair[0][:30]
    b = pair[0][30:60] + 1
    halves = (MMD()(a[:15], b[:15]) + MMD()(a[15:], b[15:])) / 2
    close(MMD()(a, b, torch.arange(30) // 15), halves)


def test_the_unbiased_penalty_is_zero_on_three_rows_and_reaches_its_weights(pair):
    penalty = HSIC(bandwidth=torch.nn.Parameter(torch.tensor(2.0)), unbiased=True, normalize=True)
    value = penalty(pair[0][:3], pair[1][:3])
    value.backward()
    assert value == 0
    assert penalty.bandwidth_x.grad == 0


def test_a_penalty_that_only_knows_features_takes_labels(pair):
    class MeanProduct(IndependencePenalty):
        def compute(self, x, y):
            return (x.mT @ y).square().mean((-2, -1))

    x = pair[0]
    labels = torch.arange(61) % 3 * 7
    sums = torch.stack([x[labels == label].sum(0) for label in (0, 7, 14)])
    close(MeanProduct()(x, labels), sums.square().mean())
    close(MeanProduct()(labels, x), sums.square().mean())
    assert 0 < MeanProduct().test(x, labels, draws=9).pvalue <= 1


def test_conditioning_on_values_removes_a_common_cause_and_keeps_a_direct_link():
    cause, a, b = torch.randn(3, 400, 1, generator=torch.Generator().manual_seed(0))
    x = cause + 0.3 * a
    y = cause.tanh() + 0.3 * b
    penalty = HSIC(normalize=True)
    assert penalty(x, y) > 0.5
    assert penalty(x, y, cause) < 0.03
    assert penalty(x, y + 0.6 * a, cause) > 0.3
    assert torch.autograd.grad(penalty(x.requires_grad_(), y, cause), x)[0].abs().sum() > 0


def test_blocks_estimate_the_full_statistic_even_on_sorted_rows():
    labels = torch.arange(3001) // 1500
    x = torch.randn(3001, 4, generator=torch.Generator().manual_seed(0)) + labels[:, None]
    assert BlockHSIC()(x, labels).item() == pytest.approx(
        HSIC(unbiased=True)(x, labels).item(), rel=0.05
    )


def test_blocks_take_a_million_rows():
    x, y = torch.randn(2, 1_000_000, 2, generator=torch.Generator().manual_seed(0))
    independent = BlockHSIC()(x, y)
    dependent = BlockHSIC()(x.requires_grad_(), x.detach().abs())
    assert dependent > 100 * independent.abs()
    assert torch.autograd.grad(dependent, x)[0].isfinite().all()


def test_the_unbiased_normalised_form_reads_zero_where_the_biased_one_reads_one():
    x, y = torch.randn(2, 32, 768, generator=torch.Generator().manual_seed(0))
    assert HSIC(normalize=True)(x, y) > 0.9
    assert HSIC(normalize=True, unbiased=True)(x, y).abs() < 0.15


def test_a_parameter_as_bandwidth_is_learnt(pair):
    penalty = HSIC(bandwidth=(torch.nn.Parameter(torch.tensor(2.0)), 1.0))
    penalty(*pair).backward()
    (sigma,) = penalty.parameters()
    slope = (reference.hsic(*pair, 2.001) - reference.hsic(*pair, 1.999)) / 0.002
    assert sigma.grad.item() == pytest.approx(slope.item(), rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HSIC(kernel="gaussian"), "Unknown kernel"),
        (lambda: HSIC(bandwidth="medain"), "Did you mean 'median'"),
        (lambda: HSIC(bandwidth=0), "positive"),
        (lambda: HSIC(unbiased=True).test(torch.ones(3, 2), torch.ones(3, 2)), r"\(3, 2\)"),
        (lambda: HSIC()(torch.ones(5, 2), torch.ones(5, 2, dtype=int)), "call .float"),
        (lambda: MMD()(torch.ones(5, 2), torch.ones(5, 3)), "same features"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
