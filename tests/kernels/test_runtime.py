"""Back-end choice, threads, forks, memory and fallbacks."""

import importlib.util
import os
import sys
from functools import partial

import pytest
import torch

from arpo.errors import FallbackWarning
from arpo.kernels import (
    _cpu,
    _dispatch,
    _gpu,
    _launch,
    backend,
    bandwidth,
    count_neighbours,
    hsic,
    nearest_neighbours,
    negatives_logsumexp,
    pairwise_distances,
)
from tests.kernels import reference
from tests.support import python

compiled = pytest.mark.skipif(not _cpu.available, reason="the CPU kernels are not built")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")


@pytest.mark.skipif(not os.environ.get("CI"), reason="only CI promises a compiler")
def test_the_compiled_kernels_were_built():
    assert backend(torch.ones(1)) == "cpu"


def test_without_the_compiled_part_pytorch_takes_over():
    code = """
        import sys, torch
        sys.modules["arpo.kernels._native"] = None
        from arpo.kernels import backend, pairwise_distances
        x = torch.tensor([[0.0, 0], [3, 4]])
        print(backend(x), pairwise_distances(x)[0, 1].item())
    """
    assert python(code) == "torch 5.0"


@compiled
@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_any_thread_count_gives_the_right_result_and_repeats_it(threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    x = torch.randn(600, 12)
    y = torch.randn(600, 12)

    def total(distances, dependence):
        return lambda a, b: (
            dependence(a, b, 3.0, 3.0) * 1e4 + (distances(a) * distances(a, b)).mean()
        )

    ours = total(pairwise_distances, hsic)
    reference.assert_matches(ours, total(reference.distances, reference.hsic), [x, y], 3e-5)
    first, second = (torch.autograd.grad(ours(x.requires_grad_(), y), x)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert bandwidth(x).item() == pytest.approx(
        torch.pdist(x.detach()).quantile(0.5).item() * 1.2011224, rel=1e-5
    )


@compiled
def test_threads_share_one_tile_few_points_neighbours_and_negatives(request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    wide, other = torch.randn(2, 40, 768, requires_grad=True)
    x, y = torch.randn(2, 400, 20, requires_grad=True)
    many = torch.randn(2000, 768)

    def results(threads):
        torch.set_num_threads(threads)
        dependence = hsic(wide, other, "median", 30.0)
        log_sums = negatives_logsumexp(x, y)
        return [
            (dependence, log_sums, *torch.autograd.grad(dependence, (wide, other))),
            torch.autograd.grad(log_sums.mean(), (x, y)),
            (*nearest_neighbours(x, y, k=3), count_neighbours(x, y, radius=5.0)),
            pairwise_distances(many[:1], many),
        ]

    torch.testing.assert_close(results(3), results(1), rtol=1e-4, atol=1e-8)


@compiled
@linux
def test_the_thread_count_follows_torch():
    code = """
        import os, torch
        from arpo.kernels import hsic
        torch.set_num_threads(1)
        x = torch.randn(2000, 16)
        for threads in (1, 5):
            torch.set_num_threads(threads)
            before = len(os.listdir("/proc/self/task"))
            hsic(x, x)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert python(code).split() == ["0", "4"]


@compiled
@linux
def test_a_forked_child_can_use_the_threads():
    code = """
        import os, signal, torch
        from arpo.kernels import hsic
        torch.set_num_threads(2)
        x = torch.randn(1000, 16)
        before = hsic(x, x).item()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(0 if hsic(x, x).item() == before else 1)
        print(os.wait()[1])
    """
    assert python(code) == "0"


@linux
@pytest.mark.parametrize(
    ("name", "rows"), [pytest.param("cpu", 20_000, marks=compiled), ("torch", 10_000)]
)
def test_memory_is_linear_in_the_rows(name, rows):
    code = f"""
        import torch
        from arpo.estimators import KSG, InfoNCE
        from arpo.kernels import bandwidth, hsic
        from tests.support import megabytes
        x, y = (torch.randn({rows}, 64, requires_grad=True) for _ in range(2))
        before = megabytes("VmRSS")
        hsic(x, y, bandwidth(x), bandwidth(y)).backward()
        # One matrix of 9,000 rows would take 309 MB.
        InfoNCE(64, 64, hidden=8)(x[:9000], y[:9000]).loss.backward()
        KSG()(x[:9000, 0], y[:9000, 0])
        print(megabytes("VmHWM") - before)
    """
    assert int(python(code, ARPO_BACKEND=name)) < 300


@needs_triton
def test_a_triton_failure_falls_back_with_one_warning(monkeypatch):
    def refuse(*arguments, **constants):
        raise RuntimeError("out of shared memory")

    monkeypatch.setattr(_dispatch, "forced", "triton")
    monkeypatch.setattr(_gpu, "failed", False)
    monkeypatch.setattr(_gpu, "launch", refuse)
    x = torch.randn(10, 3)
    with pytest.warns(FallbackWarning, match="out of shared memory") as caught:
        results = [pairwise_distances(x) for _ in range(2)]
    assert len(caught) == 1
    assert backend(x) == "torch"
    torch.testing.assert_close(results, [reference.distances(x).float()] * 2)


@needs_triton
def test_the_triton_kernels_compile_for_a_real_gpu(tmp_path):
    code = "from tests.kernels.ahead_of_time import main; main(90)"
    lines = python(code, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path)).splitlines()
    assert {line.split()[0] for line in lines} == set(_launch.KERNELS)
    assert all(int(line.split()[1]) <= 99 * 1024 for line in lines)  # a small GPU has so much
