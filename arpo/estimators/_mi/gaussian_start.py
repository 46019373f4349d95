"""`estimate_mi`'s critic for features: it starts as a Gaussian fit, and learns the rest."""

import torch
from torch import Tensor, nn

from arpo.estimators._mi.critics import network

_HIDDEN = 128
_FREE_FEATURES = 16


class GaussianStart(nn.Module):
    """Scores a pair as -sum_k p_k(x) (v_k(y) - m_k(x))^2 / 2 + h(y) + f(x) . g(y).

    At first v and m are the canonical variates of the rows given, and the score is the Gaussian
    log density ratio. Networks, which start at zero, then correct each piece. Terms in x alone are
    left out. They cancel in InfoNCE, so this critic suits no other bound.
    """

    to_x: Tensor
    to_y: Tensor
    correlation: Tensor

    def __init__(self, x: Tensor, y: Tensor) -> None:
        super().__init__()
        to_x, to_y, correlation = _canonical(x.double(), y.double())
        self.register_buffer("to_x", to_x.float())
        self.register_buffer("to_y", to_y.float())
        self.register_buffer("correlation", correlation.float())
        variates = len(correlation)
        self.x_outputs = (variates, variates, _FREE_FEATURES)  # for m, p and f
        self.y_outputs = (variates, 1, _FREE_FEATURES)  # for v, h and g
        self.x_network = network(x.shape[1], _HIDDEN, sum(self.x_outputs))
        self.y_network = network(y.shape[1], _HIDDEN, sum(self.y_outputs))
        with torch.no_grad():
            for weight in self.x_network[-1].parameters():
                weight.zero_()
            # g stays random: with f and g both zero, neither would get a gradient.
            for weight in self.y_network[-1].parameters():
                weight[:-_FREE_FEATURES] = 0

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        shift_x, log_precision, f = self.x_network(x).split(self.x_outputs, -1)
        shift_y, h, g = self.y_network(y).split(self.y_outputs, -1)
        noise = (1 - self.correlation**2).sqrt()
        variates = y @ self.to_y
        m = x @ self.to_x * self.correlation / noise + shift_x
        v = variates / noise + shift_y
        precision = log_precision.clamp(-8, 8).exp()
        h = h + variates.square().sum(-1, keepdim=True) / 2
        # With the square expanded, the scores of all pairs are one matrix product.
        from_x = torch.cat([precision * m, -precision / 2, f, torch.ones_like(x[..., :1])], -1)
        from_y = torch.cat([v, v.square(), g, h], -1)
        return from_x @ from_y.mT


def _canonical(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the canonical directions of x and of y, and the correlations between them.

    A correlation that chance alone would give is set to 0.
    """
    n = len(x)
    x = x - x.mean(0)
    y = y - y.mean(0)
    whiten_x = _whitener(x)
    whiten_y = _whitener(y)
    covariance = (x @ whiten_x).T @ (y @ whiten_y) / n
    left, correlation, right = torch.linalg.svd(covariance, full_matrices=False)
    chance = (x.shape[1] ** 0.5 + y.shape[1] ** 0.5 + 1) / n**0.5
    correlation = torch.where(correlation > chance, correlation.clamp_max(1 - 1e-5), 0)
    return whiten_x @ left, whiten_y @ right.T, correlation


def _whitener(centred: Tensor) -> Tensor:
    """Returns the matrix that whitens these rows. It maps a direction of no variance to 0."""
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return axes * torch.where(variances > 1e-8, variances.clamp_min(1e-8).rsqrt(), 0)
