import pytest
import torch

from arpo.errors import InputError
from arpo.kernels import negatives_logsumexp
from tests.kernels.reference import assert_matches


def definition(x, y):
    """Goes row by row, and leaves the row's partner out of y."""
    log_sums = []
    for i in range(x.shape[-2]):
        negatives = torch.cat([y[..., :i, :], y[..., i + 1 :, :]], -2)
        log_sums.append((x[..., i, None, :] * negatives).sum(-1).logsumexp(-1))
    return torch.stack(log_sums, -1)


@pytest.mark.parametrize(
    "shapes",
    [[(2, 1), (2, 1)], [(2, 65, 32), (2, 65, 32)], [(130, 5), (2, 203, 5)], [(9, 70), (70, 70)]],
    ids=str,
)
def test_values_and_gradients_match_the_definition(device, shapes):
    inputs = [torch.randn(shape, device=device) for shape in shapes]
    assert_matches(negatives_logsumexp, definition, inputs, 1e-5)


def test_float64_is_exact_to_rounding_and_a_set_may_meet_itself(device):
    x = torch.randn(70, 21, dtype=torch.float64, device=device)
    assert_matches(lambda a: negatives_logsumexp(a, a), lambda a: definition(a, a), [x], 1e-13)


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_in_the_hundreds_neither_overflow_nor_vanish(device, sign):
    x, y = torch.rand(2, 70, 8, device=device) + 7
    assert_matches(negatives_logsumexp, definition, [x, sign * y], 1e-4)


def test_autocast_leaves_it_in_float32(device):
    x, y = torch.randn(2, 20, 16, device=device)
    with torch.autocast(device, dtype=torch.bfloat16):
        assert_matches(negatives_logsumexp, definition, [x, y], 1e-5)


def test_nan_reaches_the_rows_that_it_is_a_negative_of(device):
    x, y = torch.randn(2, 70, 4, device=device)
    y[3, 0] = torch.nan
    assert negatives_logsumexp(x, y).isnan().tolist() == [row != 3 for row in range(70)]


def test_too_few_rows_are_named():
    with pytest.raises(InputError, match=r"\(5, 3\) and \(4, 3\)"):
        negatives_logsumexp(torch.ones(5, 3), torch.ones(4, 3))
