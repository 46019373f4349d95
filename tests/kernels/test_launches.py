"""How many kernels a GPU is asked to start, and that every way of tiling gives the same result."""

import pytest
import torch
from torch.profiler import profile

from arpo.estimators import HSIC
from arpo.kernels import _gpu, _launch, hsic, pairwise_distances
from tests.kernels import reference

pytestmark = pytest.mark.parametrize("device", ["triton"], indirect=True)
# These operators only allocate, or look at memory in another way.
FREE = {"new_empty", "empty_like", "view", "select", "reshape", "detach"}


def launches(call, monkeypatch):
    """Returns the names of the Triton kernels that a call starts, then of torch's working ops."""
    started = []
    monkeypatch.setattr(_gpu, "launch", lambda name, *_, **__: started.append(name))
    with profile(activities=[torch.profiler.ProfilerActivity.CPU]) as seen:
        call()
    operators = [event for event in seen.events() if event.name.startswith("aten::")]
    outermost = [event for event in operators if event.cpu_parent not in operators]
    names = [event.name.removeprefix("aten::") for event in outermost]
    return started + [name for name in names if name not in FREE]


def test_hsic_with_its_median_rule_and_gradient_takes_seven_launches(device, monkeypatch):
    x, y = (torch.randn(32, 384, device=device, requires_grad=True) for _ in range(2))
    upstream = torch.ones((), device=device)
    started = launches(lambda: torch.autograd.grad(HSIC()(x, y), (x, y), upstream), monkeypatch)
    assert len(started) == 7, started


def test_distances_take_one_launch_each_way(device, monkeypatch):
    x = torch.randn(32, 384, device=device, requires_grad=True)
    ones = torch.ones(32, 32, device=device)
    started = launches(lambda: torch.autograd.grad(pairwise_distances(x), x, ones), monkeypatch)
    assert started == ["distances", "distance_gradients"]


def check_both(device):
    x = torch.randn(2, 150, 70)
    y = torch.randn(2, 150, 12)

    def total(distances, dependence):
        return lambda a, b: 1e3 * dependence(a, b, 9.0, 4.0).sum() + distances(b, b[:, :9]).mean()

    ours = total(pairwise_distances, hsic)
    exact = total(reference.distances, reference.hsic)
    reference.assert_matches(ours, exact, [x.to(device), y.to(device)], 3e-5)


@pytest.mark.parametrize("candidate", [1, 2, 3])
def test_each_tile_that_tuning_may_choose(candidate, device, monkeypatch):
    for name, kernel in _launch.KERNELS.items():
        chosen = kernel.candidates
        if candidate < len(chosen):
            chosen = chosen[candidate:]
        monkeypatch.setitem(_launch.KERNELS, name, kernel._replace(candidates=chosen))
    check_both(device)


def test_the_tuner_times_every_candidate(device, monkeypatch, request):
    from triton.runtime import Autotuner

    timed = []

    def time_it(call, **_):
        timed.append(call())
        return [-len(timed)] * 3

    monkeypatch.setattr(Autotuner, "do_bench", staticmethod(time_it))
    monkeypatch.setattr(_launch, "TUNED_FROM", 1)
    monkeypatch.setattr(_launch, "_may_tune", lambda _: True)
    request.addfinalizer(_launch._tuned.cache_clear)
    x = torch.randn(40, 20, device=device)
    for _ in range(2):
        torch.testing.assert_close(
            pairwise_distances(x).cpu(), reference.distances(x.cpu()).float()
        )
    assert len(timed) == len(_launch.KERNELS["distances"].candidates)


def test_stripes_of_rows_and_splits_of_columns(device, monkeypatch):
    monkeypatch.setattr(_gpu, "MOST_KEPT_PAIRS", 2 * 150 * 70)
    monkeypatch.setattr(_gpu, "_ROWS_TO_A_SPLIT", 64)
    check_both(device)
    x = torch.randn(2, 150, 9, device=device)
    torch.testing.assert_close(
        HSIC()(x, x.square()), HSIC()(x.double(), x.double().square()).float()
    )
