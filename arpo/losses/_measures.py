"""Builds a measure of dependence from its name, a penalty, or a factory of MI estimators."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from arpo.errors import ConfigError, InputError, require, unknown
from arpo.estimators import (
    IndependencePenalty,
    MIPenalty,
    build_estimator,
    independence_penalties,
    mi_estimators,
)

# A mapping holds a "name", and that component's options.
Measure = str | Mapping[str, Any] | IndependencePenalty | Callable[..., Any]

_DEFAULT_OPTIONS = {"hsic": {"unbiased": True, "normalize": True}}
_SIZES = ("dim_x", "dim_y", "dim_given")


def check_measure(role: str, measure: Measure, *, between_features: bool = False) -> None:
    """Raises `ConfigError` unless the measure can be built, even before its sizes are known.

    Args:
        role: The measure's key or argument, for the message.
        measure: What `build_measure` takes.
        between_features: Whether it is to measure the dependence of two sets of features.
    """
    try:
        built = build_measure(measure, 2, 2, dim_given=2, seed=0)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"{role}: {error}") from error
    if between_features and getattr(built, "compares_samples", False):
        raise ConfigError(
            f"{role}: {type(built).__name__} compares groups of rows, and cannot measure how DI "
            "depends on DS. Choose another measure, such as hsic."
        )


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
        measure = {"name": measure}
    if isinstance(measure, Mapping):
        options = dict(measure)
        name = options.pop("name", None)
        if name in independence_penalties:
            return independence_penalties.create(name, **_DEFAULT_OPTIONS.get(name, {}) | options)
        seed = options.get("seed", seed)
        measure = _estimator_factory(name, options)
    if not (dim_x and dim_y):
        return _needs_sizes
    return MIPenalty(build_estimator(measure, dim_x, dim_y, dim_given=dim_given, seed=seed))


def _estimator_factory(name: str, options: Mapping[str, Any]) -> Callable[..., Any]:
    if name not in mi_estimators:
        known = [*independence_penalties.names(), *mi_estimators.names()]
        raise ConfigError(unknown("estimator or penalty", name, known))
    mi_estimators.check_options(name, options)
    for size in _SIZES:
        require(size not in options, f"{size} follows from the features, and is not an option.")
    return functools.partial(mi_estimators.get(name), **options)
