"""Until its gate opens, every trial is the same computation. It is done once."""

import copy
import math
import shutil
from typing import Any

from arpo.errors import RunError, TrainingError
from arpo.optim import ProcessGroup
from arpo.runs import Checkpoint, RunFolder
from arpo.training._steps import GateInput
from arpo.training._trainer import Trainer

_MOST_SNAPSHOT_BYTES = 2**29
_MOST_SNAPSHOTS = 300
_IN_TIME = 0.8  # of the steps
_FOLDER = "warmup"


class SharedWarmup:
    """A training with no perturbation, which grows only as far as some trial needs.

    It keeps each step's input to the gate, so any gate can be replayed for nothing.
    """

    def __init__(self, trainer: Trainer, folder: RunFolder | None) -> None:
        self._trainer, self._steps, self._folder = trainer, trainer._steps, folder
        self._gate_inputs: list[GateInput] = []
        self._failure: TrainingError | None = None
        size = 3 * sum(weight.nbytes for weight in trainer.model.trained_parameters().values())
        self._stride = math.ceil(
            self._steps / min(_MOST_SNAPSHOTS, 1 + _MOST_SNAPSHOT_BYTES // size)
        )
        self._snapshots = {0: self._snapshot()}
        seconds = trainer.args.save_every
        self._checkpoint = Checkpoint(folder, _FOLDER, seconds, f"{_FOLDER}/latest.safetensors")
        if state := ProcessGroup().broadcast(self._stored()):
            trainer.load_state_dict(state["trainer"])
            self._gate_inputs = [GateInput(*own) for own in state["gate_inputs"]]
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

            def gate_input(step: int) -> GateInput:
                while len(self._gate_inputs) <= step:
                    self._advance()
                    tick()
                    trial.progress(name, self._trainer.step, self._steps)
                return self._gate_inputs[step]

            unused = copy.deepcopy(trial.gate)
            weights = (trial._update_gate(gate_input(step)) for step in range(self._steps))
            opening = next((step for step, weight in enumerate(weights) if weight), self._steps)
            if wanted := self._steps - math.ceil(share * (self._steps - opening)):
                gate_input(wanted - 1)
        start = max(step for step in self._snapshots if step <= wanted)

        trial.gate = unused
        trial.load_state_dict(self._snapshots[start])
        trial._counts.shared_tokens, trial.model.tokens_seen = trial.model.tokens_seen, 0.0
        # A short trial's gate has just opened, whatever it would have made of the skipped steps.
        for given in self._gate_inputs[: min(start, opening + 1)]:
            trial._update_gate(given)
        if start > opening:
            trial._counts.opening, trial._counts.start = opening, start

    def highest_threshold(self, gate: Any) -> float:
        """At which this fresh gate would still open in time to matter. All steps must be done."""
        low, high = 0.0, 1.0
        inputs = self._gate_inputs[: math.ceil(_IN_TIME * self._steps)]
        for _ in range(7):
            trial = copy.deepcopy(gate)
            trial.threshold = (low + high) / 2
            opens = any(trial.update(loss, gradient, task=task) for loss, gradient, task in inputs)
            low, high = (trial.threshold, high) if opens else (low, trial.threshold)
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
        """Each snapshot goes to a file of its own, once."""
        assert self._folder
        for step in self._snapshots.keys() - self._written:
            self._folder.write_state(f"{_FOLDER}/{step}.safetensors", self._snapshots[step])
            self._written.add(step)
        steps = sorted(self._written - {0})
        return {"trainer": self._snapshot(), "gate_inputs": self._gate_inputs, "snapshots": steps}

    def _stored(self) -> dict[str, Any] | None:
        if not (self._folder and (state := self._checkpoint.restore())):
            return None
        try:
            read = self._folder.read_state
            return state | {
                "snapshots": {n: read(f"{_FOLDER}/{n}.safetensors") for n in state["snapshots"]}
            }
        except RunError:
            return None  # it is trained again, and ends the same
