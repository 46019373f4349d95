"""What it takes to open, and to resume, a distillation that an earlier release stored."""

from typing import Any

from arpo.errors import RunError
from arpo.runs._folder import CONFIG, RunFolder

_UNRECORDED_PROMPT_LR = 1e-2  # the default of the releases that did not record this rate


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
    }
