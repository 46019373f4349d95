"""Reads a run of format 1, whose model was described only by its config."""

from collections.abc import Mapping
from typing import Any

from arpo.runs._folder import METRICS, RunFolder


def current_manifest(folder: RunFolder) -> dict[str, Any]:
    """The manifest as this release writes it. The folder is left as it is."""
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
