import math

import pytest
import torch

from arpo.kernels import bandwidth, hsic

TO_SIGMA = 1 / math.sqrt(math.log(2))


def exact(x):
    return torch.pdist(x.double().cpu()).quantile(0.5).item() * TO_SIGMA


@pytest.mark.parametrize("shape", [(2, 3), (3, 1), (4, 20), (66, 5), (151, 40)], ids=str)
def test_the_median_is_exact(device, shape):
    x = torch.randn(2, *shape, device=device) + 100
    assert bandwidth(x).tolist() == pytest.approx([exact(item) for item in x], rel=1e-5)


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
def test_constant_input_gives_one_and_no_gradient(device, rule):
    for rows in (1, 11):
        sigma = bandwidth(torch.full((rows, 12), 0.1, device=device, requires_grad=True), rule)
        assert sigma == 1
        assert not sigma.requires_grad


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


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (2, 20), (33, 4), (70, 20)])
def test_a_rule_named_in_hsic_gives_that_bandwidth(rows, width, device):
    x, y = (torch.randn(2, rows, width, device=device, requires_grad=True) for _ in range(2))
    mask = torch.rand(2, rows, device=device) < 0.8
    sigma_y = bandwidth(y, "median", mask=mask)
    for rule_x in ("median", "scott"):
        by_name = hsic(x, y, rule_x, "median", mask=mask).sum()
        by_value = hsic(x, y, bandwidth(x, rule_x, mask=mask), sigma_y, mask=mask).sum()
        torch.testing.assert_close(by_name, by_value)
        for create_graph in (True, False):
            torch.testing.assert_close(
                torch.autograd.grad(by_name, (x, y), create_graph=create_graph),
                torch.autograd.grad(by_value, (x, y), create_graph=create_graph),
            )
