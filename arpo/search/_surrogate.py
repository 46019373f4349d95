"""A Gaussian process for each objective, on the product kernel of Eq. 12 and 13."""

import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.kernels import CategoricalKernel
from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
from gpytorch.constraints import GreaterThan
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import LogNormalPrior

from arpo.search._acquisition import Observations


def fit_surrogate(observations: Observations) -> SingleTaskGP:
    """Matern on the numbers, times a Hamming kernel on the choices. Noise is inferred."""
    points, values, choices = observations.points, observations.values, observations.categorical
    numbers = [column for column in range(points.shape[1]) if column not in choices]
    batch = torch.Size([values.shape[1]] if values.shape[1] > 1 else [])
    factors = []
    if numbers:
        factors.append(
            get_covar_module_with_dim_scaled_prior(
                len(numbers), batch, use_rbf_kernel=False, active_dims=numbers
            )
        )
    if choices:
        factors.append(
            CategoricalKernel(
                ard_num_dims=len(choices),
                batch_shape=batch,
                active_dims=choices,
                lengthscale_prior=LogNormalPrior(0.0, 1.0),
                lengthscale_constraint=GreaterThan(0.02),
            )
        )
    model = SingleTaskGP(
        points, values, covar_module=factors[0] * factors[1] if factors[1:] else factors[0]
    )
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model
