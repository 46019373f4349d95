"""Multi-objective Bayesian optimisation of any black box."""

from arpo.search import _ehvi, _hvkg, _log_ehvi, _nehvi, _parego  # noqa: F401 (they register)
from arpo.search._acquisition import Acquisition, acquisitions
from arpo.search._observations import Observations
from arpo.search._parameters import Choice, Float, Int
from arpo.search._study import Study
from arpo.search._trial import Trial

__all__ = [
    "Acquisition",
    "Choice",
    "Float",
    "Int",
    "Observations",
    "Study",
    "Trial",
    "acquisitions",
]
