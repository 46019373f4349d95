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
    numbers, choices = (part.lengthscale[0] for part in kernel.base_kernel.kernels)
    r = (((points[:, None, 2:] - points[:, 2:]) / numbers) ** 2).sum(-1).sqrt()
    differs = points[:, None, :2] != points[:, :2]
    factors = {
        "matern": (1 + 5**0.5 * r + 5 * r**2 / 3) * torch.exp(-(5**0.5) * r),
        "rbf": torch.exp(-(r**2) / 2),
        "hamming": torch.exp(-(differs / choices).mean(-1)),
        "delta": ~differs.any(-1),
    }
    smooth, discrete = (factors[part] for part in name.split("-"))
    torch.testing.assert_close(kernel(points).to_dense(), kernel.outputscale * smooth * discrete)


def test_known_noise_is_kept_while_another_outcome_infers_its_own():
    _, (known, inferred) = fit(noise=(0.5, torch.nan))
    assert known.likelihood.noise.item() == pytest.approx(0.25, abs=1e-3)
    assert inferred.likelihood.noise.item() < 0.02
