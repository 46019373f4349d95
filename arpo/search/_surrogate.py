"""A Gaussian process for each outcome, on the product kernel of Eq. 12 and 13."""

import math

import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.kernels import CategoricalKernel
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel, ProductKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior
from torch import Tensor

_LEAST_VARIANCE = 1e-4


def fit_surrogate(
    points: Tensor, outcomes: Tensor, *, noise: Tensor, categorical: list[int], kernel: str
) -> ModelListGP:
    """`outcomes` are standardised. Where `noise`, a standard deviation, is NaN it is inferred."""
    models = []
    for column, deviation in zip(outcomes.T, noise.tolist(), strict=True):
        model = SingleTaskGP(
            points,
            column[:, None],
            likelihood=None if math.isnan(deviation) else _known_noise(deviation),
            covar_module=_kernel(kernel, points.shape[1], categorical),
            outcome_transform=None,
        )
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        models.append(model)
    return ModelListGP(*models)


def _known_noise(deviation: float) -> GaussianLikelihood:
    likelihood = GaussianLikelihood(noise_constraint=GreaterThan(0.0)).double()
    likelihood.noise = torch.tensor(max(deviation**2, _LEAST_VARIANCE), dtype=torch.float64)
    return likelihood.requires_grad_(False)


def _kernel(name: str, columns: int, choices: list[int]) -> Kernel:
    smooth, discrete = name.split("-")
    numbers = [column for column in range(columns) if column not in choices]
    factors = []
    if numbers:
        factors.append(
            get_covar_module_with_dim_scaled_prior(
                len(numbers), use_rbf_kernel=smooth == "rbf", active_dims=numbers
            )
        )
    if choices and discrete == "delta":
        factors.append(_delta(choices))
    elif choices:
        factors.append(
            CategoricalKernel(
                ard_num_dims=len(choices),
                active_dims=choices,
                lengthscale_prior=LogNormalPrior(0.0, 1.0),
                lengthscale_constraint=GreaterThan(0.02),
            )
        )
    return ProductKernel(*factors)


def _delta(choices: list[int]) -> Kernel:
    """1 where every choice agrees and 0 elsewhere: a Hamming kernel with no reach."""
    kernel = CategoricalKernel(active_dims=choices)
    kernel.lengthscale = 1e-3 / len(choices)
    return kernel.requires_grad_(False)
