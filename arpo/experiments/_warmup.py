"""Until its gate opens, every trial is the same computation. It is done once."""

import copy
import math
import shutil
from typing import Any

from arpo.errors import RunError, TrainingError
from arpo.gate import Gate
from arpo.optim import ProcessGroup
from arpo.runs import Checkpoint, RunFolder
from arpo.training import GateInput, Trainer

_MOST_SNAPSHOT_BYTES = 2**29
_MOST_SNAPSHOTS = 300
_IN_TIME = 0.8  # of the steps
_BISECTIONS = 7
_FOLDER = "warmup"


class SharedWarmup:
    """A training with no perturbation, which grows only as far as some trial needs.

    It keeps each step's input to the gate, so any gate can be replayed for nothing.
    """

    def __init__(self, trainer: Trainer, folder: RunFolder | None) -> None:
        self._trainer = trainer
        self._steps = trainer.context.steps
        self._folder = folder
        self._gate_inputs: list[GateInput] = []
        self._failure: TrainingError | None = None
        # A snapshot holds each weight, and Adam's two moments of it.
        size = 3 * sum(weight.nbytes for weight in trainer.model.trained_parameters().values())
        snapshots = min(_MOST_SNAPSHOTS, 1 + _MOST_SNAPSHOT_BYTES // size)
        self._stride = math.ceil(self._steps / snapshots)
        self._snapshots = {0: self._snapshot()}
        seconds = trainer.args.save_every
        self._checkpoint = Checkpoint(folder, _FOLDER, seconds, f"{_FOLDER}/latest.safetensors")
        state = ProcessGroup().broadcast(self._stored())
        if state:
            trainer.load_state_dict(state["trainer"])
            self._gate_inputs = [GateInput(*fields) for fields in state["gate_inputs"]]
            self._snapshots |= state["snapshots"]
        self._written = set(self._snapshots)

    @staticmethod
    def remove_from(folder: RunFolder) -> None:
        shutil.rmtree(folder.path / _FOLDER, ignore_errors=True)

    def fork(self, trial: Trainer, share: float, name: str) -> None:
        """Moves a fresh trainer on to where its gate first opens.

        With `share` below 1 it becomes a short trial. It then skips further, to where that share
        of the remaining steps is left, and those steps hurry through the learning rates of all.
        """
        with self._checkpoint.keeping(self._state) as tick:

            def train_until(steps: int) -> None:
                while len(self._gate_inputs) < steps:
                    self._advance()
                    tick()
                    trial.progress(name, self._trainer.step, self._steps)

            opening = self._steps
            gate = copy.deepcopy(trial.gate)
            for step in range(self._steps):
                train_until(step + 1)
                if trial.loop.perturbs and _is_open(gate, self._gate_inputs[step]):
                    opening = step
                    break
            wanted = self._steps - math.ceil(share * (self._steps - opening))
            train_until(wanted)
        start = max(step for step in self._snapshots if step <= wanted)

        trial.load_state_dict(self._snapshots[start])
        counts = trial.loop.counts
        counts.shared_tokens = trial.model.tokens_seen
        trial.model.tokens_seen = 0.0
        # A short trial's gate has just opened, whatever it would have made of the skipped steps.
        for gate_input in self._gate_inputs[: min(start, opening + 1)]:
            trial.loop.update_gate(gate_input)
        if start > opening:
            counts.opening = opening
            counts.start = start

    def highest_threshold(self, fresh_gate: Any) -> float:
        """Finds by bisection the highest threshold at which the gate opens in time to matter.

        All the steps must be done.
        """
        low = 0.0
        high = 1.0
        gate_inputs = self._gate_inputs[: math.ceil(_IN_TIME * self._steps)]
        for _ in range(_BISECTIONS):
            gate = copy.deepcopy(fresh_gate)
            gate.threshold = (low + high) / 2
            if any(_is_open(gate, gate_input) for gate_input in gate_inputs):
                low = gate.threshold
            else:
                high = gate.threshold
        return low

    def _advance(self) -> None:
        if self._failure:
            raise self._failure
        try:
            self._gate_inputs.append(self._trainer.training_step())
        except TrainingError as error:
            self._failure = error
            raise
        done = self._trainer.step
        if done % self._stride == 0 or done == self._steps:
            self._snapshots[done] = self._snapshot()

    def _snapshot(self) -> dict[str, Any]:
        return {name: part for name, part in self._trainer.state_dict().items() if name != "gate"}

    def _state(self) -> dict[str, Any]:
        """Returns the state to checkpoint. Each snapshot goes to a separate file, once."""
        assert self._folder
        for step in self._snapshots.keys() - self._written:
            self._folder.write_state(_snapshot_file(step), self._snapshots[step])
            self._written.add(step)
        steps = sorted(self._written - {0})
        return {"trainer": self._snapshot(), "gate_inputs": self._gate_inputs, "snapshots": steps}

    def _stored(self) -> dict[str, Any] | None:
        state = self._checkpoint.restore()
        if not (self._folder and state):
            return None
        try:
            snapshots = {
                step: self._folder.read_state(_snapshot_file(step)) for step in state["snapshots"]
            }
        except RunError:
            return None  # it is trained again, and ends the same
        return state | {"snapshots": snapshots}


def _is_open(gate: Gate, gate_input: GateInput) -> bool:
    """Updates the gate with one more step."""
    loss, gradient, task = gate_input
    return bool(gate.update(loss.cpu(), gradient.cpu(), task=task))


def _snapshot_file(step: int) -> str:
    return f"{_FOLDER}/{step}.safetensors"
