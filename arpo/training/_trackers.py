"""Sends metrics to Accelerate's trackers, such as TensorBoard."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arpo.errors import ConfigError, MissingDependencyError, unknown


def check_trackers(names: Sequence[str]) -> None:
    from accelerate import tracking

    for name in names:
        if name not in tracking.LOGGER_TYPE_TO_CLASS:
            raise ConfigError(unknown("tracker", name, tracking.LOGGER_TYPE_TO_CLASS))
        if name not in map(str, tracking.get_available_trackers()):
            raise MissingDependencyError(f"The tracker {name!r} is not installed.")


class Trackers:
    def __init__(self, names: Sequence[str], folder: Path) -> None:
        from accelerate.tracking import LOGGER_TYPE_TO_CLASS

        self._trackers, self._logged = list[Any](), Counter[str]()
        for kind in (LOGGER_TYPE_TO_CLASS[name] for name in names):
            place = [str(folder / "logs")] if kind.requires_logging_directory else []
            self._trackers.append(kind(folder.name, *place))
            self._trackers[-1].start()

    def log(self, group: str, values: Mapping[str, Any], step: int) -> None:
        numbers = {f"{group}/{k}": v for k, v in values.items() if isinstance(v, float)}
        for tracker in self._trackers:
            tracker.log(numbers, step=step)

    def catch_up(self, group: str, steps: Sequence[Mapping[str, float]]) -> None:
        """Logs the steps that are new. A forked trial brings many at once."""
        for step in range(self._logged[group], len(steps)):
            self.log(group, steps[step], step)
        self._logged[group] = max(self._logged[group], len(steps))

    def close(self) -> None:
        for tracker in self._trackers:
            tracker.finish()
