from arpo.search._acquisition import acquisitions
from arpo.search._monte_carlo import BoTorchFunction, MonteCarlo
from arpo.search._observations import Observations


@acquisitions.register("qlognparego")
class LogNoisyParEGO(MonteCarlo):
    """Log noisy expected improvement of a Chebyshev sum, with new random weights for each trial."""

    def function(self, observations: Observations) -> BoTorchFunction:
        from botorch.acquisition.multi_objective.parego import qLogNParEGO

        return qLogNParEGO(**self.options(observations))
