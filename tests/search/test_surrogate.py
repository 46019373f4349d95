import pytest
import torch

from arpo.search._model import KERNELS
from arpo.search._surrogate import fit_surrogate


def fit(kernel="matern-hamming", noise=(torch.nan,)):
    points = torch.rand(10, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    points[:, :2] = points[:, :2].round()
    outcomes = points.sum(1, keepdim=True).expand(-1, len(noise))
    model = fit_surrogate(
        points, outcomes - 2, noise=torch.tensor(noise), categorical=[0, 1], kernel=kernel
    )
    return points, model.models


@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_equals_its_formula(name):
    points, (model,) = fit(name)
    kernel = model.covar_module.requires_grad_(False)
    product = kernel.kernels[0] if name == "additive" else kernel
    numbers, choices = (part.lengthscale[0] for part in product.base_kernel.kernels)
    r = (((points[:, None, 2:] - points[:, 2:]) / numbers) ** 2).sum(-1).sqrt()
    differs = points[:, None, :2] != points[:, :2]
    factors = {
        "matern": (1 + 5**0.5 * r + 5 * r**2 / 3) * torch.exp(-(5**0.5) * r),
        "rbf": torch.exp(-(r**2) / 2),
        "hamming": torch.exp(-(differs / choices).mean(-1)),
        "delta": ~differs.any(-1),
    }
    for_numbers, for_choices = name.replace("additive", "matern-hamming").split("-")
    want = product.outputscale * factors[for_numbers] * factors[for_choices]
    if name == "additive":
        alone = kernel.kernels[1]
        scales = alone.base_kernel.lengthscale[0]
        bells = sum(
            torch.exp(-(((points[:, None, i] - points[:, i]) / scales[i]) ** 2) / 2) for i in (2, 3)
        )
        want = want + alone.outputscale * (bells + (~differs).sum(-1)) / 4
    torch.testing.assert_close(kernel(points).to_dense(), want)
    torch.testing.assert_close(kernel(points, diag=True), want.diagonal())


def test_far_from_its_trials_a_pessimistic_model_expects_the_worst():
    points = torch.linspace(0, 1, 6, dtype=torch.float64)[:, None]
    outcomes = (1 - 8 * (points - 0.5) ** 2).expand(-1, 2)
    options = {"noise": torch.zeros(2), "categorical": [], "kernel": "additive"}
    model = fit_surrogate(points, outcomes, **options, pessimistic=1)
    gloomy, fitted = model.posterior(points[:1] + 100).mean[0].tolist()
    assert gloomy == pytest.approx(-1)
    assert fitted != pytest.approx(-1, abs=0.01)


def test_known_noise_is_kept_while_another_outcome_infers_its_own():
    _, (known, inferred) = fit(noise=(0.5, torch.nan))
    assert known.likelihood.noise.item() == pytest.approx(0.25, abs=1e-3)
    assert inferred.likelihood.noise.item() < 0.02
