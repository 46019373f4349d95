"""Operators, transforms and compilation."""

import pytest
import torch
from torch._subclasses import FakeTensorMode

from arpo.errors import InputError
from arpo.kernels import _gpu, _tiled, bandwidth, hsic, negatives_logsumexp, pairwise_distances
from arpo.kernels._spec import HsicOptions
from tests.kernels import reference


def leaves(*shapes, device="cpu", dtype=torch.float32):
    return [torch.randn(s, device=device, dtype=dtype, requires_grad=True) for s in shapes]


def loss(x, y):
    dependence = hsic(x, y, bandwidth(x), bandwidth(y), unbiased=True, normalize=True)
    distances = pairwise_distances(x).mean() + pairwise_distances(x, y, metric="cosine").mean()
    return dependence + distances + negatives_logsumexp(x, y).mean()


def test_opcheck(device):
    x, y = leaves((2, 9, 12), (2, 9, 12), device=device)
    sigma = torch.tensor([3.0, 4.0], device=device, requires_grad=True)
    mask = torch.arange(18, device=device).reshape(2, 9) % 5 > 0
    square = torch.rand(2, 9, 9, device=device)
    ops = torch.ops.arpo
    wanted = [True, True, True, False]
    for operator, arguments in [
        (ops.hsic, (x, y, sigma, sigma.detach(), mask, "rbf", "imq", True, True, wanted)),
        (ops.distances, (x, y, False)),
        (ops.distances, (x, None, True)),
        (ops.distances_backward, (square, square, x.detach(), y.detach(), False, [True, False])),
        (ops.median_bandwidth, (x.detach(), mask)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_operators_refuse_operands_that_do_not_match():
    with pytest.raises(InputError, match="match in dtype"):
        torch.ops.arpo.distances(torch.ones(4, 3), torch.ones(4, 2), False)


def test_gradients_of_gradients():
    x, y = leaves((6, 3), (6, 3), dtype=torch.float64)
    sigma = torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    for function, inputs in [
        (lambda a, b, s: hsic(a, b, s, 2.0, True, normalize=True), (x, y, sigma)),
        (lambda a: hsic(a, a.sin(), kernel_x="laplace"), (x,)),
        (lambda a, b: hsic(a, b, "median", "scott"), (x, y)),
        (pairwise_distances, (x, y)),
        (pairwise_distances, (x,)),
        (negatives_logsumexp, (x, y)),
    ]:
        assert torch.autograd.gradcheck(
            function, inputs, check_forward_ad=True, check_batched_grad=True
        )
        assert torch.autograd.gradgradcheck(function, inputs)


def test_a_graph_building_backward_gives_the_same_gradient(device):
    x, y = leaves((20, 12), (20, 12), device=device)
    first = torch.autograd.grad(loss(x, x * y), x)
    torch.testing.assert_close(torch.autograd.grad(loss(x, x * y), x, create_graph=True), first)


def test_vmap_and_func_grad(device):
    x, y = leaves((3, 20, 12), (3, 20, 12), device=device)
    looped = torch.stack([loss(a, b) for a, b in zip(x, y, strict=True)])
    torch.testing.assert_close(torch.vmap(loss)(x, y), looped)
    torch.testing.assert_close(
        torch.vmap(torch.func.grad(loss))(x, y), torch.autograd.grad(looped.sum(), x)[0]
    )


def test_the_plain_path_is_as_accurate():
    x = reference.far_clusters(40, 16, 1e-3)[None]
    reference.assert_matches(torch.vmap(pairwise_distances), reference.distances, [x], 1e-5)
    want = reference.distances(x)
    assert ((torch.vmap(pairwise_distances)(x) - want).abs() <= 1e-5 * want).all()


def test_compile_makes_one_graph(device):
    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    for rows in (20, 31):
        x, y = leaves((rows, 12), (rows, 12), device=device)
        results = [
            (value, *torch.autograd.grad(value, (x, y))) for value in (compiled(x, y), loss(x, y))
        ]
        torch.testing.assert_close(*results)


def test_no_value_is_read_on_the_host(monkeypatch):
    """Fake tensors have no values, so any synchronisation raises."""
    monkeypatch.setattr(_gpu, "launch", lambda *arguments, **constants: None)
    monkeypatch.setattr(_gpu, "failed", False)
    with FakeTensorMode():
        x, y = torch.randn(2, 2, 1100, 12, device="meta")
        mask = torch.ones(2, 1100, dtype=torch.bool, device="meta")
        sigma = bandwidth(x, mask=mask)
        for back_end in (_gpu, _tiled):
            options = HsicOptions("rbf", "laplace", False, True)
            assert back_end.hsic(x, y, sigma, 2.0, mask, options, [True] * 4)[0].shape == (2,)
            out = back_end.distances(x, y, False)
            _, grad_y = back_end.distances_backward(out, out, x, y, False, [True, True])
            assert grad_y.shape == y.shape
            assert back_end.median(x, mask).sigma.shape == (2,)
    assert not _gpu.failed


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_cuda_graph_captures_forward_and_backward():
    x, y = leaves((200, 32), (200, 32), device="cuda")

    def step():
        return torch.autograd.grad(loss(x, y), (x, y))

    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    x.detach().normal_()
    graph.replay()
    torch.testing.assert_close(captured, step())
