"""Trains an estimator with early stopping, and scores it on other rows."""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.estimators._mi.base import MIEstimator, MIOutput
from arpo.estimators._mi.critics import Joint

MOST_SCORED_ROWS = 4096
_MOST_SCORED_ROWS_JOINT = 512
_BATCH_ROWS = 256
_STEPS_BETWEEN_CHECKS = 25
_PATIENCE = 4
_MOST_CHECKS = 200
_LEARNING_RATES = (3e-3, 1e-3)
_PARTS = 10


class Sample(NamedTuple):
    """Rows of x and y, and the labels to condition on if there are any."""

    x: Tensor
    y: Tensor
    given: Tensor | None

    def take(self, rows: Tensor | slice) -> "Sample":
        given = None if self.given is None else self.given[rows]
        return Sample(self.x[rows], self.y[rows], given)

    def split(self, parts: int) -> list["Sample"]:
        """Splits the rows into `parts` disjoint samples, by taking every `parts`-th row."""
        return [self.take(slice(part, None, parts)) for part in range(parts)]


def scoring_rows(estimator: MIEstimator) -> int:
    """Returns the most rows to score at once. More raise InfoNCE's ceiling, at a quadratic cost."""
    if isinstance(getattr(estimator, "critic", None), Joint):
        return _MOST_SCORED_ROWS_JOINT
    return MOST_SCORED_ROWS


def fit(
    estimator: MIEstimator, train: Sample, validation: Sample, generator: torch.Generator
) -> None:
    """Trains the estimator, and leaves it in its best state on `validation`.

    That may be the state it began in. Each learning rate runs until the loss stalls, and the next
    is tried only if the last one helped.
    """
    rows_per_part = min(1024, scoring_rows(estimator))
    validation_parts = validation.split(math.ceil(len(validation.x) / rows_per_part))[:4]
    batches = _endless_batches(train, generator)
    best_loss = _mean_loss(estimator, validation_parts)
    best_state = copy.deepcopy(estimator.state_dict())
    for lr in _LEARNING_RATES:
        optimiser = torch.optim.AdamW(estimator.parameters(), lr, weight_decay=0.05, fused=True)
        loss_before = best_loss
        stalled_checks = 0
        for _ in range(_MOST_CHECKS):
            for batch in itertools.islice(batches, _STEPS_BETWEEN_CHECKS):
                _train_step(estimator, optimiser, batch)
            loss = _mean_loss(estimator, validation_parts)
            if loss < best_loss - 1e-3:
                stalled_checks = 0
            else:
                stalled_checks += 1
            if loss < best_loss:
                best_loss = loss
                best_state = copy.deepcopy(estimator.state_dict())
            if stalled_checks == _PATIENCE:
                break
        estimator.load_state_dict(best_state)
        if best_loss == loss_before:
            break


def _endless_batches(sample: Sample, generator: torch.Generator) -> Iterator[Sample]:
    n = len(sample.x)
    while True:
        order = torch.randperm(n, generator=generator)
        for rows in order.tensor_split(math.ceil(n / _BATCH_ROWS)):
            yield sample.take(rows)


def _train_step(estimator: MIEstimator, optimiser: torch.optim.Optimizer, batch: Sample) -> None:
    optimiser.zero_grad()
    estimator.train()
    estimator(batch.x, batch.y, batch.given).loss.backward()
    if torch.nn.utils.clip_grad_norm_(estimator.parameters(), 5.0).isfinite():
        optimiser.step()


@torch.no_grad()
def _evaluate(estimator: MIEstimator, sample: Sample) -> MIOutput:
    estimator.eval()
    return estimator(sample.x, sample.y, sample.given)


def _mean_loss(estimator: MIEstimator, parts: list[Sample]) -> float:
    return sum(float(_evaluate(estimator, part).loss) for part in parts) / len(parts)


def estimates(estimator: MIEstimator, sample: Sample, parts: int) -> Tensor:
    """Returns an estimate on each of `parts` disjoint samples of the rows."""
    values = [_evaluate(estimator, part).estimate for part in sample.split(parts)]
    return torch.stack(values).double()


def spread_estimates(estimator: MIEstimator, sample: Sample, fewest_rows: int) -> Tensor:
    """Returns estimates on enough disjoint parts that their spread gives a standard error."""
    rows = len(sample.x)
    parts = max(2, min(_PARTS, rows // fewest_rows), math.ceil(rows / scoring_rows(estimator)))
    return estimates(estimator, sample, parts)


def standard_error(values: Tensor) -> float:
    return float(values.std()) / math.sqrt(len(values))
