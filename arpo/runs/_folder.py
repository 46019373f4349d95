"""The files of a run, and the rules for using a folder."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import filelock
import safetensors

import arpo
from arpo._yaml import parse_yaml
from arpo.errors import ConfigError, RunError

if TYPE_CHECKING:  # a mistake in a config is named before torch is imported
    from torch import Tensor

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
CONFIG = "config.yaml"
WEIGHTS = "model.safetensors"
START = "start.safetensors"
RESPELLING = "respelling.json"
LIMITS = "limits.safetensors"
WRONG_LABELS = "wrong_labels.csv"
METRICS = "metrics.json"
TRIALS = "trials.json"
VALIDATION = "validation.json"
REPORT = "report.html"
HISTORY = "history.json"
FULL = "json"  # the suffix of a trial's record
SHORT = "short.json"  # the same for a short trial
_LOCK = ".lock"
_PARTIAL = ".partial"
_ADVICE = "Choose another folder with --out, or remove this one."


def trial_file(number: int, suffix: str) -> str:
    return f"trials/{number:03d}.{suffix}"


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, which `arpo.load` opens, and what metrics.json holds."""

    path: Path
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


class RunFolder:
    """Reads and writes a run's files. A file is either whole or absent."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._claim: dict[str, Any] | None = None  # the manifest's header, while it is locked

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def is_claimed(self) -> bool:
        return self._claim is not None

    @contextlib.contextmanager
    def claimed(self, kind: str, settings: Mapping[str, Any], data: list[str]) -> Iterator[None]:
        """Locks a folder that is unused, or that holds an earlier start of the same run.

        Args:
            kind: The command, "fit" or "distill".
            settings: Each must be as it was at that start, if it was recorded then.
            data: The fingerprints of the data, which must also be the same.
        """
        self._earlier_start(kind, settings)  # the lock must not land in a stranger's folder
        with self.locked():
            earlier = self._earlier_start(kind, settings)
            if earlier and earlier.get("data") != data:
                self.refuse("a run on other data: the files' contents differ")
            self._claim = {"kind": kind, "settings": dict(settings), "data": data}
            try:
                yield
            finally:
                self._claim = None

    def require_same(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
        changes = list(_changes(old, new))[:4]
        if changes:
            self.refuse(f"a run with another config: {'; '.join(changes)}")

    def refuse(self, held: str) -> NoReturn:
        raise RunError(f"{self.path} holds {held}. {_ADVICE}")

    def update_manifest(self, facts: Mapping[str, Any]) -> None:
        """Adds facts to the manifest. The first call marks a claimed folder as this run's."""
        header = {"format_version": FORMAT_VERSION, "arpo_version": arpo.__version__}
        earlier = self.manifest() if self.has(MANIFEST) else {}
        kept = {key: value for key, value in earlier.items() if key not in header}
        self.write_json(MANIFEST, header | kept | (self._claim or {}) | dict(facts))

    def stored_config(self) -> dict[str, Any]:
        try:
            config = parse_yaml(self.read_text(CONFIG), CONFIG)
        except ConfigError as error:
            raise RunError(f"{self.path / CONFIG} is damaged: {error}") from None
        if not (isinstance(config, dict) and isinstance(config.get("evaluation"), dict)):
            raise RunError(f"{self.path / CONFIG} is damaged: it lacks some of its keys.")
        return config

    def reads(self, name: str) -> bool:
        """Whether that file is there, and whole."""
        try:
            if name.endswith(".json"):
                self.read_json(name)
            else:
                self.read_weights(name)
        except RunError:
            return False
        return True

    def remove(self, *names: str) -> None:
        for name in names:
            with self._explained("remove", name):
                (self.path / name).unlink(missing_ok=True)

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
        """Returns the hash of the chosen weights."""
        with self._explained("read", WEIGHTS):
            return hashlib.sha256((self.path / WEIGHTS).read_bytes()).hexdigest()

    def read_text(self, name: str) -> str:
        with self._explained("read", name):
            return (self.path / name).read_text(encoding="utf-8")

    def read_json(self, name: str) -> Any:
        with self._explained("read", name):
            return json.loads(self.read_text(name))

    def read_weights(self, name: str) -> dict[str, "Tensor"]:
        import safetensors.torch

        with self._explained("read", name):
            return safetensors.torch.load((self.path / name).read_bytes())

    def read_state(self, name: str) -> Any:
        from arpo._serialise import loads

        with self._explained("read", name):
            return loads((self.path / name).read_bytes())

    def write_json(self, name: str, content: object) -> None:
        self.write(name, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())

    def write_weights(self, name: str, weights: Mapping[str, "Tensor"]) -> None:
        import safetensors.torch

        self.write(name, safetensors.torch.save(dict(weights)))

    def write_state(self, name: str, state: Any) -> None:
        from arpo._serialise import dumps

        self.write(name, dumps(state))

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

    def _earlier_start(self, kind: str, settings: Mapping[str, Any]) -> dict[str, Any] | None:
        if self.is_unused():
            return None
        if not self.has(MANIFEST):
            raise RunError(f"{self.path} is not empty, and is not a run. {_ADVICE}")
        manifest = self.manifest()
        if manifest.get("kind") != kind:
            self.refuse(f"a run of `arpo {manifest.get('kind')}`")
        old = manifest.get("settings", {"made_by": "config"})
        shared = old.keys() & settings.keys()
        self.require_same({key: old[key] for key in shared}, {key: settings[key] for key in shared})
        return manifest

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


def _changes(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        # An option that a later release adds to a component is no change.
        keys = old.keys() & new.keys() if name.endswith("options") else old.keys() | new.keys()
        for key in sorted(keys):
            yield from _changes(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif _are_alike_lists_of_components(old, new):
        for place, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from _changes(before, after, f"{name}.{place}")
    elif old != new:
        yield f"{name} was {old!r} and is now {new!r}"


def _are_alike_lists_of_components(old: Any, new: Any) -> bool:
    if not (isinstance(old, list) and isinstance(new, list) and len(old) == len(new)):
        return False
    return all(isinstance(item, Mapping) for item in old + new)
