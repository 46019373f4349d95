import math

import pytest
import torch

from arpo.kernels import bandwidth, hsic
from tests.kernels import reference

TO_SIGMA = 1 / math.sqrt(math.log(2))


def exact(x):
    return torch.pdist(x.double().cpu()).quantile(0.5).item() * TO_SIGMA


@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (4, 20), (66, 5), (151, 40)], ids=str)
def test_the_median_and_its_gradient_are_exact(device, shape):
    x = torch.randn(2, *shape, device=device) + 100
    reference.assert_matches(bandwidth, reference.median_rule, [x], 1e-5)


def test_the_median_of_repeated_distances(device):
    for n in range(4, 12):
        x = torch.arange(float(n), device=device)[:, None]
        assert bandwidth(x).item() == pytest.approx(exact(x))


@pytest.mark.parametrize("rule", ["median", "scott", "silverman"])
def test_a_mask_equals_leaving_the_rows_out(device, rule):
    x = torch.randn(80, 12, device=device)
    x[0] = torch.nan
    mask = (torch.rand(3, 80, device=device) < 0.5) & ~x[:, 0].isnan()
    separately = torch.stack([bandwidth(x[kept], rule) for kept in mask])
    torch.testing.assert_close(bandwidth(x, rule, mask=mask), separately)


def test_ties_do_not_give_zero(device):
    mostly_one_class = (torch.arange(100, device=device) >= 90).float()
    assert bandwidth(mostly_one_class).item() == pytest.approx(TO_SIGMA)


@pytest.mark.parametrize("rule", ["median", "scott", "silverman"])
def test_constant_input_gives_one_and_a_zero_gradient(device, rule):
    for rows in (1, 11):
        x = torch.full((rows, 12), 0.1, device=device, requires_grad=True)
        sigma = bandwidth(x, rule)
        assert sigma == 1
        assert not torch.autograd.grad(sigma, x)[0].any()


def test_the_gradient_passes_through_the_median(device):
    inputs = list(torch.randn(2, 6, 20, device=device))
    reference.assert_matches(
        lambda a, b: hsic(a, b, "median", "median"),
        lambda a, b: reference.hsic(a, b, reference.median_rule(a), reference.median_rule(b)),
        inputs,
        5e-5,
    )


def test_the_gradient_of_one_side_passes_through_the_median_of_its_kept_rows(device):
    x, y = torch.randn(2, 20, 12, device=device)
    mask = torch.arange(20, device=device) % 3 > 0
    y[0] = torch.nan

    def on_kept_rows(b):
        sigmas = reference.median_rule(x[mask]), reference.median_rule(b[mask])
        return reference.hsic(x[mask], b[mask], *sigmas)

    reference.assert_matches(
        lambda b: hsic(x, b, "median", "median", mask=mask), on_kept_rows, [y], 5e-5
    )


@pytest.mark.parametrize("rule", ["median", "scott", "silverman"])
@pytest.mark.parametrize("case", ["tied distances", "sampled rows"])
def test_under_a_rule_the_scale_of_the_input_has_no_gradient(rule, case):
    x = torch.randint(3, (40, 2)) if case == "tied distances" else torch.randn(1100, 2)
    scale = torch.tensor(1.7, dtype=torch.float64, requires_grad=True)
    value = hsic(x.double() * scale, x[:, 0].double().square(), rule, rule, normalize=True)
    assert abs(torch.autograd.grad(value, scale)[0]) < 1e-10


def test_many_rows_use_a_sample_that_periodic_data_does_not_fool():
    x = torch.randn(10_240, 16)
    x[::10] *= 20
    want = exact(x[torch.randperm(len(x))[:4000]])
    assert bandwidth(x).item() == pytest.approx(want, rel=0.03)
    mask = torch.stack([torch.arange(len(x)) % 10 == 0, torch.arange(len(x)) < 50])
    assert bandwidth(x, mask=mask).tolist() == pytest.approx(
        [exact(x[kept]) for kept in mask], rel=1e-5
    )


def test_rules_of_thumb_match_their_one_dimensional_forms():
    x = torch.randn(500) * 3
    assert bandwidth(x, "scott").item() == pytest.approx(x.std().item() * 500**-0.2)
    assert bandwidth(x, "silverman").item() == pytest.approx(
        1.0592 * x.std().item() * 500**-0.2, rel=1e-4
    )


@pytest.mark.parametrize(
    ("rows", "width", "rule_x"),
    [(1, 3, "median"), (2, 20, "median"), (33, 4, "scott"), (70, 20, "median")],
)
def test_a_rule_named_in_hsic_gives_that_bandwidth(rows, width, rule_x, device):
    x, y = (torch.randn(2, rows, width, device=device, requires_grad=True) for _ in range(2))
    mask = torch.rand(2, rows, device=device) < 0.8
    sigma_x = bandwidth(x, rule_x, mask=mask)
    sigma_y = bandwidth(y, "median", mask=mask)
    by_name = hsic(x, y, rule_x, "median", mask=mask).sum()
    by_value = hsic(x, y, sigma_x, sigma_y, mask=mask).sum()
    torch.testing.assert_close(by_name, by_value)
    expected = torch.autograd.grad(by_value, (x, y))
    for create_graph in (True, False):
        got = torch.autograd.grad(by_name, (x, y), create_graph=create_graph)
        torch.testing.assert_close(got, expected)
