"""Loads TextAttack and contains its side effects. No other module imports it directly."""

import contextlib
import importlib
import importlib.util
import io
import logging.config
import os
import random
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from arpo._patching import environment, ignore, replaced
from arpo.errors import MissingDependencyError

_INSTALL = 'pip install ".[textattack]" in the arpo folder'


def load_textattack() -> Any:
    """Returns the `textattack` module. It takes many seconds to import, so that is done on use."""
    if sys.modules.get("textattack") is not None:
        return sys.modules["textattack"]
    if importlib.util.find_spec("textattack") is None:
        raise MissingDependencyError(f"TextAttack is not installed. Run {_INSTALL}.")
    try:
        with _contained_import():
            return importlib.import_module("textattack")
    except ImportError as error:
        raise MissingDependencyError(
            f"TextAttack does not import ({error}). Run {_INSTALL}."
        ) from error


@contextlib.contextmanager
def _contained_import() -> Iterator[None]:
    """Inside the block, importing TextAttack downloads nothing and changes no global state."""
    import nltk

    cache = Path(os.environ.get("TA_CACHE_DIR", "~/.cache/textattack")).expanduser()
    marker = cache / "post_install_check_3"
    with contextlib.ExitStack() as stack:
        if not marker.exists():
            # The marker skips six downloads. It is removed, so a user's own import makes them.
            cache.mkdir(parents=True, exist_ok=True)
            marker.touch()
            stack.callback(marker.unlink, missing_ok=True)
        stack.enter_context(environment())  # it overwrites HF_HOME and XDG_CACHE_HOME
        stack.enter_context(replaced(logging.config, "dictConfig", ignore))  # it closes handlers
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(seeded_globally(0))
        if not _has_corpus("stopwords"):
            # The import reads stop words for augmenters that we never use, so any list will do.
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            stand_in = SimpleNamespace(words=lambda language: sorted(ENGLISH_STOP_WORDS))
            stack.callback(setattr, nltk.corpus, "stopwords", nltk.corpus.stopwords)
            nltk.corpus.stopwords = stand_in
        yield


def _has_corpus(name: str) -> bool:
    import nltk

    try:
        getattr(nltk.corpus, name).ensure_loaded()
    except (LookupError, OSError):  # NLTK also refuses hard-linked files, as conda installs them
        return False
    return True


@contextlib.contextmanager
def corpora(*names: str) -> Iterator[None]:
    """Checks for NLTK corpora, and stops TextAttack downloading them again inside the block."""
    load_textattack()
    missing = [name for name in names if not _has_corpus(name)]
    if missing:
        packages = " ".join(missing).replace("wordnet", "wordnet omw-1.4")
        raise MissingDependencyError(
            f"NLTK's data is missing. Run: python -m nltk.downloader {packages} "
            "(or set NLTK_DATA to a folder that holds a copy of it)."
        )
    with replaced(sys.modules["nltk"], "download", ignore):
        yield


@contextlib.contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seeds the global generators of Python and NumPy, which TextAttack uses, inside the block."""
    import numpy as np

    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def homoglyph_swap() -> Any:
    """Builds TextAttack's `WordSwapHomoglyphSwap`.

    The wheel lacks a file that the class opens, though its word swaps never use the contents.
    """
    swap = load_textattack().transformations.WordSwapHomoglyphSwap
    with replaced(sys.modules[swap.__module__], "open", lambda *_, **__: io.StringIO()):
        return swap()


def harmless(text: str) -> str:
    """Breaks up any "<SPLIT>". TextAttack joins a row's fields by it, and raises if one has it."""
    return text.replace("<SPLIT>", "< SPLIT >")


def build_recipe(name: str, victim: Any) -> Any:
    """Builds a TextAttack recipe whose candidates come in an order that ignores the hash seed."""
    textattack = load_textattack()
    with replaced(textattack.shared.logger, "disabled", True):  # it doubts unknown wrappers
        attack = getattr(textattack.attack_recipes, name).build(victim)
    unordered = attack.search_method.get_transformations

    def ordered(*args: Any, **kwargs: Any) -> list[Any]:
        return sorted(unordered(*args, **kwargs), key=lambda candidate: candidate.text)

    attack.search_method.get_transformations = ordered
    return attack
