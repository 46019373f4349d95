"""A strategy as a point of the search space (Eq. 11)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from arpo.search import Choice, Float

OBJECTIVES = {"accuracy": "max", "robustness": "max", "cost": "min"}


@dataclass(frozen=True)
class Plan:
    """What differs from trial to trial."""

    operators: dict[str, float]  # the strength of each that is on
    alpha: float
    theta: float | None  # None where the gate has no threshold

    def as_params(self, space: Mapping[str, object]) -> dict[str, Any]:
        params: dict[str, Any] = {
            f"{name}.strength": strength for name, strength in self.operators.items()
        }
        params |= {
            key: key.removesuffix(".on") in self.operators for key in space if key.endswith(".on")
        }
        return (
            params | {"alpha": self.alpha} | ({} if self.theta is None else {"theta": self.theta})
        )

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "Plan":
        strengths = {
            key.removesuffix(".strength"): value
            for key, value in params.items()
            if key.endswith(".strength")
        }
        return cls(strengths, params["alpha"], params.get("theta"))


def strategy_space(max_strengths: Mapping[str, float], default: Plan) -> dict[str, Float | Choice]:
    """A switch and a strength for each operator, then alpha and theta. It contains `default`."""
    space: dict[str, Float | Choice] = {}
    for name, most in max_strengths.items():
        space[f"{name}.on"] = Choice([False, True])
        space[f"{name}.strength"] = Float(
            0, max(most, default.operators.get(name, 0)), when={f"{name}.on": True}
        )
    space["alpha"] = Float(0, max(1, default.alpha))
    return space | ({} if default.theta is None else {"theta": Float(0, 1)})
