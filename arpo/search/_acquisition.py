"""What a study asks of an acquisition."""

from collections.abc import Callable

import torch
from torch import Tensor

from arpo._component import Component
from arpo.errors import require
from arpo.registry import Registry
from arpo.search._observations import Observations

Scorer = Callable[[Tensor], Tensor]


class Acquisition(Component):
    """Says how much each candidate is worth trying. A subclass writes `scorer`.

    Example:
        >>> class Central(Acquisition):
        ...     def scorer(self, observations):
        ...         return lambda candidates: -(candidates - 0.5).square().sum(-1)
        >>> study = Study({"x": Float(0, 1)}, {"loss": "min"}, acquisition=Central())
    """

    # Whether it fits a model, so that a study's first trials should be laid out to teach one.
    learns = True

    def scorer(self, observations: Observations) -> Scorer | None:
        """Returns a function from (k, parameters) candidates to (k,) scores, or None for Sobol.

        The study searches for the best untried candidate. torch's global generator is seeded for
        the purpose, and put back afterwards.
        """
        raise NotImplementedError


acquisitions: Registry[Acquisition] = Registry("acquisition", "arpo.acquisitions")


def read_acquisition(acquisition: str | Acquisition) -> Acquisition:
    """Builds a named acquisition, and refuses a bad one before any trial is spent."""
    if isinstance(acquisition, str):
        acquisition = acquisitions.create(acquisition)
    require(
        isinstance(acquisition, Acquisition),
        f"acquisition must be a name or an Acquisition object, got {acquisition!r}. "
        "To set options, pass acquisitions.create(name, **options).",
    )
    require(
        type(acquisition).scorer is not Acquisition.scorer,
        f"{type(acquisition).__name__} must define scorer().",
    )
    return acquisition


@acquisitions.register("sobol")
class Sobol(Acquisition):
    """Takes the next point of a scrambled Sobol sequence."""

    learns = False

    def scorer(self, observations: Observations) -> None:
        return None


@acquisitions.register("random")
class Random(Acquisition):
    """Takes a uniformly random point."""

    learns = False

    def scorer(self, observations: Observations) -> Scorer:
        target = torch.rand(observations.points.shape[-1], dtype=torch.float64)
        return lambda candidates: -(candidates - target).norm(dim=-1)
