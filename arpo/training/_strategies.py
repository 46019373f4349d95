"""A strategy as a point of the search space, and what training with it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from arpo.data import Corpus
from arpo.errors import ConfigWarning, notify
from arpo.gate import Gate
from arpo.perturb import Operator, Strategy
from arpo.runs import FULL, SHORT, RunFolder, trial_file
from arpo.search import Choice, Float

OBJECTIVES = {"accuracy": "max", "robustness": "max", "cost": "min"}
_ON, _STRENGTH, _SETTING = ".on", ".strength", "set."


@dataclass(frozen=True)
class Plan:
    """What differs from trial to trial."""

    operators: dict[str, float]  # the strength of each that is on
    alpha: float
    theta: float | None  # None where the gate has no threshold
    settings: dict[str, float] = field(default_factory=dict)  # those that matter from step 0

    @classmethod
    def of(cls, strategy: Strategy, alpha: float, gate: Gate) -> "Plan":
        strengths = {name: own.strength for name, own in strategy.operators.items()}
        return cls(strengths, alpha, getattr(gate, "threshold", None))

    def without_operators(self) -> "Plan":
        return replace(self, operators={})

    def as_params(self, space: Mapping[str, object]) -> dict[str, Any]:
        return {
            **{key: key.removesuffix(_ON) in self.operators for key in space if key.endswith(_ON)},
            **{name + _STRENGTH: strength for name, strength in self.operators.items()},
            **{_SETTING + name: value for name, value in self.settings.items()},
            "alpha": self.alpha,
        } | ({} if self.theta is None else {"theta": self.theta})

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> "Plan":
        strengths = {
            k.removesuffix(_STRENGTH): v for k, v in params.items() if k.endswith(_STRENGTH)
        }
        settings = {
            k.removeprefix(_SETTING): v for k, v in params.items() if k.startswith(_SETTING)
        }
        return cls(strengths, params["alpha"], params.get("theta"), settings)


class Outcome(NamedTuple):
    """A finished tuning: its steps, scores and work as JSON, and the weights that it kept."""

    record: dict[str, Any]
    weights: dict[str, Tensor]

    def write(self, folder: RunFolder, trial: int) -> None:
        """A short trial's weights are of no use. The record comes last, and marks it as done."""
        if not self.record["short"]:
            folder.write_weights(trial_file(trial, "safetensors"), self.weights)
        folder.write_json(trial_file(trial, SHORT if self.record["short"] else FULL), self.record)

    @classmethod
    def read(cls, folder: RunFolder, trial: int) -> "Outcome | None":
        names = trial_file(trial, FULL), trial_file(trial, "safetensors")
        if not all(map(folder.reads, names)):
            return None
        return cls(folder.read_json(names[0]), folder.read_weights(names[1]))


def usable_operators(
    operators: Mapping[str, Operator], corpora: Mapping[str, Corpus]
) -> dict[str, Operator]:
    one_domain = all(len({row.domain for row in own.train}) < 2 for own in corpora.values())
    if idle := [name for name, own in operators.items() if own.cross_domain and one_domain]:
        notify(
            f"Left out the operator(s) {', '.join(idle)}. The source has only one domain.",
            ConfigWarning,
        )
    return {name: own for name, own in operators.items() if name not in idle}


def strategy_space(
    max_strengths: Mapping[str, float], ranges: Mapping[str, tuple[float, float]], default: Plan
) -> dict[str, Float | Choice]:
    """A switch and a strength for each operator, alpha, theta and `ranges`. It holds `default`."""
    space: dict[str, Float | Choice] = {}
    for name, most in max_strengths.items():
        space[name + _ON] = Choice([False, True])
        space[name + _STRENGTH] = _up_to(most, default.operators.get(name), when={name + _ON: True})
    space["alpha"] = _up_to(1.0, default.alpha)
    for name, (low, high) in ranges.items():
        usual = default.settings[name]
        space[_SETTING + name] = Float(min(low, usual), max(high, usual))
    return space | ({} if default.theta is None else {"theta": Float(0, 1)})


def _up_to(most: float, usual: float | None, when: Mapping[str, Any] | None = None) -> Float:
    """Not from 0, where every trial would be the one with no perturbation again."""
    ends = [most / 20, most, *([] if usual is None else [usual])]
    return Float(min(ends), max(ends), when=when)
