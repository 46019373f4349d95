"""All that it takes to open, and to resume, what an earlier release stored.

Each function turns stored data into today's form, so that no other module knows of a format.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from arpo.errors import RunError
from arpo.runs._folder import CONFIG, MANIFEST, METRICS, RunFolder

_DADEE_OPTIONS_BEFORE = {"temperature": 1.0, "adaptation_rate": 1.0, "clip": 0.0}
# For each config key that a stored config may lack, the value under which that run was made.
CONFIG_VALUES_BEFORE: dict[str, Any] = {
    # Added in format 2.
    "head.split": False,
    "head.self_training": False,
    "model.respell": False,
    "head.closed_form": False,
    "train.keep_best": False,
    "head.calibrate": False,
    "evaluation.suite": "text-v1",
    "evaluation.baseline": False,
    # Added in format 3.
    "head.prior": False,
    "head.names": False,
    "head.refit": False,
    "data.separate_copies": False,
    "data.both_ends": False,
    "train.even_labels": True,
    "train.start_temperature": 1.0,
    "loss.small_labels": False,
    **{f"rival.{name}": value for name, value in _DADEE_OPTIONS_BEFORE.items()},
}
# For each tuning, the options that a stored manifest may lack.
_TUNING_OPTIONS_BEFORE: dict[str, dict[str, Any]] = {"attempt": {"affine": False}}

# The same for `arpo distill`. Both were added in format 3.
DISTILL_VALUES_BEFORE: dict[str, Any] = {"teacher.steps": 0, "train.keep_best": False}

_UNRECORDED_PROMPT_LR = 1e-2  # the default of the releases that did not record this rate
_UNRECORDED_BATCH_NORM_LR = 1e-4


class EarlierDefaults(NamedTuple):
    """The defaults under which a `Trainer` began a folder, where today's differ.

    Attributes:
        tuning: The model's default tuning.
        tuning_options: Those that the stored tuning has gained since.
        tasks: Each task's stored `TaskSpec`, which has the `max_length` and `both_ends`.
        arguments: Values for the `TrainingArguments` that are None.
        step_options: For `default_steps`.
        head_options: For `ClosedFormHead`.
        rival_options: For the stage of each rival, by its name.
        later_stages: The names of today's default stages that did not exist.
    """

    tuning: str
    tuning_options: dict[str, Any]
    tasks: dict[str, dict[str, Any]]
    arguments: dict[str, Any]
    step_options: dict[str, Any]
    head_options: dict[str, Any]
    rival_options: dict[str, dict[str, Any]]
    later_stages: list[str]


def current_manifest(folder: RunFolder) -> dict[str, Any]:
    """Returns the manifest as this release writes it.

    In format 1, only the config described the model.
    """
    manifest = folder.manifest()
    if manifest.get("kind") != "fit":
        return manifest
    if manifest["format_version"] > 1:
        options = _TUNING_OPTIONS_BEFORE.get(manifest.get("tuning", ""))
        if options is None:
            return manifest
        return manifest | {"tuning_options": options | manifest["tuning_options"]}
    config = folder.stored_config()
    model = config["model"]
    searched = folder.read_json(METRICS)["strategy"]["settings"] if folder.has(METRICS) else {}
    conventions = {"pooling": "first", "input_prefix": "", "scales_embeddings": False}
    return manifest | {
        "backbone": manifest["backbone"] | conventions | {"dtype": model["dtype"]},
        "tuning": model["tuning"],
        "tuning_options": model["options"],
        "prefix_length": model["prefix_length"],
        "invariant_share": searched.get("invariant_share", model["invariant_share"]),
        "closed_form_head": False,
        "seed": config["seed"],
        "tasks": {
            name: _task_of_format_1(config, name, record)
            for name, record in manifest["tasks"].items()
        },
    }


def current_distill_manifest(folder: RunFolder) -> dict[str, Any]:
    """Returns a distillation's manifest as this release writes it. The folder is not changed.

    Earlier releases described the student only in the config. The earliest also had no named image
    models, no `model.image_size` or `model.prompt`, and no record of the visual prompts' rate.
    """
    manifest = folder.manifest()
    if "student_spec" in manifest:
        return manifest

    config = folder.stored_config()
    try:
        model = config["model"]
        lr = config["train"]["lr"]
        student_spec = {
            "tower": model["tower"],
            "width": model["width"],
            "visual_prompts": model["prefix_length"] if model["tuning"] == "prompt" else 0,
            "image_size": model.get("image_size", 0),
            "prompt": model.get("prompt"),
        }
    except KeyError as error:
        raise RunError(f"{folder.path / CONFIG} is damaged: it has no {error}.") from None
    return manifest | {
        "student_spec": student_spec,
        "tower": manifest.get("tower"),
        "prompt_lr": manifest.get("prompt_lr", _UNRECORDED_PROMPT_LR if lr is None else lr),
        "batch_norm_lr": manifest.get("batch_norm_lr", _UNRECORDED_BATCH_NORM_LR),
    }


def earlier_distill_defaults(folder: RunFolder) -> dict[str, Any]:
    """Returns the defaults of a distillation that was killed before it wrote its config."""
    if "teacher_steps" in folder.manifest():
        return {}
    return {"method": "moo_ad"} | DISTILL_VALUES_BEFORE


def stored_suite(folder: RunFolder) -> str | None:
    """Returns the text suite that a run's config chose. Earlier manifests did not record it."""
    suite = folder.manifest().get("suite")
    if suite is None and folder.has(CONFIG):
        return folder.stored_config()["evaluation"].get("suite", "text-v1")
    return suite


