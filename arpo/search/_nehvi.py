from arpo.search._acquisition import acquisitions
from arpo.search._monte_carlo import BoTorchFunction, MonteCarlo
from arpo.search._observations import Observations


@acquisitions.register("qlognehvi")
class LogNoisyEHVI(MonteCarlo):
    """Log expected hypervolume improvement, over a front that is itself uncertain."""

    def function(self, observations: Observations) -> BoTorchFunction:
        from botorch.acquisition.multi_objective import logei

        return logei.qLogNoisyExpectedHypervolumeImprovement(
            ref_point=observations.reference, **self.options(observations)
        )
