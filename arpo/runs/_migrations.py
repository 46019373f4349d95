"""What it takes to open, and to resume, a run of an older format."""

from collections.abc import Mapping
from typing import Any

from arpo.runs._folder import CONFIG, MANIFEST, METRICS, RunFolder


def current_manifest(folder: RunFolder) -> dict[str, Any]:
    """The manifest as this release writes it. In format 1 only the config described the model."""
    manifest = folder.manifest()
    if manifest["format_version"] > 1 or manifest.get("kind") != "fit":
        return manifest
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
        "tasks": {name: _task(config, name, own) for name, own in manifest["tasks"].items()},
        "suite": "text-v1",
    }


def began_before_format_3(folder: RunFolder) -> bool:
    """Told by the config, which unlike the manifest is never written again."""
    if not (folder.has(MANIFEST) and folder.has(CONFIG)):
        return False
    is_fit = folder.manifest().get("kind") == "fit"
    return is_fit and "prior" not in folder.stored_config().get("head", {})


def earlier_guesses(folder: RunFolder, task: str) -> dict[str, Any]:
    """The `data` keys that the readers guessed before format 3, and might now settle otherwise.

    With them, such a run reads its source into the rows that it began with.
    """
    if not began_before_format_3(folder):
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


def _task(config: Mapping[str, Any], name: str, record: Mapping[str, Any]) -> dict[str, Any]:
    own = config["tasks"].get(name, {})
    data, task = (config[section] | own.get(section, {}) for section in ("data", "task"))
    options = config["task"]["options"] | task["options"]
    if words := config["task"]["label_words"] | task["label_words"]:
        options["label_words"] = words
    text = data["text"] if isinstance(data["text"], list) else [data["text"]]
    label, domain = (None if data[key] is None else str(data[key]) for key in ("label", "domain"))
    reader = {
        "pairs": record["pairs"],
        "template": data["template"],
        "readings": [{"text": list(map(str, text)), "label": label, "domain": domain}],
        "classes": record["facts"].get("labels", []),
        "no_label": data["no_label"],
    }
    kept = {key: record[key] for key in ("task", "facts", "domains")}
    return kept | {"options": options, "max_length": data["max_length"], "reader": reader}