def current_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """Returns a training's saved state with today's keys. Format 1 had fewer, and other names."""
    record = dict(state["record"])
    faults = record.pop("faults", ())
    current: dict[str, Any] = {"tokens": 0.0, "stage_losses": {}, **state, "record": record}
    updates = current.pop("updates", None)
    if updates:
        moments = updates["optimiser"]["state"]
        current["optimizer"] = updates | {"moments": moments, "faults": faults}
    return current


def current_start(start: dict[str, Any]) -> dict[str, Any]:
    """Returns a stored closed-form start with today's keys. Format 2 had no out-of-fold scores."""
    return {"out_of_fold": {}, "suspects": {}} | start


def comparable_with_earlier(settings: dict[str, Any]) -> dict[str, Any]:
    """Respells a `Trainer`'s settings, so that an earlier release's can equal them."""
    options = dict(settings["training_options"])
    model = dict(settings["model"])
    if options["mixed_precision"] == "auto":  # the default was "none"
        options["mixed_precision"] = "none"
    balance = options.pop("balance")
    if balance != "sum":  # earlier trainers summed their terms' gradients, and do not say so
        model["balance"] = balance
    return settings | {"model": model, "training_options": options}


def earlier_defaults(path: str | os.PathLike[str]) -> EarlierDefaults | None:
    """Returns None unless the folder holds a training that a `Trainer` began in format 2."""
    folder = RunFolder(path)
    manifest = folder.manifest() if folder.has(MANIFEST) else {}
    settings = manifest.get("settings", {})
    if "training_options" not in settings:
        return None
    # Resuming writes the settings again, with today's keys and this mark.
    if "prior" in settings["training_options"] and not settings.get("began_in_format_2"):
        return None
    stages = {stage["class"]: stage["options"] for stage in settings["stages"]}
    return EarlierDefaults(
        tuning="lora",
        tuning_options=_TUNING_OPTIONS_BEFORE.get(manifest["tuning"], {}),
        tasks=manifest["tasks"],
        arguments={"prior": False, "even_labels": True, "start_temperature": 1.0},
        step_options={"passes": 1, "backbone": None, "has_label_words": False},
        head_options={"names": False},
        rival_options={
            "dadee": _DADEE_OPTIONS_BEFORE,
            "infoprompt": stages.get("InfoPrompt", {}),
        },
        later_stages=["trust", "refit"],
    )


def earlier_term_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the `Disentanglement` options under which a `Trainer` began the folder.

    It holds only those whose default has changed since.
    """
    folder = RunFolder(path)
    manifest = folder.manifest() if folder.has(MANIFEST) else {}
    terms = manifest.get("settings", {}).get("disentanglement")
    if not terms or (terms["options"] or {}).get("small_labels"):
        return {}
    return {"small_labels": False}


def earlier_guesses(folder: RunFolder, task: str) -> dict[str, Any]:
    """Returns the `data` keys that readers guessed before format 3, and might now settle otherwise.

    With them, such a run reads its source into the rows that it began with.
    """
    if not _began_before_format_3(folder):
        return {}
    record = current_manifest(folder).get("tasks", {}).get(task)
    if record is None:
        return {}
    guesses: dict[str, Any] = {}
    readings = record["reader"]["readings"]
    marks = {mark for reading in readings for mark in reading.get("no_label", ())}
    if marks:
        guesses["no_label"] = sorted(marks)
    if record["task"] == "classification":
        guesses["multi_label"] = False
    return guesses


def keys_once_guessed(folder: RunFolder) -> tuple[str, ...]:
    """Returns the keys that a resumed run may gain, as today's readers may ask for them."""
    if _began_before_format_3(folder):
        return ("data.encoding", "data.delimiter", "data.quoting")
    return ()


def _began_before_format_3(folder: RunFolder) -> bool:
    """The config tells, as unlike the manifest it is never written again."""
    if not (folder.has(MANIFEST) and folder.has(CONFIG)):
        return False
    is_fit = folder.manifest().get("kind") == "fit"
    return is_fit and "prior" not in folder.stored_config().get("head", {})


def _task_of_format_1(
    config: Mapping[str, Any], name: str, record: Mapping[str, Any]
) -> dict[str, Any]:
    overrides = config["tasks"].get(name, {})
    data = config["data"] | overrides.get("data", {})
    task = config["task"] | overrides.get("task", {})
    options = config["task"]["options"] | task["options"]
    words = config["task"]["label_words"] | task["label_words"]
    if words:
        options["label_words"] = words
    text_columns = data["text"] if isinstance(data["text"], list) else [data["text"]]
    reading: dict[str, Any] = {"text": [str(column) for column in text_columns]}
    for key in ("label", "domain"):
        reading[key] = None if data[key] is None else str(data[key])
    reader = {
        "pairs": record["pairs"],
        "template": data["template"],
        "readings": [reading],
        "classes": record["facts"].get("labels", []),
        "no_label": data["no_label"],
    }
    kept = {key: record[key] for key in ("task", "facts", "domains")}
    return kept | {"options": options, "max_length": data["max_length"], "reader": reader}
