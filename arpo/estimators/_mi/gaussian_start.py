"""`estimate_mi`'s critic for features: it starts as a Gaussian fit, and learns the rest."""

import torch
from torch import Tensor, nn

from arpo.estimators._mi.critics import network

_HIDDEN = 128
_FREE_FEATURES = 16


class GaussianStart(nn.Module):
    """-sum_k p_k(x) (v_k(y) - m_k(x))^2 / 2 + h(y) + f(x) . g(y), less terms in x alone.

    At first v and m are the canonical variates of the rows given, and the score is the Gaussian
    log density ratio. Networks, which start at zero, then bend each piece. The terms in x alone
    cancel in InfoNCE, so this critic suits no other bound.
    """

    to_x: Tensor
    to_y: Tensor
    correlation: Tensor

    def __init__(self, x: Tensor, y: Tensor) -> None:
        super().__init__()
        for name, value in zip(
            ("to_x", "to_y", "correlation"), _canonical(x.double(), y.double()), strict=True
        ):
            self.register_buffer(name, value.float())
        k = len(self.correlation)
        self.sizes = (k, k, _FREE_FEATURES), (k, 1, _FREE_FEATURES)
        self.of_x, self.of_y = (
            network(rows.shape[1], _HIDDEN, sum(sizes))
            for rows, sizes in zip((x, y), self.sizes, strict=True)
        )
        with torch.no_grad():
            # g stays random: with f and g both zero, neither would get a gradient.
            for layers, zeroed in ((self.of_x, sum(self.sizes[0])), (self.of_y, k + 1)):
                for weight in layers[-1].parameters():
                    weight[:zeroed] = 0

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        shift_x, sharpen, f = self.of_x(x).split(self.sizes[0], -1)
        shift_y, h, g = self.of_y(y).split(self.sizes[1], -1)
        noise = (1 - self.correlation**2).sqrt()
        variates = y @ self.to_y
        m = x @ self.to_x * self.correlation / noise + shift_x
        v = variates / noise + shift_y
        precision = sharpen.clamp(-8, 8).exp()
        h = h + variates.square().sum(-1, keepdim=True) / 2
        left = torch.cat([precision * m, -precision / 2, f, torch.ones_like(x[..., :1])], -1)
        return left @ torch.cat([v, v.square(), g, h], -1).mT


def _canonical(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Canonical directions and correlations. Those that chance alone would give are set to 0."""
    n = len(x)
    x, y = x - x.mean(0), y - y.mean(0)
    white_x, white_y = _whitener(x), _whitener(y)
    left, correlation, right = torch.linalg.svd(
        (x @ white_x).T @ (y @ white_y) / n, full_matrices=False
    )
    chance = (x.shape[1] ** 0.5 + y.shape[1] ** 0.5 + 1) / n**0.5
    return (
        white_x @ left,
        white_y @ right.T,
        correlation.clamp_max(1 - 1e-5) * (correlation > chance),
    )


def _whitener(centred: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return axes * torch.where(variances > 1e-8, variances.clamp_min(1e-8).rsqrt(), 0)
