import copy

import pytest
import torch

from arpo.models._frozen_linear import speed_up


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_products_and_their_gradients_match_float64(dtype, tolerance):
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
