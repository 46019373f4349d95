import pytest
import torch

from arpo.errors import InputError
from arpo.kernels import count_neighbours, nearest_neighbours
from tests.kernels import reference

metrics = pytest.mark.parametrize("metric", ["euclidean", "chebyshev"])


def exact(x, y=None, *, metric):
    if metric == "euclidean":
        return reference.distances(x, y)
    other = x if y is None else y
    return (x.double()[..., :, None, :] - other.double()[..., None, :, :]).abs().amax(-1)


@metrics
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shapes", "k"),
    [
        ([(1, 1), (1, 1)], 1),
        ([(2, 150, 3)], 6),
        ([(70, 21), (2, 133, 21)], 70),
        ([(131, 70)], 4),
    ],
    ids=str,
)
def test_the_nearest_and_the_counts_match_all_distances(device, shapes, k, dtype, metric):
    sets = [torch.randn(shape, dtype=dtype, device=device) + 100 for shape in shapes]
    matrix = exact(*sets, metric=metric)
    ordered = matrix.sort(-1).values
    distances, indices = nearest_neighbours(*sets, k=k, metric=metric)
    tolerance = {"rtol": 100 * torch.finfo(dtype).eps, "atol": 0}
    torch.testing.assert_close(distances.double(), ordered[..., :k], **tolerance)
    torch.testing.assert_close(matrix.gather(-1, indices), ordered[..., :k], **tolerance)
    assert (indices.sort(-1).values.diff() > 0).all()

    radius = (ordered[..., k - 1] + 0.3).to(dtype)
    counts = count_neighbours(*sets, radius=radius, metric=metric)
    assert (counts >= (matrix < radius[..., None] * (1 - 1e-5)).sum(-1)).all()
    assert (counts <= (matrix < radius[..., None] * (1 + 1e-5)).sum(-1)).all()


@metrics
def test_a_row_at_the_radius_does_not_count(device, metric):
    x = torch.randn(100, 20, device=device)
    fifth = nearest_neighbours(x, k=5, metric=metric).distances[:, -1]
    assert (count_neighbours(x, radius=fifth, metric=metric) == 4).all()
    assert not count_neighbours(x, radius=0.0, metric=metric).any()


def test_neighbours_within_tight_clusters(device):
    x = reference.far_clusters(100, 24).to(device)
    want = reference.distances(x).topk(3, largest=False).values
    got = nearest_neighbours(x, k=3).distances
    torch.testing.assert_close(got.double(), want, rtol=1e-5, atol=0)


@metrics
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("width", [2, 70])
def test_a_bad_row_is_nobodys_neighbour(device, width, bad, metric):
    x = torch.tensor([0.0, 1, 5], device=device)[:, None].repeat(1, width)
    x[1, 0] = bad
    distances, indices = nearest_neighbours(x, k=3, metric=metric)
    assert indices.tolist() == [[0, 2, -1], [-1, -1, -1], [2, 0, -1]]
    assert torch.equal(distances.isinf(), indices < 0)
    assert count_neighbours(x, radius=torch.inf, metric=metric).tolist() == [2, 0, 2]


def test_vmap_and_compile_equal_eager():
    def both(rows):
        distances, indices = nearest_neighbours(rows, k=3, metric="chebyshev")
        return distances, indices, count_neighbours(rows, radius=1.1 * distances[..., -1])

    x = torch.randn(2, 20, 3)
    torch.testing.assert_close(torch.vmap(both)(x), both(x))
    torch.testing.assert_close(torch.compile(both, fullgraph=True, backend="aot_eager")(x), both(x))


def test_no_rows():
    assert nearest_neighbours(torch.ones(0, 3), torch.ones(4, 3), k=2).indices.shape == (0, 2)
    assert count_neighbours(torch.ones(2, 3), torch.ones(0, 3), radius=1.0).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nearest_neighbours(torch.ones(4, 3), k=5), r"\(4, 3\), got 5"),
        (lambda: nearest_neighbours(torch.ones(4, 3), k=0), "from 1"),
        (lambda: nearest_neighbours(torch.ones(4, 3), metric="chebychev"), "mean 'chebyshev'"),
        (lambda: nearest_neighbours(torch.ones(4, 3), torch.ones(4, 2)), "equally many features"),
        (lambda: count_neighbours(torch.ones(4, 3), radius=torch.ones(3)), "does not broadcast"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
