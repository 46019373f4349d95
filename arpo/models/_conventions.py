"""How a model's makers meant it to be used: its pooling, and the words before each text."""

import json
import re
from pathlib import Path

_POOLING_FILE = "1_Pooling/config.json"  # sentence-transformers'
# E5 says so only in its model card, which asks for this prefix when embeddings are features.
_E5 = re.compile(r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)")


def own_pooling(name: str, revision: str | None) -> str:
    """ "mean" if the model says so, and otherwise "first"."""
    settings = _read(name, revision, _POOLING_FILE)
    means = settings.get("pooling_mode_mean_tokens") or settings.get("pooling_mode") == "mean"
    return "mean" if means else "first"


def own_input_prefix(name: str, revision: str | None) -> str:
    settings = _read(name, revision, "config_sentence_transformers.json")
    prompts = settings.get("prompts")
    for key in ("classification", "Classification", settings.get("default_prompt_name")):
        if isinstance(prompts, dict) and isinstance(prompts.get(key), str):
            return prompts[key]
    return "query: " if _E5.search(name.lower()) else ""


def _read(name: str, revision: str | None, file: str) -> dict[str, object]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = (
            Path(name, file)
            if Path(name).is_dir()
            else hf_hub_download(name, file, revision=revision)
        )
        settings = json.loads(Path(path).read_bytes())
    except (EntryNotFoundError, FileNotFoundError):
        return {}
    return settings if isinstance(settings, dict) else {}
