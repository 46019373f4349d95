"""Finding a Hugging Face model, and the same one again later."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from arpo.errors import ConfigError, RunError

_SETTINGS_FILES = (
    "config.json",
    "preprocessor_config.json",
    "tokenizer*",
    "*_tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
)


def pinned(name: str, revision: str | None) -> tuple[str, str | None]:
    """Returns a name and revision that will find the same model from anywhere, and later."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return str(Path(name).resolve()), None
    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    return name, Path(cached).parent.name if isinstance(cached, str) else revision


def find_file(name: str, revision: str | None, file: str, advice: str) -> Path | None:
    """Finds a file that a model may lack. Returns None if the Hub or the cache says that it does.

    Where neither can tell, as when offline, the error ends with `advice`.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    if Path(name).is_dir():
        path = Path(name, file)
        return path if path.exists() or path.is_symlink() else None
    try:
        return Path(hf_hub_download(name, file, revision=revision))
    except LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the Hub's headers, and so arrives as the cause of this error.
        response = getattr(error.__cause__, "response", None)
        if response is not None and response.status_code == HTTPStatus.NOT_FOUND:
            return None
        # That is a path, or None if the cache knows nothing, or else its mark for a 404.
        if not isinstance(try_to_load_from_cache(name, file, revision=revision), str | None):
            return None
        raise ConfigError(
            f"{file} of {name} is not in the cache, and the Hub did not say whether there is one. "
            f"{advice}"
        ) from error
    except EntryNotFoundError:
        return None


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    """Loads it whole, or raises. transformers would go on without a file that it cannot fetch."""
    import transformers

    find_file(name, revision, "tokenizer_config.json", "Connect once, to fetch the tokenizer.")
    no_vocabulary = f"The vocabulary of {name}'s tokenizer is missing, or not in the cache."
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    except TypeError as error:  # transformers 4 opens the path None
        raise ConfigError(f"{no_vocabulary} ({error})") from error
    if set(tokenizer.get_vocab()) <= set(tokenizer.all_special_tokens):  # 5 builds an empty one
        raise ConfigError(no_vocabulary)
    return tokenizer


def identity(name: str, revision: str | None) -> dict[str, Any]:
    """Describes a pinned model for a run. A folder has no revision, so its files are hashed."""
    weights = b"".join(map(_digest, sorted(Path(name).glob("*.safetensors"))))
    paths = sorted(path for pattern in _SETTINGS_FILES for path in Path(name).glob(pattern))
    return {
        "name": name,
        "revision": revision,
        "sha256": None if revision else hashlib.sha256(weights).hexdigest(),
        "files": {path.name: _settings_digest(path) for path in paths},
    }


def check_unchanged(recorded: Mapping[str, Any]) -> None:
    """Raises `RunError` unless the model still has the `identity` that was recorded."""
    name = recorded["name"]
    if not recorded["revision"] and Path(name).is_absolute() and not Path(name).is_dir():
        raise RunError(f"The run's backbone was the folder {name}, which is no longer there.")
    now = identity(name, recorded["revision"])
    if now["sha256"] != recorded["sha256"]:
        raise RunError(f"The weights in {name} have changed since the run.")
    files = recorded.get("files", now["files"])  # a record of format 1 has only the weights' hash
    changed = {file for file, _ in now["files"].items() ^ files.items()}
    if changed:
        raise RunError(f"{', '.join(sorted(changed))} in {name} have changed since the run.")


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _settings_digest(path: Path) -> str:
    """Ignores the line ends, which Git may change."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    """Explains a failure, and hides transformers' warning that a new head is untrained."""
    from safetensors import SafetensorError
    from transformers import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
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
