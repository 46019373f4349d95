"""Keeps two trainings out of one folder, and a resumed one at the precision that it began in."""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from arpo.data import Corpus
from arpo.errors import RunWarning, notify
from arpo.models import PromptedModel
from arpo.optim import PRECISIONS, Optimizer
from arpo.runs import FORMAT_VERSION, MANIFEST, TRIALS, RunFolder, comparable_with_earlier
from arpo.training._arguments import TrainingArguments
from arpo.training._outcome import Outcome

_PRECISION = "mixed_precision"  # the manifest's key


@contextlib.contextmanager
def claimed_for(
    model: PromptedModel,
    corpora: Mapping[str, Corpus],
    path: str | os.PathLike[str],
    describe_training: Callable[[], dict[str, Any]],
    search: Mapping[str, Any] | None,
) -> Iterator[RunFolder]:
    """Locks a folder that is unused or holds this training, unless the caller has claimed it.

    Args:
        describe_training: Returns the settings that must match those in the folder.
        search: The settings of the search that does the training, if one does.
    """
    folder = path if isinstance(path, RunFolder) else RunFolder(path)
    config = model.get_config()  # first, as it refuses a model that could not be loaded again
    with contextlib.ExitStack() as stack:
        if not folder.is_claimed:
            fingerprints = [sha for corpus in corpora.values() for sha in corpus.fingerprints]
            settings = describe_training()
            if search:
                settings["search"] = search
            stack.enter_context(folder.claimed("fit", settings, fingerprints))
            _require_same_kind(folder, searched=search is not None)
        if not folder.has(MANIFEST):
            folder.update_manifest(config)
        yield folder


def settings_to_match(
    model: PromptedModel, corpora: Mapping[str, Corpus], args: TrainingArguments
) -> dict[str, Any]:
    """Describes the model, the split and the arguments.

    A setting that a stored run lacks is not compared, at the top level or among options.
    """
    config = model.get_config()
    tuning_options = dict(config["tuning_options"])
    tuning_options.pop("invariant_share", None)  # a search may end with another
    options = dataclasses.asdict(args)
    options["save_every"] = None  # it does not change the result
    options["prior"] = args.prior is not False
    splits = []
    for corpus in corpora.values():
        texts = [row.text for row in corpus.train]
        splits.append(zlib.crc32(ascii(texts).encode()))
    settings = {
        "made_by": "Trainer",
        "model": {key: config[key] for key in ("backbone", "tuning", "closed_form_head", "seed")},
        "tuning_options": tuning_options,
        "tasks": [(spec.task, spec.options, spec.max_length) for spec in model.specs.values()],
        "split": splits,
        "training_options": options,
        "mixed_precision": args.mixed_precision,
    }
    return comparable_with_earlier(settings)


def _require_same_kind(folder: RunFolder, *, searched: bool) -> None:
    """A search and a single training both number their trials from 0, so they cannot share."""
    if not folder.has(MANIFEST):
        return
    holds_search = "search" in folder.manifest().get("settings", {}) or folder.has(TRIALS)
    if holds_search and not searched:
        folder.refuse("a search, and this training is not one")
    if searched and not holds_search:
        folder.refuse("a single training, and this is a search")


def require_same_steps(folder: RunFolder, trial: int, record: Mapping[str, Any]) -> None:
    """Equal settings can still give two trainings, as when a model is trained a second time."""
    stored = Outcome.read(folder, trial)
    if stored and stored.record["steps"] != record["steps"]:
        folder.refuse("another training with the same settings")


def precision_to_use(asked: str, model: PromptedModel, folder: RunFolder | None) -> str:
    """Returns the precision that the folder's training began in. A new training's is stored."""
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
    """Does nothing if one is stored. A folder of an older format is left in that format."""
    manifest = folder.manifest()
    if _PRECISION not in manifest and manifest["format_version"] == FORMAT_VERSION:
        folder.update_manifest({_PRECISION: precision})


def _precision_here(asked: str, model: PromptedModel) -> str:
    """Returns what an `Optimizer` makes of `asked`, on this device and under this launch."""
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
