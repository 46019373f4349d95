from arpo.search._acquisition import acquisitions
from arpo.search._monte_carlo import BoTorchFunction, MonteCarlo, believe_pending
from arpo.search._observations import Observations


@acquisitions.register("qlogehvi")
class LogEHVI(MonteCarlo):
    """Log expected hypervolume improvement, over the front of the posterior means."""

    def function(self, observations: Observations) -> BoTorchFunction:
        from botorch.acquisition.multi_objective import logei
        from botorch.utils.multi_objective.box_decompositions import FastNondominatedPartitioning

        belief = believe_pending(observations)
        gains = belief.means[observations.feasible(belief.means), : observations.objectives]
        options = self.options(observations)
        options["model"] = belief.model
        del options["X_baseline"]  # the front is fixed, and not drawn from the baseline
        return logei.qLogExpectedHypervolumeImprovement(
            ref_point=observations.reference,
            partitioning=FastNondominatedPartitioning(observations.reference, gains),
            **options,
        )
