"""Tests from low-rank features, and the inputs and kernels that a test takes."""

import copy
import functools

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from arpo.errors import InputError, ReliabilityWarning
from arpo.estimators import CORAL, HSIC, MMD, BlockHSIC, DistanceCorrelation, independence_penalties


def noise(*shape):
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))


def gaussian(first, second):
    return torch.exp(-(first[:, None] - second).square().sum(-1) / 2)


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.values = max(self.values, result.numel())
        return result


@pytest.mark.parametrize("name", ["hsic", "cka", "dcor", "mmd", "cross_covariance"])
def test_features_give_the_statistic_and_pvalue_of_the_full_matrices(name):
    x, y = noise(300, 2)
    y = y + 0.1 * x
    if name == "mmd":
        y = y[:, 0] > 0
    test = functools.partial(independence_penalties.create(name).test, x, y, method="gamma")
    full = test()
    reduced = test(rank=100)
    assert reduced.statistic == full.statistic
    assert reduced.observed != full.observed
    assert reduced.observed == pytest.approx(full.observed, rel=0.15 if name == "dcor" else 0.01)
    assert reduced.pvalue == pytest.approx(full.pvalue, rel=0.05)


@pytest.mark.parametrize("options", [{}, {"method": "wild", "memory": 1}], ids=str)
def test_features_keep_the_level(options):
    xs, ys = noise(200, 60, 2)
    ys[:, 0] *= 30
    pvalues = [
        HSIC().test(x, y, rank=4, draws=19, seed=seed, **options).pvalue
        for seed, (x, y) in enumerate(zip(xs, ys, strict=True))
    ]
    assert np.mean(np.array(pvalues) <= 0.1) == pytest.approx(0.1, abs=0.06)
    assert np.mean(pvalues) == pytest.approx(0.525, abs=0.06)


@pytest.mark.parametrize("case", ["permutation", "gamma", "wild", "labels", "values", "function"])
def test_many_rows_never_make_a_square_matrix(case):
    n = 6000
    x, e = noise(n, 1)
    options = {"method": case}
    if case in ("labels", "values", "function"):
        options = {"given": {"labels": torch.arange(n) % 2, "values": e.flip(0)}.get(case)}
    penalty = HSIC(gaussian if case == "function" else "rbf")
    # Under the mode, the penalty's own value would leave the fused kernel.
    penalty.forward = lambda *inputs: torch.zeros(())
    with LargestTensor() as largest:
        result = penalty.test(x, 0.2 * x.abs() + e, draws=49, **options)
    assert result.pvalue <= 0.02
    assert largest.values < n * n / 8


def test_features_find_a_rare_label_and_see_past_outliers():
    x, y = noise(5000, 1)
    rare = x[:, 0] > 3.1
    assert 2 <= rare.sum() <= 10
    assert HSIC().test(x, rare, draws=99).pvalue == 0.01
    heavy = x / y.flip(0) ** 3
    assert HSIC().test(heavy, heavy.sign() + 3 * y, draws=99, rank=8).pvalue == 0.01


@pytest.mark.parametrize("method", ["permutation", "gamma", "wild"])
def test_a_constant_has_no_features(method):
    result = HSIC().test(torch.ones(50), noise(50, 2)[0], rank=4, method=method, draws=9)
    assert result.pvalue == 1


def test_the_null_draws_are_on_the_scale_of_hsic_and_give_the_pvalue():
    x, y = noise(50, 2)
    result = HSIC().test(x, y)
    shuffled = HSIC()(x, y[noise(1000, 50)[0].argsort(-1)]).double()
    assert result.observed == pytest.approx(result.statistic, rel=1e-4)
    assert float(result.null.mean()) == pytest.approx(float(shuffled.mean()), rel=0.06)
    assert result.pvalue == (1 + int((result.null >= result.observed).sum())) / 1001
    assert HSIC().test(x, y, method="gamma").null is None


def test_the_result_is_still_a_pair():
    result = HSIC().test(*noise(20, 2), draws=9)
    statistic, pvalue = result
    assert result._asdict() == {"statistic": statistic, "pvalue": pvalue}
    assert torch.equal(copy.deepcopy(result).null, result.null)


