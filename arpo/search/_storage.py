"""A study in one JSON file."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from arpo.errors import DataError, InputError, RunError

FORMAT = 1


class Storage:
    """Saves and restores a study's state.

    `definition` holds whatever gives the trials their meaning: the space, the objectives and the
    constraints. A file with another definition is refused.
    """

    def __init__(self, path: str | os.PathLike[str], definition: Mapping[str, Any]) -> None:
        self._path = Path(path)
        self._definition = definition
        try:
            survives_json = json.loads(json.dumps(definition)) == definition
        except TypeError:
            survives_json = False
        if not survives_json:
            raise InputError(
                "A stored study needs choices that JSON can hold: strings, numbers, booleans, "
                "None, and lists and dicts of them."
            )

    def restore(self, load: Callable[[Mapping[str, Any]], None]) -> None:
        """Calls `load` with the saved state, if there is one. Its errors mean a damaged file."""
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
        """Returns why this study cannot resume from what was saved, or None if it can."""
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
                what = changed if changed else "order"
                return (
                    f"holds another study: its {part} changed in {what}. "
                    "Put that back, or use a new file."
                )
        return None

    def save(self, state: Mapping[str, Any]) -> None:
        """Writes the file, so that a crash at any moment leaves the old one or the new one."""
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
