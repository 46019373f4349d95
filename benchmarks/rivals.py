"""HSIC as a careful user would write it in plain PyTorch."""

import math

import torch


def _gram(x, sigma):
    norms = x.square().sum(-1)
    squared = torch.baddbmm(norms[:, :, None] + norms[:, None, :], x, x.mT, alpha=-2)
    return torch.exp(squared * (-0.5 / sigma**2))


def eager_hsic(x, y, sigma_x, sigma_y):
    k = _gram(x, sigma_x)
    means = k.mean(-1, keepdim=True)
    centred = k - means - (means.mT - means.mean(-2, keepdim=True))
    return (centred * _gram(y, sigma_y)).mean((-2, -1))


def eager_median(x):
    distances = torch.cdist(x.detach(), x.detach()).flatten(1)
    return distances.median(-1).values[:, None, None] / math.sqrt(math.log(2))
