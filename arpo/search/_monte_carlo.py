"""What BoTorch's Monte Carlo acquisitions have in common."""

from collections.abc import Callable
from typing import Any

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
    """A subclass writes `function`, for two objectives or more, from `samples` posterior draws.

    With one objective there is no front to spread over, and all use the log noisy expected
    improvement. BoTorch takes seconds to import, so they import it only when they are called.
    """

    def __init__(self, *, samples: int = 16) -> None:
        require(samples >= 1, f"samples must be at least 1, got {samples}.")
        self.samples = samples

    def function(self, observations: Observations) -> BoTorchFunction:
        raise NotImplementedError

    def scorer(self, observations: Observations) -> Scorer:
        from botorch.acquisition.multi_objective import logei

        build = self.function if observations.objectives > 1 else self._noisy_improvement
        # BoTorch would compile C++ here: slower than a small study, and a stale lock hangs it.
        with replaced(logei, "_try_load_fused_kernel", ignore):
            function = build(observations)
        return lambda candidates: torch.cat(
            [function(part[:, None]) for part in candidates.split(_CANDIDATES_AT_ONCE)]
        )

    def options(self, observations: Observations) -> dict[str, Any]:
        """The arguments that BoTorch's noisy acquisitions share."""
        from botorch.acquisition.multi_objective.objective import IdentityMCMultiOutputObjective
        from botorch.acquisition.objective import GenericMCObjective
        from botorch.sampling import SobolQMCNormalSampler

        return {
            "model": observations.fit(),
            "objective": IdentityMCMultiOutputObjective(list(range(observations.objectives)))
            if observations.objectives > 1
            else GenericMCObjective(lambda samples, X=None: samples[..., 0]),
            "constraints": observations.constraints or None,
            "sampler": SobolQMCNormalSampler(torch.Size([self.samples])),
            # As part of the baseline, pending points cost no more than scored ones.
            "X_baseline": torch.cat([observations.points, observations.pending]),
        }

    def _noisy_improvement(self, observations: Observations) -> BoTorchFunction:
        from botorch.acquisition import qLogNoisyExpectedImprovement

        return qLogNoisyExpectedImprovement(**self.options(observations), prune_baseline=False)


def believe_pending(observations: Observations) -> tuple[Any, Tensor, Tensor]:
    """A model that takes each pending point to score its mean; all the points; and their means."""
    model, pending = observations.fit(), observations.pending
    points = torch.cat([observations.points, pending])
    with torch.no_grad():
        means = model.posterior(points).mean
        if len(pending):
            inputs = [pending] * model.num_outputs
            model = model.condition_on_observations(inputs, means[-len(pending) :])
    return model, points, means
