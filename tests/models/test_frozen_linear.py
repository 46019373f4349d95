import copy

import pytest
import torch

from arpo.models import _frozen_linear
from arpo.models._frozen_linear import speed_up


@pytest.fixture(params=[False, True], ids=["AMD", "Intel"])
def on_intel(request, monkeypatch):
    monkeypatch.setattr(_frozen_linear, "_on_intel", lambda: request.param)
    monkeypatch.setattr(_frozen_linear, "_native_dtypes", _frozen_linear._native_dtypes.__wrapped__)
    return request.param


def test_float32_goes_through_onednn_except_on_intel(on_intel):
    linear = torch.nn.Linear(4, 4).requires_grad_(False)
    speed_up(linear)
    if type(linear) is torch.nn.Linear:
        pytest.skip("needs oneDNN on x86")
    step = linear(torch.ones(1, 4, requires_grad=True)).grad_fn.name()
    assert step == ("AddmmBackward0" if on_intel else "_ProductBackward")


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_products_and_their_gradients_match_float64(dtype, tolerance, on_intel):
    torch.manual_seed(0)
    fast = torch.nn.Linear(48, 48).to(dtype).requires_grad_(False)  # square hides no transpose
    exact = copy.deepcopy(fast).double()
    speed_up(fast)
    for rows in (5, 70):  # the second call finds the weight arranged
        x, mix = torch.randn(2, 3, rows, 48).to(dtype)

        def results(linear, x=x, mix=mix):
            point = x.to(linear.weight.dtype, copy=True).requires_grad_()
            out = linear(point)
            return out.double(), torch.autograd.grad(out, point, mix.to(out))[0].double()

        torch.testing.assert_close(results(fast), results(exact), atol=tolerance, rtol=0)
