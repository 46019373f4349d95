"""A study in one JSON file."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from arpo.errors import DataError, InputError, RunError

FORMAT = 1


class Storage:
    """`definition` is whatever gives the trials their meaning. A file with another is refused."""

    def __init__(self, path: str | os.PathLike[str], definition: Mapping[str, Any]) -> None:
        self._path, self._definition = Path(path), definition
        try:
            survives = json.loads(json.dumps(definition)) == definition
        except TypeError:
            survives = False
        if not survives:
            raise InputError(
                "A stored study needs choices that JSON can hold: strings, numbers, booleans, "
                "None, and lists and dicts of them."
            )

    def restore(self, load: Callable[[Mapping[str, Any]], None]) -> None:
        """Hands `load` the saved state, if there is one."""
        if not self._path.exists():
            return
        try:
            saved = json.loads(self._path.read_text(encoding="utf-8"))
            refusal = self._refusal(saved)
            if refusal is None:
                load(saved)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"{self._path} is damaged, or is not a study: {error!r}") from error
        if refusal is not None:
            raise DataError(f"{self._path} {refusal}")

    def _refusal(self, saved: Mapping[str, Any]) -> str | None:
        if saved["format"] > FORMAT:
            return f"has format {saved['format']}, and this arpo reads {FORMAT}. Upgrade arpo."
        for part, ours in self._definition.items():
            theirs = saved[part]
            changed = [
                name
                for name in {**theirs, **ours}
                if name not in theirs or name not in ours or theirs[name] != ours[name]
            ]
            # Order counts: it decides which column of the Sobol sequence a parameter takes.
            if changed or list(theirs) != list(ours):
                return (
                    f"holds another study: its {part} changed in {changed or 'order'}. "
                    "Put that back, or use a new file."
                )
        return None

    def save(self, state: Mapping[str, Any]) -> None:
        """A crash at any moment leaves the old file or the new one."""
        text = json.dumps({"format": FORMAT, **self._definition, **state}, indent=1)
        partial = self._path.with_name(f".{self._path.name}.partial")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("w", encoding="utf-8") as file:
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path)
        except OSError as error:
            raise RunError(f"Cannot save the study to {self._path}: {error}") from error
