"""One run of a comparison, which must be the run that the command describes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arpo.composer._config import FREE_KEYS, Settings
from arpo.composer._fit_schema import FIT
from arpo.composer._job import Job
from arpo.errors import RunWarning, notify
from arpo.runs import CONFIG, MANIFEST, VALIDATION, RunFolder
from arpo.types import Progress, no_progress

if TYPE_CHECKING:
    from arpo.models import Backbone, PromptedModel


class ComparedJob(Job):
    """In a stored run, a key that is not given keeps its value, as its default may have changed.

    A key that the earlier command gave must not pass for the default in that way. So the names of
    the given keys are kept in a file beside the run's folder.

    Args:
        given: Dotted keys.
        fallback: For keys that neither those nor a stored run settle.
    """

    def __init__(
        self, given: Settings, out: Path, fallback: Settings, backbones: "dict[object, Backbone]"
    ) -> None:
        super().__init__(given, {"out": out}, fallback=fallback, backbones=backbones)
        self._given = given
        self._fallback = fallback
        self._parent = RunFolder(out.parent)
        self._record = f"{out.name}.keys.json"
        self._require_same_command(RunFolder(out))

    def source_score(self, progress: Progress) -> float:
        """Trains, but scores only the validation rows. `fit` later goes on from there."""
        with self._claimed() as folder:
            if not folder.has(VALIDATION):
                score = self._pipeline.validation_score(folder, progress)
                folder.write_json(VALIDATION, {"score": score})
            return folder.read_json(VALIDATION)["score"]

    def saved_model(self) -> "PromptedModel":
        from arpo.inference import load

        config = self.config
        return load(FIT.folder(config), run_code=config.task.run_code, device=config.device).model

    def check(self) -> None:
        """Raises what `fit` would before its first step, and starts no run."""
        folder = FIT.folder(self.config)
        if not folder.is_unused():
            with self._claimed():
                pass
        if not folder.has(MANIFEST):
            self._pipeline.build(None, no_progress)
        self._notify_of_kept_values(folder)

    def _notify_of_kept_values(self, folder: RunFolder) -> None:
        """For a stored run with no record of its command's keys."""
        if not folder.has(CONFIG) or self._parent.has(self._record):
            return
        stored = FIT.compared(FIT.stored(folder))
        fresh = self._fresh_keys()
        differing = [f"{key}={value}" for key, value in stored.items() if fresh.get(key) != value]
        if differing:
            notify(
                f"{folder.path} goes on with {', '.join(differing)}, which this command does not "
                "set. For today's defaults, choose another folder.",
                RunWarning,
            )

    @contextlib.contextmanager
    def _claimed(self) -> Iterator[RunFolder]:
        with super()._claimed() as folder:
            if not folder.has(CONFIG):
                self._parent.write_json(self._record, sorted(self._given.keys() - FREE_KEYS))
            yield folder

    def _require_same_command(self, folder: RunFolder) -> None:
        if not (folder.has(CONFIG) and self._parent.has(self._record)):
            return
        dropped = set(self._parent.read_json(self._record)) - self._given.keys()
        if dropped:
            folder.require_same(FIT.compared(FIT.stored(folder)), self._fresh_keys())

    def _fresh_keys(self) -> dict[str, Any]:
        """Returns the keys as the command would set them in an empty folder."""
        return FIT.compared(Job(self._given, {"out": None}, fallback=self._fallback).config)
