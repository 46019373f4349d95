from functools import cache, partial

import pytest
import torch

from arpo.benchmarks._timing import duration, interleaved, ratios, with_backward
from arpo.estimators import CKA, HSIC
from arpo.kernels import hsic, pairwise_distances
from benchmarks.rivals import eager_hsic, eager_median

SHAPES = [(1, 32, 384), (1, 32, 768), (64, 128, 64), (1, 256, 768)]
SHAPES += [(1, 1024, 768), (1, 4096, 16), (1, 4096, 128)]


def name(shape):
    return " x ".join(map(str, shape))


def dependent(shape, device):
    x = torch.randn(shape, device=device)
    return x.requires_grad_(), (x.detach() + torch.randn_like(x)).requires_grad_()


@cache
def peak_rate(device):
    """Multiply-adds a second in a large float32 product, by the fastest routine torch has."""
    a = torch.randn(2048, 2048, device=device)
    routines = {"mm": lambda: a @ a}
    if device == "cpu" and torch.backends.mkldnn.is_available():
        routines["onednn"] = lambda: torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], "")
    return 2048**3 / min(interleaved(routines).values())


def limit(multiply_adds, device):
    return {"Products alone": duration(multiply_adds / peak_rate(device))}


@pytest.mark.parametrize("shape", SHAPES, ids=name)
def test_hsic(shape, device, race, record):
    (batch, n, d), (x, y) = shape, dependent(shape, device)
    sigmas = {"sigma_x": d**0.5, "sigma_y": (2 * d) ** 0.5}
    torch.compiler.reset()
    functions = {
        "arpo": hsic,
        "Eager": eager_hsic,
        "Compiled": torch.compile(eager_hsic, dynamic=False),
    }
    calls = {key: with_backward(partial(f, **sigmas), x, y) for key, f in functions.items()}
    for ours, theirs in zip(calls["arpo"](), calls["Eager"](), strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()
    # For each variable: half a Gram matrix, and one full product for the gradient.
    row = (
        {"batch x n x d": name(shape)} | ratios(race(calls)) | limit(3 * batch * n * n * d, device)
    )
    record(f"HSIC, forward and backward, given bandwidths, {device}", row)


@pytest.mark.parametrize("shape", SHAPES, ids=name)
def test_hsic_with_the_median_rule(shape, device, race, record):
    x, y = dependent(shape, device)

    def eager(a, b):
        return eager_hsic(a, b, eager_median(a), eager_median(b))

    sigma = shape[-1] ** 0.5
    functions = {"arpo": HSIC(), "Eager": eager, "given": lambda a, b: hsic(a, b, sigma, sigma)}
    seconds = race({key: with_backward(f, x, y) for key, f in functions.items()})
    rule = {"Of that, the rule": duration(seconds["arpo"] - seconds.pop("given"))}
    record(
        f"HSIC()(x, y), forward and backward, {device}",
        {"batch x n x d": name(shape)} | ratios(seconds) | rule,
    )


@pytest.mark.parametrize("shape", [(128, 64), (1024, 768), (2048, 16)], ids=name)
def test_forward_against_other_libraries(shape, race, record):
    independence = pytest.importorskip("hyppo.independence")
    ckatorch = pytest.importorskip("ckatorch.core")
    x, y = (t.detach() for t in dependent(shape, "cpu"))
    calls = {
        "arpo": partial(CKA(kernel="rbf"), x, y),
        "hyppo": partial(independence.Hsic().statistic, x.double().numpy(), y.double().numpy()),
        "ckatorch": partial(ckatorch.cka_base, x, y, kernel="rbf"),
    }
    record(
        "Normalised RBF HSIC, forward, median rule, cpu",
        {"n x d": name(shape)} | ratios(race(calls)),
    )


@pytest.mark.parametrize(
    ("batch", "n", "m", "d"),
    [
        (1, 4096, 4096, 16),
        (1, 4096, 4096, 128),
        (1, 4096, None, 128),
        (1, 1024, 1024, 768),
        (1, 256, 256, 64),
        (64, 128, 128, 64),
        (4096, 8, 8, 3),
        (1, 1, 100_000, 128),
        (1, 32, 32, 768),
        (1, 32, None, 16),
        (1, 4, 4, 4),
    ],
)
def test_distances(batch, n, m, d, device, race, record):
    sets = [
        torch.randn(batch, rows, d, device=device, requires_grad=True) for rows in (n, m) if rows
    ]
    constants = [rows.detach() for rows in sets]

    def cdist(*rows):
        return torch.cdist(rows[0], rows[-1])

    functions = {"arpo": pairwise_distances, "cdist": cdist}
    both = race({key: with_backward(f, *sets) for key, f in functions.items()})
    forward = interleaved({key: partial(f, *constants) for key, f in functions.items()})
    row = {"batch x n x m x d": name((batch, n, m or "self", d))}
    row |= {"Forward": duration(forward["arpo"]), "cdist, forward": ratios(forward)["cdist"]}
    row |= {"With backward": duration(both["arpo"]), "cdist, with backward": ratios(both)["cdist"]}
    record(f"Euclidean distances, {device}", row | limit(3 * batch * n * (m or n / 2) * d, device))
