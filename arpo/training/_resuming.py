"""Keeps two trainings out of one folder, and a resumed one at the precision that it began in."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from arpo.errors import RunWarning, notify
from arpo.models import PromptedModel
from arpo.optim import PRECISIONS, Optimizer
from arpo.runs import FORMAT_VERSION, MANIFEST, TRIALS, WEIGHTS, RunFolder
from arpo.training._strategies import Outcome

_PRECISION = "mixed_precision"  # the manifest's key


def require_same_kind(folder: RunFolder, *, searched: bool) -> None:
    """A search and a single training both number their trials from 0."""
    if not folder.has(MANIFEST):
        return
    manifest = folder.manifest()
    holds_search = "search" in manifest.get("settings", {}) or folder.has(TRIALS)
    if holds_search and not searched:
        folder.refuse("a search, and this training is not one")
    if searched and not holds_search:
        folder.refuse("a single training, and this is a search")


def require_trials(folder: RunFolder) -> None:
    """For a search that is about to run. `save` alone writes the chosen trial and no other."""
    if folder.has(WEIGHTS) and (folder.path / "trials").is_dir() and not folder.has(TRIALS):
        folder.refuse("the saved model of a search, without the trials that it would resume from")


def require_same_steps(folder: RunFolder, trial: int, record: Mapping[str, Any]) -> None:
    """Equal settings can still give two trainings, as when a model is trained a second time."""
    stored = Outcome.read(folder, trial)
    if stored and stored.record["steps"] != record["steps"]:
        folder.refuse("another training with the same settings")


def manifest_of_format_2(path: str | os.PathLike[str]) -> dict[str, Any] | None:
    """That of a training which a `Trainer` began before format 3, and None for any other folder."""
    folder = RunFolder(path)
    manifest = folder.manifest() if folder.has(MANIFEST) else {}
    settings = manifest.get("settings", {})
    if "training_options" not in settings:
        return None
    # Resuming writes the settings again, with today's keys and a mark.
    is_earlier = "prior" not in settings["training_options"] or settings.get("began_in_format_2")
    return manifest if is_earlier else None


def precision_to_use(asked: str, model: PromptedModel, folder: RunFolder | None) -> str:
    """The one that the folder's training began in. A new training's is stored there."""
    here = _precision_here(asked, model)
    if folder is None:
        return here
    store_precision(folder, here)
    stored = folder.manifest().get(_PRECISION, here)
    if stored not in PRECISIONS or _precision_here(stored, model) != stored:
        folder.refuse(f"a training with mixed_precision={stored}, and this launch asks for {here}")
    if stored != here:
        notify(
            f"{folder.path} began with mixed_precision={stored}, and goes on with it.", RunWarning
        )
    return stored


def store_precision(folder: RunFolder, precision: str) -> None:
    """Unless one is stored. A folder of an older format is left in that format."""
    manifest = folder.manifest()
    if _PRECISION not in manifest and manifest["format_version"] == FORMAT_VERSION:
        folder.update_manifest({_PRECISION: precision})


def _precision_here(asked: str, model: PromptedModel) -> str:
    """What an `Optimizer` makes of `asked`, on this device and under this launch."""
    weight = torch.zeros(1, device=model.device, requires_grad=True)
    optimizer = Optimizer(
        [{"params": [weight], "lr": 0.0}],
        steps=1,
        weight_decay=0.0,
        precision=asked,
        float16_weights=model.backbone.dtype == "float16",
    )
    autocast = optimizer.autocast()
    with autocast:
        if not torch.is_autocast_enabled(autocast.device):
            return "none"
        return str(torch.get_autocast_dtype(autocast.device)).removeprefix("torch.")
