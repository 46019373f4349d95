"""Objects that watch a training."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arpo.errors import ConfigError, MissingDependencyError, unknown
from arpo.types import Progress


class Callback:
    """Watches a `Trainer`, which passes itself as `trainer`. Override any of the methods.

    Under `accelerate launch`, only the first process calls them.

    Example:
        >>> class Losses(Callback):
        ...     seen = []
        ...     def on_step_end(self, trainer):
        ...         self.seen.append(trainer.history[-1]["task"])
        >>> Trainer(model, corpus, TrainingArguments(steps=3), callbacks=[Losses()]).train()
        >>> len(Losses.seen)
        3
    """

    def on_train_begin(self, trainer: Any) -> None:
        """Called before the first stage."""

    def on_step_end(self, trainer: Any) -> None:
        """Called after each optimiser step. In a search, `trainer` is the trial's."""

    def on_train_end(self, trainer: Any) -> None:
        """Called after the last stage."""

    def on_progress(self, stage: str, done: int, total: int) -> None:
        """Called often, in every phase of the work."""

    def on_log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        """Called with each step's terms, each trial's scores, and each domain's."""


class ProgressCallback(Callback):
    """Passes the progress on to a function."""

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
        self._tracker_classes = [_tracker_class(name) for name in names]
        self._folder = Path(folder)
        self._started: list[Any] = []

    def on_log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        for tracker_class in self._tracker_classes[len(self._started) :]:
            if tracker_class.requires_logging_directory:
                tracker = tracker_class(self._folder.name, str(self._folder / "logs"))
            else:
                tracker = tracker_class(self._folder.name)
            self._started.append(tracker)
            tracker.start()
        numbers = {
            f"{group}/{name}": value for name, value in values.items() if isinstance(value, float)
        }
        for tracker in self._started:
            tracker.log(numbers, step=step)

    def close(self) -> None:
        """Flushes the trackers. A later log starts them again."""
        while self._started:
            self._started.pop().finish()


def _tracker_class(name: str) -> Any:
    from accelerate import tracking

    if name not in tracking.LOGGER_TYPE_TO_CLASS:
        raise ConfigError(unknown("tracker", name, tracking.LOGGER_TYPE_TO_CLASS))
    if name not in map(str, tracking.get_available_trackers()):
        raise MissingDependencyError(f"The tracker {name!r} is not installed.")
    return tracking.LOGGER_TYPE_TO_CLASS[name]
