"""What a tuning ends with, and how a run folder stores that."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from arpo.gate import Gate
from arpo.perturb import Strategy
from arpo.runs import FULL, SHORT, RunFolder, trial_file


class Outcome(NamedTuple):
    """A finished tuning: its steps, scores and work as JSON, and the weights that it kept."""

    record: dict[str, Any]
    weights: dict[str, Tensor]

    def write(self, folder: RunFolder, trial: int) -> None:
        """Writes the record last, as it marks the trial as done. A short trial keeps no weights."""
        if self.record["short"]:
            folder.write_json(trial_file(trial, SHORT), self.record)
        else:
            folder.write_weights(trial_file(trial, "safetensors"), self.weights)
            folder.write_json(trial_file(trial, FULL), self.record)

    @classmethod
    def read(cls, folder: RunFolder, trial: int) -> "Outcome | None":
        """Returns None unless the folder holds that trial whole."""
        record_file = trial_file(trial, FULL)
        weights_file = trial_file(trial, "safetensors")
        if not (folder.reads(record_file) and folder.reads(weights_file)):
            return None
        return cls(folder.read_json(record_file), folder.read_weights(weights_file))


class Selection(NamedTuple):
    """Which of several tunings a model was chosen from. The defaults describe a single training.

    Attributes:
        trial: The number of the chosen tuning, from 0.
        trials: How many there were.
        summary: What the metrics say of them all.
        settings: Those of whatever ran them, which must match for the run to resume.
    """

    trial: int = 0
    trials: int = 1
    summary: dict[str, Any] | None = None
    settings: Mapping[str, Any] | None = None


def strategy_record(strategy: Strategy, alpha: float, gate: Gate) -> dict[str, Any]:
    """Describes the perturbations as a run's metrics do. Theta is the gate's threshold, if any."""
    return {
        "operators": {name: operator.strength for name, operator in strategy.operators.items()},
        "alpha": alpha,
        "theta": getattr(gate, "threshold", None),
        "settings": {},
    }
