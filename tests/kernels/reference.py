"""The definitions, written out in float64 with explicit differences and centring matrices."""

import math

import torch


def distances(x, y=None, squared=False):
    x = x.double()
    gaps = x[..., :, None, :] - (x if y is None else y.double())[..., None, :, :]
    return gaps.square().sum(-1) if squared else torch.linalg.vector_norm(gaps, dim=-1)


def median_rule(x):
    i, j = torch.tril_indices(x.shape[-2], x.shape[-2], -1)
    return distances(x)[..., i, j].quantile(0.5, -1) / math.sqrt(math.log(2))


def gram(x, kernel, sigma):
    if not x.is_floating_point():
        return (x[..., :, None] == x[..., None, :]).double()
    sigma = torch.as_tensor(sigma, dtype=torch.float64, device=x.device)[..., None, None]
    r = distances(x)
    return {
        "rbf": lambda: torch.exp(-(r**2) / (2 * sigma**2)),
        "laplace": lambda: torch.exp(-r / sigma),
        "imq": lambda: (1 + r**2 / sigma**2) ** -0.5,
        "linear": lambda: x.double() @ x.double().mT,
        "distance": lambda: -r,
    }[kernel]()


def trace_form(a, b, unbiased):
    n = a.shape[-1]
    eye = torch.eye(n, dtype=torch.float64, device=a.device)
    if not unbiased:
        h = eye - 1 / n
        return (a @ h @ b @ h).diagonal(0, -2, -1).sum(-1) / n**2
    a = a * (1 - eye)
    b = b * (1 - eye)
    product = a @ b
    return (
        product.diagonal(0, -2, -1).sum(-1)
        + a.sum((-2, -1)) * b.sum((-2, -1)) / ((n - 1) * (n - 2))
        - 2 / (n - 2) * product.sum((-2, -1))
    ) / (n * (n - 3))


def hsic(
    x,
    y,
    sigma_x=1.0,
    sigma_y=1.0,
    unbiased=False,
    *,
    kernel_x="rbf",
    kernel_y="rbf",
    normalize=False,
):
    a = gram(x, kernel_x, sigma_x)
    b = gram(y, kernel_y, sigma_y)
    value = trace_form(a, b, unbiased)
    if normalize:
        return value / (trace_form(a, a, unbiased) * trace_form(b, b, unbiased)).sqrt()
    return value


def _value_and_gradients(function, inputs):
    leaves = [x.detach().requires_grad_() if x.is_floating_point() else x for x in inputs]
    out = function(*leaves)
    weights = torch.rand(out.shape, generator=torch.Generator().manual_seed(1)) + 0.5
    (out * weights.to(out)).sum().backward()
    grads = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
    return [out.detach(), *grads]


def assert_matches(ours, theirs, inputs, tolerance):
    """Asserts that values and gradients agree, relative to the largest entry of each."""
    in_float64 = [x.double() if x.is_floating_point() else x for x in inputs]
    results = _value_and_gradients(ours, inputs)
    expected = _value_and_gradients(theirs, in_float64)
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert got.shape == want.shape
        error = (got.double() - want).abs().max()
        assert error <= tolerance * want.abs().max() + 1e-14, f"output {index} is off by {error}"


def far_clusters(n, width, spread=1e-2, gap=1e3):
    return torch.randn(n, width) * spread + (torch.arange(n) % 2 * gap)[:, None]
