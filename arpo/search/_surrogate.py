"""Fits a Gaussian process to each outcome, on the product kernel of Eq. 12 and 13.

The "additive" kernel adds a term for each parameter alone to that product.
"""

import math

import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP, SingleTaskGP
from botorch.models.kernels import CategoricalKernel
from gpytorch import Module
from gpytorch.constraints import GreaterThan
from gpytorch.kernels import Kernel, MaternKernel, ProductKernel, RBFKernel, ScaleKernel
from gpytorch.likelihoods import GaussianLikelihood
from gpytorch.mlls import ExactMarginalLogLikelihood
from gpytorch.priors import NormalPrior
from torch import Tensor

from arpo.search._additive import MainEffects
from arpo.search._conditional_kernel import ConditionalKernel
from arpo.search._space import Space

_LEAST_VARIANCE = 1e-4
_LEAST_LENGTHSCALE = 0.02
# A tighter fit takes longer and predicts no better.
_STOPPING = {"options": {"ftol": 1e-3, "maxiter": 30}}


def fit_surrogate(
    points: Tensor,
    outcomes: Tensor,
    *,
    noise: Tensor,
    space: Space,
    kernel: str,
    pessimistic: int = 0,
) -> ModelListGP:
    """Returns a fitted Gaussian process for each column of `outcomes`.

    Args:
        points: (trials, parameters), in the unit cube.
        outcomes: (trials, outcomes), standardised.
        noise: (outcomes,) standard deviations, with NaN for one that is to be inferred.
        space: What the columns of `points` are.
        kernel: The kernel's name, as `Study` takes it.
        pessimistic: How many outcomes, from the first, take their worst value as the prior mean.
            With a fitted mean the corners of the space, which are furthest from all trials, always
            look best.
    """
    models = []
    for index, (column, deviation) in enumerate(zip(outcomes.T, noise.tolist(), strict=True)):
        model = SingleTaskGP(
            points,
            column[:, None],
            likelihood=_likelihood(deviation),
            covar_module=_kernel(kernel, space, outcomes.shape[1]),
            outcome_transform=None,
        )
        if index < pessimistic:
            model.mean_module.initialize(constant=column.min()).requires_grad_(False)
        fit_gpytorch_mll(
            ExactMarginalLogLikelihood(model.likelihood, model), optimizer_kwargs=_STOPPING
        )
        models.append(model)
    return ModelListGP(*models)


def _likelihood(deviation: float) -> GaussianLikelihood:
    likelihood = GaussianLikelihood(noise_constraint=_log_scale(_LEAST_VARIANCE))
    if math.isnan(deviation):
        _set_prior(likelihood.noise_covar, "raw_noise", median=0.02, spread=2.0)
        return likelihood
    likelihood.noise = 2 * _LEAST_VARIANCE + deviation**2  # clear of the bound
    return likelihood.requires_grad_(False)


def _kernel(name: str, space: Space, outcomes: int) -> Kernel:
    if name == "additive" and space.conditional:
        return ConditionalKernel(space)
    columns = len(space)
    choices = space.categorical
    if name == "additive":
        effects = MainEffects(
            columns, choices, lengthscale_constraint=_log_scale(_LEAST_LENGTHSCALE)
        )
        _set_prior(effects, "raw_lengthscale", median=0.5, spread=0.75)
        return _product("matern-hamming", columns, choices) + _scaled(effects, 4.0)
    if outcomes == 1:  # with no front to spread along, a smoother model stays on its first peak
        return _product(name, columns, choices, reach=0.2, variance=1.0)
    return _product(name, columns, choices)


def _product(
    name: str, columns: int, choices: list[int], reach: float = 0.5, variance: float = 2.0
) -> Kernel:
    """Returns a kernel on the numbers times one on the choices.

    `reach` and `variance` set the prior medians of the lengthscales and of the output scale.
    """
    for_numbers, for_choices = name.split("-")
    numbers = [column for column in range(columns) if column not in choices]
    factors = []
    if numbers:
        kernel_class = MaternKernel if for_numbers == "matern" else RBFKernel
        factor = kernel_class(
            ard_num_dims=len(numbers),
            active_dims=numbers,
            lengthscale_constraint=_log_scale(_LEAST_LENGTHSCALE),
        )
        # Distances grow as the root of the dimension, so the expected lengthscale does too.
        _set_prior(factor, "raw_lengthscale", median=reach * columns**0.5, spread=0.75)
        factors.append(factor)
    if choices:
        factors.append(_delta(choices) if for_choices == "delta" else _hamming(choices))
    return _scaled(ProductKernel(*factors), variance)


def _scaled(kernel: Kernel, variance: float) -> Kernel:
    scaled = ScaleKernel(kernel, outputscale_constraint=_log_scale(1e-3))
    _set_prior(scaled, "raw_outputscale", median=variance, spread=1.0)
    return scaled


def _hamming(choices: list[int]) -> Kernel:
    kernel = CategoricalKernel(
        ard_num_dims=len(choices),
        active_dims=choices,
        lengthscale_constraint=_log_scale(_LEAST_LENGTHSCALE),
    )
    _set_prior(kernel, "raw_lengthscale", median=3.0, spread=0.75)
    return kernel


def _delta(choices: list[int]) -> Kernel:
    """Returns a kernel that is 1 where every choice agrees, and 0 elsewhere.

    It is a Hamming kernel with a tiny, fixed lengthscale.
    """
    kernel = CategoricalKernel(active_dims=choices)
    kernel.lengthscale = 1e-3 / len(choices)
    return kernel.requires_grad_(False)


def _log_scale(least: float) -> GreaterThan:
    """Returns a lower bound under which GPyTorch fits a parameter's logarithm.

    L-BFGS needs far fewer steps for that than for the number itself.
    """
    return GreaterThan(least, transform=torch.exp, inv_transform=torch.log)


def _set_prior(module: Module, raw_name: str, *, median: float, spread: float) -> None:
    """Gives a log-scale parameter a log-normal prior, and starts it at the prior's median."""
    prior = NormalPrior(math.log(median), spread)
    module.register_prior(f"{raw_name}_prior", prior, raw_name)
    module.initialize(**{raw_name: torch.tensor(math.log(median))})
