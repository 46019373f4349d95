"""Builds a measure of dependence from its name, a penalty, or a factory of MI estimators."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor

from arpo.errors import ConfigError, InputError, unknown
from arpo.estimators import (
    HSIC,
    IndependencePenalty,
    MIPenalty,
    build_estimator,
    independence_penalties,
    mi_estimators,
)

Measure = str | IndependencePenalty | Callable[..., Any]


def check_measure(name: str) -> None:
    """Raises `ConfigError` unless an independence penalty or an MI estimator has this name."""
    if name not in independence_penalties and name not in mi_estimators:
        known = [*independence_penalties.names(), *mi_estimators.names()]
        raise ConfigError(unknown("estimator or penalty", name, known))


def _needs_sizes(*_: Tensor) -> Tensor:
    """Stands in for a critic whose sizes are not known yet, as before a `Trainer` fills them in."""
    raise InputError("An MI estimator needs Disentanglement(width, labels, domains).")


def build_measure(
    measure: Measure, dim_x: int, dim_y: int, *, dim_given: int = 0, seed: int
) -> Callable[..., Tensor]:
    """Returns a new penalty for the measure. An MI estimator comes inside an `MIPenalty`."""
    if isinstance(measure, IndependencePenalty):
        return copy.deepcopy(measure)
    if isinstance(measure, str):
        check_measure(measure)
        if measure == "hsic":
            return HSIC(unbiased=True, normalize=True)
        if measure in independence_penalties:
            return independence_penalties.create(measure)
        measure = mi_estimators.get(measure)
    if not (dim_x and dim_y):
        return _needs_sizes
    return MIPenalty(build_estimator(measure, dim_x, dim_y, dim_given=dim_given, seed=seed))
