"""What BoTorch's Monte Carlo acquisitions have in common."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arpo._patching import ignore, replaced
from arpo.errors import require
from arpo.search._acquisition import Acquisition, Scorer
from arpo.search._observations import Observations

# (candidates, 1, parameters) -> (candidates,)
BoTorchFunction = Callable[[Tensor], Tensor]
_CANDIDATES_AT_ONCE = 64


class MonteCarlo(Acquisition):
    """An acquisition from `samples` posterior draws. A subclass writes `function`.

    With one objective there is no front to spread over, so every subclass uses the log noisy
    expected improvement. BoTorch takes seconds to import, so it is imported inside the methods.
    """

    def __init__(self, *, samples: int = 16) -> None:
        require(
            isinstance(samples, Integral) and samples >= 1,
            f"samples must be a whole number of at least 1, got {samples!r}.",
        )
        self.samples = samples

    def function(self, observations: Observations) -> BoTorchFunction:
        """Returns BoTorch's acquisition function, for two objectives or more."""
        raise NotImplementedError

    def scorer(self, observations: Observations) -> Scorer:
        from botorch.acquisition.multi_objective import logei

        build = self.function if observations.objectives > 1 else self._noisy_improvement
        # BoTorch would compile C++ here: slower than a small study, and a stale lock hangs it.
        with replaced(logei, "_try_load_fused_kernel", ignore):
            function = build(observations)

        def score(candidates: Tensor) -> Tensor:
            parts = candidates.split(_CANDIDATES_AT_ONCE)
            return torch.cat([function(part[:, None]) for part in parts])

        return score

    def options(self, observations: Observations) -> dict[str, Any]:
        """Returns the keyword arguments that BoTorch's noisy acquisitions share."""
        from botorch.acquisition.multi_objective.objective import IdentityMCMultiOutputObjective
        from botorch.acquisition.objective import GenericMCObjective
        from botorch.sampling import SobolQMCNormalSampler

        if observations.objectives > 1:
            objective = IdentityMCMultiOutputObjective(list(range(observations.objectives)))
        else:
            objective = GenericMCObjective(lambda samples, X=None: samples[..., 0])
        constraints = None
        if observations.constraints:
            constraints = observations.constraints
        return {
            "model": observations.fit(),
            "objective": objective,
            "constraints": constraints,
            "sampler": SobolQMCNormalSampler(torch.Size([self.samples])),
            # As part of the baseline, pending points cost no more than scored ones.
            "X_baseline": torch.cat([observations.points, observations.pending]),
        }

    def _noisy_improvement(self, observations: Observations) -> BoTorchFunction:
        from botorch.acquisition import qLogNoisyExpectedImprovement

        return qLogNoisyExpectedImprovement(**self.options(observations), prune_baseline=False)


class Belief(NamedTuple):
    """A model that takes each pending point to have scored its posterior mean."""

    model: Any  # BoTorch's ModelListGP
    points: Tensor  # the scored points, then the pending ones
    means: Tensor  # (points, outcomes)


def believe_pending(observations: Observations) -> Belief:
    """Conditions the model on the pending points, so that a batch keeps away from them."""
    model = observations.fit()
    pending = observations.pending
    points = torch.cat([observations.points, pending])
    with torch.no_grad():
        means = model.posterior(points).mean
        if len(pending) > 0:
            inputs = [pending] * model.num_outputs
            model = model.condition_on_observations(inputs, means[-len(pending) :])
    return Belief(model, points, means)
