"""Takes a folder for a run: an unused one, or one that holds an earlier start of the same run."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import arpo
from arpo.composer._config import C, Schema
from arpo.composer._yaml import parse_yaml, to_yaml
from arpo.errors import RunError
from arpo.runs._folder import CONFIG, FORMAT_VERSION, MANIFEST, RunFolder

_ADVICE = "Choose another folder with --out, or remove this one."
# These leave the result as it is.
_FREE_KEYS = ("out", "search.workers", "train.trackers", "train.save_every", "task.run_code")
# Files are compared by their contents, so they may move.
_FILE_KEYS = ("data.source", "data.target", "data.unlabelled")


@contextlib.contextmanager
def claim(
    folder: RunFolder, schema: Schema[C], config: C, data: list[str], kind: str = "fit"
) -> Iterator[dict[str, Any] | None]:
    """Locks the folder, and gives the manifest of an earlier start. `data` are its fingerprints."""
    _earlier_start(
        folder, schema, config, data, kind
    )  # the lock must not land in a stranger's folder
    with folder.locked():
        yield _earlier_start(folder, schema, config, data, kind)


def begin(
    folder: RunFolder, config: Any, data: list[str], kind: str, facts: Mapping[str, Any]
) -> None:
    """Writes the manifest, with these facts in it, and the config."""
    header = {"format_version": FORMAT_VERSION, "arpo_version": arpo.__version__, "kind": kind}
    folder.write_json(MANIFEST, {**header, **facts, "data": data})
    folder.write(CONFIG, to_yaml(config).encode())


def saved_config(folder: RunFolder, schema: Schema[C]) -> C:
    settings = parse_yaml(folder.read_text(CONFIG), folder.path / CONFIG)
    if not isinstance(settings, dict):
        raise RunError(f"{folder.path / CONFIG} is damaged: it holds no keys.")
    return schema.resolve(schema.values_before, settings, preset=False)[0]


def _earlier_start(
    folder: RunFolder, schema: Schema[C], config: C, data: list[str], kind: str
) -> dict[str, Any] | None:
    if folder.is_unused():
        return None
    if not folder.has(MANIFEST):
        raise RunError(f"{folder.path} is not empty, and is not a run. {_ADVICE}")
    manifest = folder.manifest()
    if manifest.get("kind") != kind:
        raise RunError(f"{folder.path} holds a run of `arpo {manifest.get('kind')}`. {_ADVICE}")
    if not folder.has(CONFIG):
        return None
    old, new = _compared(schema, saved_config(folder, schema)), _compared(schema, config)
    if changed := [key for key in old | new if old.get(key) != new.get(key)]:
        details = "; ".join(
            f"{k} was {old.get(k)!r} and is now {new.get(k)!r}" for k in changed[:4]
        )
        raise RunError(f"{folder.path} holds a run with another config: {details}. {_ADVICE}")
    if manifest.get("data") != data:
        raise RunError(
            f"{folder.path} holds a run on other data: the files' contents differ. {_ADVICE}"
        )
    return manifest


def _compared(schema: Schema[Any], config: Any) -> dict[str, Any]:
    return {
        key: f"{len(value) if isinstance(value, list) else 1} file(s)"
        if key.endswith(_FILE_KEYS)
        else value
        for key, value in schema.flatten(dataclasses.asdict(config)).items()
        if key not in _FREE_KEYS
    }