def test_series_and_frames_are_read_by_their_values():
    x, y = noise(60, 2).double()
    labels = (y[:, 0] > 0).long()
    names = pd.Series(np.array(["no", "yes"])[labels])
    test = functools.partial(HSIC().test, draws=19)
    assert test(pd.DataFrame(x.numpy()), pd.Series(y[:, 0].numpy())) == test(x, y[:, 0])
    assert test(x.numpy()[::-1], names[::-1].astype("category")) == test(x.flip(0), labels.flip(0))
    mixed = pd.DataFrame({"number": y[:, 1].numpy(), "name": names})
    as_numbers = torch.stack([y[:, 1], 1 - labels, labels], 1)
    assert test(x, mixed) == test(x, as_numbers)
    assert test(x[:, 0], x[:, 1], given=mixed) == test(x[:, 0], x[:, 1], given=as_numbers)
    ids = pd.Series(10**12 + np.arange(60))
    assert DistanceCorrelation().test(ids, 2 * ids, draws=9).statistic == pytest.approx(1)
    with pytest.raises(InputError, match="missing"):
        test(x, names.where(names == "no"))


def test_a_test_says_when_most_rows_are_left_out():
    x, y = noise(40, 2)
    groups = torch.arange(40).clamp_min(9)
    with pytest.warns(ReliabilityWarning, match="Only 10 of 40 rows"):
        result = HSIC().test(x, y, given=groups)
    assert result == HSIC().test(x[:10], y[:10])


@pytest.mark.parametrize("options", [{}, {"unbiased": True, "normalize": True}], ids=str)
@pytest.mark.parametrize("given", [None, torch.arange(40) % 2], ids=["plain", "labels"])
def test_a_function_or_a_matrix_equals_the_built_in_kernel(options, given):
    x, y = noise(3, 40, 2).double().unbind()
    x.requires_grad_()
    matrices = torch.stack([gaussian(rows, rows) for rows in x])
    built_in = HSIC(bandwidth=1.0, **options)
    value = built_in(x, y, given)
    gradient = torch.autograd.grad(value.sum(), x)
    tested = built_in.test(x, y, given=given, draws=19)
    for kernel, inputs in [(gaussian, x), (("precomputed", "rbf"), matrices)]:
        penalty = HSIC(kernel, 1.0, **options)
        custom = penalty(inputs, y, given)
        torch.testing.assert_close(custom, value)
        torch.testing.assert_close(torch.autograd.grad(custom.sum(), x), gradient)
        torch.testing.assert_close(penalty.test(inputs, y, given=given, draws=19), tested)


@pytest.mark.parametrize("case", ["rank", "given"])
def test_features_come_from_a_function_or_a_matrix_too(case):
    x, y = noise(100, 1).double().numpy()
    options = {"method": "gamma", case: {"rank": 20, "given": x[::-1]}[case]}
    expected = pytest.approx(HSIC(bandwidth=1.0).test(x, y, **options).pvalue, rel=1e-3)
    kernel = functools.partial(rbf_kernel, gamma=0.5)
    assert HSIC(kernel).test(x, y, **options).pvalue == expected
    assert HSIC("precomputed").test(kernel(x), kernel(y), **options).pvalue == expected


def test_mistakes_with_kernels_and_ranks_are_named():
    x, y = noise(10, 2)
    for message, mistake in [
        (r"\(n, n\) matrix", lambda: HSIC("precomputed").test(x, y)),
        ("symmetric", lambda: HSIC("precomputed").test(*noise(10, 10))),
        (r"\(n, m\) values", lambda: HSIC(torch.mul).test(x, y)),
        ("built-in", lambda: BlockHSIC(gaussian)),
        ("no precomputed", lambda: MMD("precomputed")),
        ("rank must", lambda: HSIC().test(x, y, rank=0)),
        ("no rank", lambda: CORAL().test(x, y, rank=4)),
    ]:
        with pytest.raises(InputError, match=message):
            mistake()
