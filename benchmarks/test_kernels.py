"""Prints the kernels' tables in docs/benchmarks.md."""

import math
import sys
from functools import cache, partial

import pytest
import torch

from arpo.benchmarks._timing import duration, interleaved, ratios, with_backward
from arpo.estimators import CKA, HSIC, InfoNCE
from arpo.kernels import hsic, nearest_neighbours, pairwise_distances
from arpo.kernels._dispatch import bare_apply
from benchmarks.rivals import eager_hsic, eager_median
from tests.support import python

SHAPES = [(1, 32, 384), (64, 128, 64), (1, 1024, 768), (1, 4096, 16)]
if torch.cuda.is_available():
    SHAPES.append((1, 4096, 128))


class NoWork(torch.autograd.Function):
    """Computes nothing. Its time is what autograd costs any kernel that Python calls."""

    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x.new_empty(x.shape[:-2])

    @staticmethod
    def backward(ctx, upstream):
        return ctx.saved_tensors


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
    batch, n, d = shape
    x, y = dependent(shape, device)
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
    seconds = race(calls | {"no work": with_backward(bare_apply(NoWork), x, y)})
    autograd = {"Autograd alone": duration(seconds.pop("no work"))}
    # For each variable: half a Gram matrix, and one full product for the gradient.
    products = limit(3 * batch * n * n * d, device)
    row = {"batch x n x d": name(shape)} | ratios(seconds) | products | autograd
    record(f"HSIC, forward and backward, given bandwidths, {device}", row)


@pytest.mark.parametrize("shape", [(1, 32, 384), (1, 1024, 64)], ids=name)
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


@pytest.mark.parametrize("shape", [(128, 64), (1024, 16), (1024, 768)], ids=name)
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
        (1, 4096, None, 128),
        (1, 1024, 1024, 768),
        (64, 128, 128, 64),
        (4096, 8, 8, 3),
        (1, 1, 100_000, 128),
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
    calls = {key: partial(f, *constants) for key, f in functions.items()}
    forward = interleaved(calls | {"one pass": constants[-1].sum})
    one_pass = forward.pop("one pass")
    row = {"batch x n x m x d": name((batch, n, m or "self", d))}
    row |= {"Forward": duration(forward["arpo"]), "cdist, forward": ratios(forward)["cdist"]}
    row |= {"With backward": duration(both["arpo"]), "cdist, with backward": ratios(both)["cdist"]}
    record(f"Euclidean distances, {device}", row | limit(3 * batch * n * (m or n / 2) * d, device))
    if n == 1:
        record(
            f"Distances from one point, forward, {device}",
            {"m x d": name((m, d)), "arpo": row["Forward"], "One pass": duration(one_pass)},
        )


@pytest.mark.parametrize(
    ("n", "d", "metric"),
    [
        (5000, 2, "chebyshev"),
        (5000, 16, "chebyshev"),
        (5000, 64, "euclidean"),
        (50_000, 2, "chebyshev"),
    ],
)
def test_nearest_neighbours(n, d, metric, record):
    neighbors = pytest.importorskip("sklearn.neighbors")
    x = torch.randn(n, d, generator=torch.Generator().manual_seed(0))

    def scikit_learn(algorithm):
        index = neighbors.NearestNeighbors(n_neighbors=6, algorithm=algorithm, metric=metric)
        return index.fit(x.numpy()).kneighbors(x.numpy())

    calls = {"arpo": partial(nearest_neighbours, x, k=6, metric=metric)}
    # Each rival is left out where it would take seconds.
    if n <= 5000:
        calls["Brute force"] = partial(scikit_learn, "brute")
    if d <= 16:
        calls["k-d tree"] = partial(scikit_learn, "kd_tree")
    ours, theirs = (call()[0] for call in list(calls.values())[:2])
    torch.testing.assert_close(ours, torch.from_numpy(theirs).float(), rtol=1e-4, atol=1e-4)
    row = {"n x d": name((n, d)), "Metric": metric} | ratios(interleaved(calls, rounds=3))
    record("The 6 nearest neighbours, against scikit-learn, cpu", row)


@pytest.mark.parametrize("n", [32, 1024, 4096])
def test_infonce(n, device, race, record):
    x, y = dependent((n, 20), device)
    estimator = InfoNCE(20, 20).to(device)
    inputs = [x, y, *estimator.parameters()]
    partners = torch.arange(n, device=device)

    def eager():
        return torch.nn.functional.cross_entropy(estimator.critic(x, y), partners) - math.log(n)

    torch.testing.assert_close(estimator(x, y).loss, eager(), rtol=0, atol=1e-4)
    calls = {
        "arpo": lambda: torch.autograd.grad(estimator(x, y).loss, inputs),
        "Eager": lambda: torch.autograd.grad(eager(), inputs),
    }
    record(f"InfoNCE, forward and backward, {device}", {"n": f"{n:,}"} | ratios(race(calls)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_infonce_on_many_rows(record):
    code = f"""
        import time, torch
        from arpo.estimators import InfoNCE
        from tests.support import megabytes
        torch.set_num_threads({torch.get_num_threads()})
        x, y = (torch.randn(32_000, 20, requires_grad=True) for _ in range(2))
        estimator = InfoNCE(20, 20)
        before = megabytes("VmRSS")
        start = time.perf_counter()
        estimator(x, y).loss.backward()
        print(time.perf_counter() - start, megabytes("VmHWM") - before)
    """
    seconds, peak = python(code).split()
    row = {"n": "32,000", "arpo": duration(float(seconds)), "Peak memory": f"{peak} MB"}
    record("InfoNCE, forward and backward, cpu", row)
