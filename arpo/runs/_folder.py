import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
from torch import Tensor

from arpo.errors import RunError
from arpo.runs._state import loads

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
CONFIG = "config.yaml"
WEIGHTS = "model.safetensors"
START = "start.safetensors"
RESPELLING = "respelling.json"
METRICS = "metrics.json"
TRIALS = "trials.json"
VALIDATION = "validation.json"
REPORT = "report.html"
FULL, SHORT = "json", "short.json"  # the suffixes of a trial's history
_LOCK = ".lock"
_PARTIAL = ".partial"


def trial_file(number: int, suffix: str) -> str:
    return f"trials/{number:03d}.{suffix}"


class RunFolder:
    """Reads and writes a run's files. A file is either whole or absent."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def is_unused(self) -> bool:
        if not self.path.exists():
            return True
        return self.path.is_dir() and all(
            item.name.endswith((_LOCK, _PARTIAL)) for item in self.path.iterdir()
        )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second run out. The system frees the lock if this process dies."""
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        with self._explained("write"):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunError(
                    f"Another run is using {self.path}. Wait for it, or choose another folder."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def manifest(self) -> dict[str, Any]:
        if not self.has(MANIFEST):
            raise RunError(f"{self.path} is not a run folder: it has no {MANIFEST}.")
        manifest = self.read_json(MANIFEST)
        version = manifest.get("format_version") if isinstance(manifest, dict) else None
        if not isinstance(version, int):
            raise RunError(f"{self.path / MANIFEST} is not arpo's: it has no format_version.")
        if version > FORMAT_VERSION:
            raise RunError(
                f"{self.path} has format version {version}, and this arpo reads up to "
                f"{FORMAT_VERSION}. Upgrade arpo."
            )
        return manifest

    def digest(self) -> str:
        """Of the chosen weights."""
        with self._explained("read", WEIGHTS):
            return hashlib.sha256((self.path / WEIGHTS).read_bytes()).hexdigest()

    def read_text(self, name: str) -> str:
        with self._explained("read", name):
            return (self.path / name).read_text(encoding="utf-8")

    def read_json(self, name: str) -> Any:
        with self._explained("read", name):
            return json.loads(self.read_text(name))

    def read_weights(self, name: str) -> dict[str, Tensor]:
        with self._explained("read", name):
            return safetensors.torch.load((self.path / name).read_bytes())

    def read_state(self, name: str) -> Any:
        with self._explained("read", name):
            return loads((self.path / name).read_bytes())

    def write_json(self, name: str, content: object) -> None:
        self.write(name, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())

    def write_weights(self, name: str, weights: Mapping[str, Tensor]) -> None:
        self.write(name, safetensors.torch.save(dict(weights)))

    def write(self, name: str, content: bytes) -> None:
        target = self.path / name
        partial = target.with_name(target.name + _PARTIAL)
        with self._explained("write", name):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _explained(self, verb: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot {verb} {self.path / name}: {error.strerror or error}."
            ) from error
        except (ValueError, KeyError, RecursionError, safetensors.SafetensorError) as error:
            raise RunError(f"{self.path / name} is damaged: {error}.") from error
