"""Finding a Hugging Face model, and the same one again later."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from arpo.errors import ConfigError, RunError


def pinned(name: str, revision: str | None) -> tuple[str, str | None]:
    """A name and revision that will find the same model from anywhere, and later."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return str(Path(name).resolve()), None
    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    return name, Path(cached).parent.name if isinstance(cached, str) else revision


def identity(name: str, revision: str | None) -> dict[str, str | None]:
    """What a run records of a pinned model. A folder has no revision, so its weights are hashed."""
    digest = hashlib.sha256()
    for path in sorted(Path(name).glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return {"name": name, "revision": revision, "sha256": None if revision else digest.hexdigest()}


def check_unchanged(recorded: Mapping[str, Any]) -> None:
    if identity(recorded["name"], recorded["revision"])["sha256"] != recorded["sha256"]:
        raise RunError(f"The weights in {recorded['name']} have changed since the run.")


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    """Explains a failure, and hides transformers' warning that a new head is untrained."""
    from safetensors import SafetensorError
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except ConfigError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"The model {name!r} did not load. It must be a Hugging Face model that this machine "
            f"can reach, or a folder, with safetensors weights. ({cause})"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
