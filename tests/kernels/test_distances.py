from functools import partial

import pytest
import torch

from arpo.errors import InputError
from arpo.kernels import pairwise_distances
from tests.kernels import reference
from tests.kernels.reference import assert_matches


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 1), (1, 1)],
        [(5, 3), (130, 3)],
        [(200, 40), (131, 40)],
        [(2, 1, 17, 9), (3, 33, 9)],
        [(70, 130)],
        [(2, 333, 16)],
        [(9, 2)],
        [(2, 3, 37), (2, 101, 37)],
        [(101, 32), (1, 32)],
        [(7, 45)],
    ],
    ids=str,
)
def test_values_and_gradients_match_differences(device, shapes, squared):
    inputs = [torch.randn(shape, device=device) for shape in shapes]
    ours = partial(pairwise_distances, squared=squared)
    theirs = partial(reference.distances, squared=squared)
    assert_matches(ours, theirs, inputs, 1e-5)
    assert_matches(lambda *a: ours(*a).sum(), lambda *a: theirs(*a).sum(), inputs, 1e-5)


def test_input_with_no_gradient_gives_the_same_distances(device):
    x, y = torch.randn(2, 2, 6, 20, device=device)
    for sets in ([x], [x, y], [x[0], y], [x[0, :, 0]], [x[:, ::2], y], [x, y[:, :0]]):
        with_gradient = pairwise_distances(*(rows.clone().requires_grad_() for rows in sets))
        assert torch.equal(pairwise_distances(*sets), with_gradient)


def test_float64_is_exact_to_rounding(device):
    x, y = torch.randn(2, 70, 21, dtype=torch.float64, device=device)
    assert_matches(pairwise_distances, reference.distances, [x, y], 1e-13)
    assert_matches(
        lambda b: pairwise_distances(x, b), lambda b: reference.distances(x, b), [y], 1e-13
    )


def test_large_neighbouring_values(device):
    x, y = (torch.tensor([[value]], device=device) for value in (512695.0, 512804.0))
    assert pairwise_distances(x, y).item() == 109


def test_a_cloud_far_from_the_origin(device):
    x = torch.randn(256, 64, device=device) + 1000
    assert (pairwise_distances(x) - reference.distances(x)).abs().max() < 1e-4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_set_against_itself(device, metric):
    distances = pairwise_distances(torch.randn(2, 150, 33, device=device) * 7 + 3, metric=metric)
    assert torch.equal(distances, distances.mT)
    assert not distances.diagonal(0, -2, -1).any()
    assert distances.min() >= 0


@pytest.mark.parametrize("width", [2, 48])
@pytest.mark.parametrize(("spread", "gap"), [(1e-2, 1e3), (1e-6, 1e4), (1.0, 10.0)])
def test_tight_clusters_keep_relative_accuracy(device, width, spread, gap):
    x, y = (reference.far_clusters(n, width, spread, gap).to(device) for n in (100, 70))
    for inputs in ([x], [x, y]):
        want = reference.distances(*inputs)
        assert ((pairwise_distances(*inputs) - want).abs() <= 2e-5 * want).all()
        assert_matches(pairwise_distances, reference.distances, inputs, 2e-5)


def test_equal_rows_have_a_finite_gradient(device):
    x = torch.randn(10, 20, device=device)
    x[4] = x[1]
    assert pairwise_distances(x, x.clone())[1, 4] == 0
    assert_matches(pairwise_distances, reference.distances, [x], 1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_stays_in_its_row_and_column(device):
    x, y = torch.randn(2, 12, 20, device=device)
    x[0, 5] = torch.nan
    distances = pairwise_distances(x, y)
    assert distances[0].isnan().all()
    torch.testing.assert_close(distances[1:], reference.distances(x[1:], y).float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast_accumulate_in_float32(device, dtype):
    x = (torch.randn(40, 64, device=device) * 100).to(dtype)  # squares overflow float16
    with torch.autocast(device, dtype=dtype):
        squares = pairwise_distances(x, squared=True)
    torch.testing.assert_close(
        squares, reference.distances(x, squared=True).float(), rtol=1e-5, atol=0
    )


def test_cosine(device):
    def definition(a, b):
        return 1 - torch.cosine_similarity(a[:, None], b[None], dim=-1)

    x = torch.randn(30, 16, device=device)
    y = torch.randn(20, 16, device=device)
    assert_matches(partial(pairwise_distances, metric="cosine"), definition, [x, y], 1e-5)


def test_cosine_of_small_angles_huge_rows_and_zero_rows(device):
    x = torch.tensor([[1e30, 0], [1, 1e-4], [0, 0]], device=device, requires_grad=True)
    distances = pairwise_distances(x, metric="cosine")
    distances.sum().backward()
    assert distances[0].tolist() == pytest.approx([0, 5e-9, 1], rel=1e-4)
    assert x.grad.isfinite().all()


def test_integers_one_feature_and_no_rows():
    assert pairwise_distances(torch.tensor([1, 4])).tolist() == [[0, 3], [3, 0]]
    assert pairwise_distances(torch.ones(0, 3), torch.ones(4, 3)).shape == (0, 4)


def test_bad_input_is_named():
    with pytest.raises(InputError, match=r"\(4, 3\) and \(5, 2\)"):
        pairwise_distances(torch.ones(4, 3), torch.ones(5, 2))
    with pytest.raises(InputError, match="Did you mean 'cosine'"):
        pairwise_distances(torch.ones(4, 3), metric="cosin")
