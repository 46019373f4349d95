from numbers import Integral

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from arpo.errors import require
from arpo.search import _pareto
from arpo.search._acquisition import acquisitions
from arpo.search._monte_carlo import BoTorchFunction, MonteCarlo, believe_pending
from arpo.search._observations import Observations

_SOFTNESS = 0.02  # the width of the sigmoid that stands in for a constraint's edge


@acquisitions.register("hvkg")
class HypervolumeKnowledgeGradient(MonteCarlo):
    """The hypervolume that the model expects `front` points to have once a candidate is scored.

    The points are the candidate and the best tried ones, not optimised anew for each of the
    `samples` imagined scores, so this is a lower bound. Time doubles with each one.
    """

    def __init__(self, *, samples: int = 8, front: int = 6) -> None:
        super().__init__(samples=samples)
        require(
            isinstance(front, Integral) and front >= 2,
            f"front must be a whole number of at least 2, got {front!r}.",
        )
        self.front = front

    def function(self, observations: Observations) -> BoTorchFunction:
        from botorch.acquisition.multi_objective import qHypervolumeKnowledgeGradient
        from botorch.acquisition.multi_objective.objective import GenericMCMultiOutputObjective

        reference = observations.reference

        def log_feasibility(outcomes: Tensor) -> Tensor:
            total = torch.zeros_like(outcomes[..., 0])
            for excess in observations.constraints:
                total = total + logsigmoid(-excess(outcomes) / _SOFTNESS)
            return total

        def feasible_gains(outcomes: Tensor, X: Tensor | None = None) -> Tensor:
            above = (outcomes[..., : observations.objectives] - reference).clamp_min(0)
            return reference + above * log_feasibility(outcomes).exp()[..., None]

        model, points, means = believe_pending(observations)
        if not observations.feasible(means).any():
            # No front has any volume yet, so the aim is only to meet the constraints.
            return lambda candidates: log_feasibility(model.posterior(candidates).mean)[:, 0]
        gains = feasible_gains(means)
        largest = int((gains - reference).clamp_min(0).prod(-1).argmax())
        kept = points[_pareto.greedy_cover(gains, reference, first=largest, count=self.front - 1)]
        knowledge_gradient = qHypervolumeKnowledgeGradient(
            model,
            reference,
            num_fantasies=self.samples,
            num_pareto=len(kept) + 1,
            objective=GenericMCMultiOutputObjective(feasible_gains),
        )

        def score(candidates: Tensor) -> Tensor:
            fronts = torch.cat([candidates, kept.expand(len(candidates), -1, -1)], dim=1)
            # BoTorch reshapes these to (samples, candidates, front, parameters), with no transpose.
            imagined = fronts.repeat(self.samples, 1, 1).view(len(fronts), -1, fronts.shape[-1])
            return knowledge_gradient(torch.cat([candidates, imagined], dim=1))

        return score
