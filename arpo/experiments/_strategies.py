"""A strategy as a point of the search space."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from arpo.search import Choice, Float

OBJECTIVES = {"accuracy": "max", "robustness": "max", "cost": "min"}
# How the space names an operator's switch and its strength, and a setting of the loss.
_ON = ".on"
_STRENGTH = ".strength"
_SETTING = "set."


@dataclass(frozen=True)
class Plan:
    """What differs from trial to trial.

    Attributes:
        operators: The strength of each operator that is on.
        alpha: The weight of the perturbed losses.
        theta: The gate's threshold, or None where the gate has none.
        settings: Those of the loss, which unlike the others matter from step 0.
    """

    operators: dict[str, float]
    alpha: float
    theta: float | None
    settings: dict[str, float] = field(default_factory=dict)

    def without_operators(self) -> "Plan":
        return replace(self, operators={})

    def as_params(self, space: Mapping[str, object]) -> dict[str, Any]:
        params: dict[str, Any] = {}
        for key in space:
            if key.endswith(_ON):
                params[key] = key.removesuffix(_ON) in self.operators
        for name, strength in self.operators.items():
            params[name + _STRENGTH] = strength
        for name, value in self.settings.items():
            params[_SETTING + name] = value
        params["alpha"] = self.alpha
        if self.theta is not None:
            params["theta"] = self.theta
        return params

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "Plan":
        strengths = {}
        settings = {}
        for key, value in params.items():
            if key.endswith(_STRENGTH):
                strengths[key.removesuffix(_STRENGTH)] = value
            elif key.startswith(_SETTING):
                settings[key.removeprefix(_SETTING)] = value
        return cls(strengths, params["alpha"], params.get("theta"), settings)


def strategy_space(
    max_strengths: Mapping[str, float], ranges: Mapping[str, tuple[float, float]], default: Plan
) -> dict[str, Float | Choice]:
    """Returns a switch and a strength for each operator, alpha, theta, and `ranges`.

    Each range is widened to hold `default`.
    """
    space: dict[str, Float | Choice] = {}
    for name, most in max_strengths.items():
        space[name + _ON] = Choice([False, True])
        space[name + _STRENGTH] = _up_to(most, default.operators.get(name), when={name + _ON: True})
    space["alpha"] = _up_to(1.0, default.alpha)
    for name, (low, high) in ranges.items():
        value = default.settings[name]
        space[_SETTING + name] = Float(min(low, value), max(high, value))
    if default.theta is not None:
        space["theta"] = Float(0, 1)
    return space


def _up_to(most: float, default: float | None, when: Mapping[str, Any] | None = None) -> Float:
    """The range starts above 0, where every trial would repeat the one with no perturbation."""
    ends = [most / 20, most]
    if default is not None:
        ends.append(default)
    return Float(min(ends), max(ends), when=when)
