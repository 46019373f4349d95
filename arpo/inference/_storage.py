"""Saves a model to a run folder, and loads it from there."""

import json
import zlib
from typing import Any

import torch

from arpo.errors import RunError
from arpo.models import PromptedModel
from arpo.runs import LIMITS, MANIFEST, RESPELLING, WEIGHTS, RunFolder, current_manifest
from arpo.spelling import stored_respeller

_REBUILD = "Run its `arpo fit` command again, which makes it from the trials that are saved."


def save_model(model: PromptedModel, folder: RunFolder) -> None:
    """Writes the model's respellers, limits, config and trained weights.

    The old weights are removed first and the new ones written last, so that an interrupted save
    never leaves one model's weights with another's config.
    """
    states = {task: respeller.__getstate__() for task, respeller in model.respellers.items()}
    folder.remove(WEIGHTS, RESPELLING, LIMITS)
    if states:
        folder.write(RESPELLING, json.dumps(states, separators=(",", ":")).encode())
    if model.limits:
        folder.write_state(LIMITS, model.limits)
    contents = {"respelt_tasks": list(states), "has_limits": bool(model.limits)}
    folder.update_manifest(model.get_config() | contents)
    folder.write_weights(WEIGHTS, model.trained_weights())


def is_saved(folder: RunFolder) -> bool:
    """Returns whether all the files of the folder's model are there and can be read."""
    files = [WEIGHTS]
    if folder.manifest().get("respelt_tasks"):
        files.append(RESPELLING)
    if folder.manifest().get("has_limits"):
        files.append(LIMITS)
    return all(folder.reads(name) for name in files)


def load_model(
    folder: RunFolder, *, run_code: bool, device: str | torch.device | None
) -> PromptedModel:
    """Returns the folder's model with its respellers. Raises `RunError` if a file is damaged."""
    if folder.manifest().get("kind") == "distill":
        raise RunError(f"{folder.path} holds an image model. Open it with arpo.load_student.")
    if not folder.has(WEIGHTS):
        raise RunError(f"{folder.path} has no model yet. {_REBUILD}")
    try:
        manifest = current_manifest(folder)
        weights = _read(folder, WEIGHTS)
        model = PromptedModel.from_config(manifest, run_code=run_code, device=device)
        respelt_tasks = manifest.get("respelt_tasks", ())
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise RunError(f"{folder.path / MANIFEST} is damaged: {error!r}") from None
    model.load_trained_weights(weights)
    if manifest.get("has_limits"):
        model.limits = _read(folder, LIMITS)
    states = _read(folder, RESPELLING) if respelt_tasks else {}
    try:
        for task in respelt_tasks:
            model.respellers[task] = stored_respeller(states[task], model.backbone.tokenizer)
    except (KeyError, TypeError, AttributeError, ValueError, EOFError, OSError, zlib.error):
        raise RunError(
            f"{folder.path / RESPELLING} is damaged: it holds no list of words."
        ) from None
    return model


def _read(folder: RunFolder, name: str) -> Any:
    readers = {WEIGHTS: folder.read_weights, LIMITS: folder.read_state}
    try:
        return readers.get(name, folder.read_json)(name)
    except RunError as error:
        raise RunError(f"{error} {_REBUILD}") from None
