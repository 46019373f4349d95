from unittest import mock

import torch

from arpo.errors import require
from arpo.search._acquisition import Acquisition, Observations, Scorer, acquisitions


@acquisitions.register("qlognehvi")
class LogNoisyEHVI(Acquisition):
    """BoTorch's log noisy expected hypervolume improvement, from `samples` posterior draws.

    With one objective that is the log noisy expected improvement.
    """

    def __init__(self, *, samples: int = 64) -> None:
        require(samples >= 1, f"samples must be at least 1, got {samples}.")
        self.samples = samples

    def scorer(self, observations: Observations) -> Scorer:
        # BoTorch takes seconds to import, and a study of Sobol points never needs it.
        from botorch.acquisition import qLogNoisyExpectedImprovement
        from botorch.acquisition.multi_objective import logei
        from botorch.sampling import SobolQMCNormalSampler

        from arpo.search._surrogate import fit_surrogate

        options = {
            "model": fit_surrogate(observations),
            "X_baseline": observations.points,
            "X_pending": observations.pending if len(observations.pending) else None,
            "sampler": SobolQMCNormalSampler(torch.Size([self.samples])),
            "prune_baseline": True,
        }
        if observations.values.shape[1] == 1:
            function = qLogNoisyExpectedImprovement(**options)
        else:
            # BoTorch would compile C++ here: slower than a small study, and a stale lock hangs it.
            with mock.patch.object(logei, "_try_load_fused_kernel", create=True):
                function = logei.qLogNoisyExpectedHypervolumeImprovement(
                    ref_point=observations.reference.tolist(), **options
                )
        return torch.no_grad()(
            lambda candidates: torch.cat(
                [function(part[:, None]) for part in candidates.split(128)]
            )
        )
