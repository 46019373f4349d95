"""Trains an estimator with early stopping, and scores it on other rows."""

import copy
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from arpo.estimators._mi.base import MIEstimator
from arpo.estimators._mi.critics import Joint

_BATCH_ROWS = 256
_STEPS_BETWEEN_CHECKS = 25
_PATIENCE = 4
_MOST_CHECKS = 200
_LEARNING_RATES = (3e-3, 1e-3)
_PARTS = 10


class Sample(NamedTuple):
    x: Tensor
    y: Tensor
    given: Tensor | None

    def take(self, rows: Tensor | slice) -> "Sample":
        return Sample(self.x[rows], self.y[rows], None if self.given is None else self.given[rows])

    def split(self, parts: int) -> list["Sample"]:
        return [self.take(slice(part, None, parts)) for part in range(parts)]


def scoring_rows(estimator: MIEstimator) -> int:
    """The most rows scored at once. More raise InfoNCE's ceiling, and cost their square."""
    return 512 if isinstance(getattr(estimator, "critic", None), Joint) else 4096


def fit(
    estimator: MIEstimator, train: Sample, validation: Sample, generator: torch.Generator
) -> None:
    """Leaves the estimator in its best state on `validation`, which may be the one it began in."""
    checks = validation.split(math.ceil(len(validation.x) / min(1024, scoring_rows(estimator))))[:4]

    @torch.no_grad()
    def validation_loss() -> float:
        return sum(float(estimator.eval()(*part).loss) for part in checks) / len(checks)

    batches = _batches(len(train.x), generator)
    best_loss, best_state = validation_loss(), copy.deepcopy(estimator.state_dict())
    for lr in _LEARNING_RATES:
        optimiser = torch.optim.AdamW(estimator.parameters(), lr, weight_decay=0.05, fused=True)
        stalled, loss_before = 0, best_loss
        for _ in range(_MOST_CHECKS):
            for rows in itertools.islice(batches, _STEPS_BETWEEN_CHECKS):
                optimiser.zero_grad()
                estimator.train()(*train.take(rows)).loss.backward()
                if torch.nn.utils.clip_grad_norm_(estimator.parameters(), 5.0).isfinite():
                    optimiser.step()
            loss = validation_loss()
            stalled = 0 if loss < best_loss - 1e-3 else stalled + 1
            if loss < best_loss:
                best_loss, best_state = loss, copy.deepcopy(estimator.state_dict())
            if stalled == _PATIENCE:
                break
        estimator.load_state_dict(best_state)
        if best_loss == loss_before:
            break


def _batches(rows: int, generator: torch.Generator) -> Iterator[Tensor]:
    while True:
        yield from torch.randperm(rows, generator=generator).tensor_split(
            math.ceil(rows / _BATCH_ROWS)
        )


@torch.no_grad()
def estimates(estimator: MIEstimator, sample: Sample, parts: int) -> Tensor:
    return torch.stack([estimator.eval()(*part).estimate for part in sample.split(parts)]).double()


def spread_estimates(estimator: MIEstimator, sample: Sample, fewest_rows: int) -> Tensor:
    """Estimates on disjoint parts of the rows, whose spread gives a standard error."""
    rows = len(sample.x)
    parts = max(2, min(_PARTS, rows // fewest_rows), math.ceil(rows / scoring_rows(estimator)))
    return estimates(estimator, sample, parts)


def standard_error(values: Tensor) -> float:
    return float(values.std()) / math.sqrt(len(values))
