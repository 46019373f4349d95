"""Objects that watch a training."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arpo.errors import ConfigError, MissingDependencyError, unknown
from arpo.types import Progress

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer


class Callback:
    """Override any of these. Under `accelerate launch`, only the first process calls them.

    Example:
        >>> class Losses(Callback):
        ...     seen = []
        ...     def on_step_end(self, trainer):
        ...         self.seen.append(trainer.history[-1]["task"])
        >>> Trainer(model, corpus, TrainingArguments(steps=3), callbacks=[Losses()]).train()
        >>> len(Losses.seen)
        3
    """

    def on_train_begin(self, trainer: "Trainer") -> None:
        """Before the first stage."""

    def on_step_end(self, trainer: "Trainer") -> None:
        """After each optimiser step. In a search, `trainer` is the trial's."""

    def on_train_end(self, trainer: "Trainer") -> None:
        """After the last stage."""

    def on_progress(self, stage: str, done: int, total: int) -> None:
        """Often, in every phase of the work."""

    def on_log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        """With each step's terms, each trial's scores, and each domain's."""


class ProgressCallback(Callback):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def on_progress(self, stage: str, done: int, total: int) -> None:
        self._progress(stage, done, total)


class TrackerCallback(Callback):
    """Sends what is logged to Accelerate's trackers.

    Args:
        names: Such as "tensorboard" or "wandb".
        folder: Its name is the run's. Trackers that write files use its `logs` folder.

    Example:
        >>> tracker = TrackerCallback(["tensorboard"], "runs/tracked")
        >>> Trainer(model, corpus, TrainingArguments(steps=3), callbacks=[tracker]).train()
        >>> tracker.close()
    """

    def __init__(self, names: Sequence[str], folder: str | os.PathLike[str]) -> None:
        self._kinds, self._folder, self._started = (
            list(map(_kind, names)),
            Path(folder),
            list[Any](),
        )

    def on_log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        for kind in self._kinds[len(self._started) :]:
            place = [str(self._folder / "logs")] if kind.requires_logging_directory else []
            self._started.append(kind(self._folder.name, *place))
            self._started[-1].start()
        numbers = {f"{group}/{k}": v for k, v in values.items() if isinstance(v, float)}
        for tracker in self._started:
            tracker.log(numbers, step=step)

    def close(self) -> None:
        """Flushes them. A later log starts them again."""
        while self._started:
            self._started.pop().finish()


def _kind(name: str) -> Any:
    from accelerate import tracking

    if name not in tracking.LOGGER_TYPE_TO_CLASS:
        raise ConfigError(unknown("tracker", name, tracking.LOGGER_TYPE_TO_CLASS))
    if name not in map(str, tracking.get_available_trackers()):
        raise MissingDependencyError(f"The tracker {name!r} is not installed.")
    return tracking.LOGGER_TYPE_TO_CLASS[name]
