"""Multi-objective Bayesian optimisation of any black box."""

from arpo.search import _nehvi  # noqa: F401 (it registers an acquisition)
from arpo.search._acquisition import Acquisition, Observations, acquisitions
from arpo.search._space import Choice, Float, Int
from arpo.search._study import Study, Trial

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
