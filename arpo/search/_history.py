"""A study's trials at one moment, as tensors."""

from collections.abc import Iterable
from functools import cached_property

from torch import Tensor

from arpo.errors import FallbackWarning, notify
from arpo.search import _pareto
from arpo.search._model import Model, ModelCache
from arpo.search._outcomes import Outcomes
from arpo.search._space import Space
from arpo.search._trial import Trial

# With fewer scored trials, a model's opinion is mostly its prior.
_FEWEST_FOR_A_POSTERIOR = 5


class History:
    """A view of the trials, which a study makes afresh for each question that it is asked.

    `points` and `rows` have a row for each of the `scored` trials, in order.
    """

    def __init__(
        self, trials: list[Trial], space: Space, outcomes: Outcomes, models: ModelCache
    ) -> None:
        self.trials = trials
        self.scored = [trial for trial in trials if trial.values]
        self.space = space
        self.outcomes = outcomes
        self._models = models

    @cached_property
    def points(self) -> Tensor:
        """The (scored, parameters) coordinates in the unit cube."""
        return self.points_of(self.scored)

    @cached_property
    def rows(self) -> Tensor:
        """The (scored, outcomes) scores, signed so that more is better."""
        return self.outcomes.to_rows(trial.values for trial in self.trials if trial.values)

    def points_of(self, trials: Iterable[Trial]) -> Tensor:
        return self.space.stack([self.space.encode(trial.params) for trial in trials])

    def front(self, rows: Tensor, allowed: Tensor) -> list[int]:
        """Returns the indices of the rows on the Pareto front of those that `allowed` marks."""
        indices = allowed.nonzero()[:, 0]
        return indices[_pareto.non_dominated(self.outcomes.gains(rows[indices]))].tolist()

    def model(self, *, pessimistic: int = 0) -> Model:
        return self._models.get(self.points, self.rows, pessimistic=pessimistic)

    def predict(self, points: Tensor) -> Tensor | None:
        """Returns the posterior means as rows, or None if trials are too few or the fit fails."""
        if len(self.scored) < _FEWEST_FOR_A_POSTERIOR:
            return None
        try:
            return self.model().mean(points)
        except ImportError:
            raise
        except Exception as error:  # BoTorch's and GPyTorch's failures share no base class
            notify(
                f"The model failed, so only the observed scores are used: {error!r}",
                FallbackWarning,
            )
            return None

    def posterior_rows(self) -> Tensor:
        """Returns the posterior means of the scored trials, or else their scores."""
        means = self.predict(self.points)
        return self.rows if means is None else means
