import math

import pytest
import torch

from arpo.search import Choice, Float
from arpo.search._conditional_kernel import ConditionalKernel
from arpo.search._model import KERNELS
from arpo.search._space import Space
from arpo.search._surrogate import fit_surrogate
from tests.search.support import LINE

SWITCH = Choice([False, True])


def fit(kernel="matern-hamming", noise=(torch.nan,)):
    points = torch.rand(10, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    points[:, :2] = points[:, :2].round()
    outcomes = points.sum(1, keepdim=True).expand(-1, len(noise))
    space = Space({"p": SWITCH, "q": SWITCH, "x": Float(0, 1), "y": Float(0, 1)})
    model = fit_surrogate(
        points, outcomes - 2, noise=torch.tensor(noise), space=space, kernel=kernel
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


def test_the_conditional_kernel_equals_its_formula():
    space = Space(
        {
            "p": SWITCH,
            "q": Choice(["a", "b", "c"]),
            "s": Float(0, 1, when={"p": True}),
            "t": Float(0, 1, when={"q": "b"}),
            "x": Float(0, 1),
        }
    )
    points = space.snap(space.sobol(8, seed=0))
    kernel = ConditionalKernel(space).requires_grad_(False)
    kernel.initialize(
        log_variances=torch.tensor([2.0, 3, 5, 7]).log(),
        log_matern_scales=torch.tensor([0.5, 1, 2]).log(),
        log_hamming_scales=torch.tensor([1.0, 4]).log(),
    )

    def formula(first, second):
        s, t, x = (first.get(name, 0) - second.get(name, 0) for name in "stx")
        p, q = (first[name] != second[name] for name in "pq")
        r = math.sqrt(5) * math.hypot(s / 0.5, t, x / 2)
        together = (1 + r + r**2 / 3) * math.exp(-r) * math.exp(-(p + q / 4) / 2)
        strengths = math.exp(-((s / 0.25) ** 2) / 2) + math.exp(-((t / 0.25) ** 2) / 2)
        return 2 * together + 3 * (2 - p - q) + 5 * strengths + 7 * math.exp(-((x / 0.5) ** 2) / 2)

    trials = [space.decode(point) for point in points]
    want = torch.tensor([[formula(first, second) for second in trials] for first in trials])
    torch.testing.assert_close(kernel(space.stack(points)).to_dense().float(), want)
    torch.testing.assert_close(kernel(space.stack(points), diag=True).float(), want.diagonal())


def test_far_from_its_trials_a_pessimistic_model_expects_the_worst():
    points = torch.linspace(0, 1, 6, dtype=torch.float64)[:, None]
    outcomes = (1 - 8 * (points - 0.5) ** 2).expand(-1, 2)
    options = {"noise": torch.zeros(2), "space": Space(LINE), "kernel": "additive"}
    model = fit_surrogate(points, outcomes, **options, pessimistic=1)
    gloomy, fitted = model.posterior(points[:1] + 100).mean[0].tolist()
    assert gloomy == pytest.approx(-1)
    assert fitted != pytest.approx(-1, abs=0.01)


def test_known_noise_is_kept_while_another_outcome_infers_its_own():
    _, (known, inferred) = fit(noise=(0.5, torch.nan))
    assert known.likelihood.noise.item() == pytest.approx(0.25, abs=1e-3)
    assert inferred.likelihood.noise.item() < 0.02
