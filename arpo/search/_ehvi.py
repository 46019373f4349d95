"""Expected hypervolume improvement with no sampling."""

import math

import torch
from torch import Tensor

from arpo.search._acquisition import Acquisition, Scorer, acquisitions
from arpo.search._monte_carlo import believe_pending
from arpo.search._observations import Observations

_FAR = 1e3  # stands for infinity, in standard deviations of the outcomes


@acquisitions.register("ehvi")
class EHVI(Acquisition):
    """Expected hypervolume improvement over the front of the posterior means, in closed form.

    The space above the front is cut into boxes. The outcomes are independent, so the expected
    volume gained in a box is a product over the objectives, and the chance of meeting the
    constraints is one more factor.
    """

    def scorer(self, observations: Observations) -> Scorer:
        belief = believe_pending(observations)
        count = observations.objectives
        gains = belief.means[observations.feasible(belief.means), :count]
        low, high = boxes_above(gains, observations.reference)

        def score(candidates: Tensor) -> Tensor:
            # As a batch of single points, which spares the covariances between candidates.
            posteriors = [process.posterior(candidates[:, None]) for process in belief.model.models]
            mean = torch.cat([posterior.mean[:, 0] for posterior in posteriors], -1)
            variance = torch.cat([posterior.variance[:, 0] for posterior in posteriors], -1)
            deviation = variance.clamp_min(1e-12).sqrt()
            log_score = expected_volume(mean[:, :count], deviation[:, :count], low, high).log()
            for excess in observations.constraints:  # each is linear in one outcome
                spread = (excess(mean + deviation) - excess(mean)).abs()
                log_score = log_score + torch.special.log_ndtr(-excess(mean) / spread)
            return log_score

        return score


def boxes_above(gains: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts the space above `reference` that no gain dominates into boxes.

    Returns their low and their high corners, each (boxes, objectives).
    """
    from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning

    if len(reference) == 1:
        low = torch.cat([gains, reference[None]]).amax(0, keepdim=True)
        return low, torch.full_like(low, _FAR)
    low, high = FastNondominatedPartitioning(reference, gains).get_hypercell_bounds()
    return low, high.clamp_max(_FAR)


def expected_volume(mean: Tensor, deviation: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Returns the expected volume of the boxes that each candidate's normal outcomes dominate."""
    mean = mean[:, None]
    deviation = deviation[:, None]

    def expected_excess(bound: Tensor) -> Tensor:
        z = (mean - bound) / deviation
        cdf = torch.special.erfc(-z / math.sqrt(2)) / 2  # erfc keeps its accuracy in the tail
        pdf = torch.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return deviation * (z * cdf + pdf)

    return (expected_excess(low) - expected_excess(high)).clamp_min(0).prod(-1).sum(-1)
