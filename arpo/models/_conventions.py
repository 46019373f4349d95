"""How a model's makers meant it to be used: its pooling, and the words before each text.

sentence-transformers' files say so, where the model has them.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, NoReturn

from arpo.errors import ConfigError
from arpo.models._hub import find_file
from arpo.types import Family

# E5 says so only in its model card, which asks for this prefix when embeddings are features.
_E5 = re.compile(r"(?<![a-z0-9])e5-(small|base|large)(?!.*instruct)")
_E5_PREFIX = "query: "
# These have no prompts and no step beyond the pooling, so only its file need be in the cache.
_ORIGINAL_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?")

# What a closed-form head can read of each family.
POOLINGS: dict[Family, tuple[str, ...]] = {
    "encoder": ("first", "mean"),
    "causal": ("last", "mean"),
    "encoder_decoder": ("mean",),
}
# Ours for each of sentence-transformers' modes. The mean is normalised, so its divisor is idle.
_MODES = {"cls": "first", "mean": "mean", "mean_sqrt_len_tokens": "mean", "lasttoken": "last"}
_MODE_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_USUAL_POOLING_FOLDER = "1_Pooling"
_MODULES_THAT_KEEP_THE_DIRECTION = ("Transformer", "Normalize", "Dropout")


def is_bidirectional(config: Any) -> bool:
    """Whether a causal architecture is set to let each token see the later ones."""
    text_config = config.get_text_config()
    switch = getattr(text_config, "use_bidirectional_attention", None)
    return switch in (True, "all") or getattr(text_config, "is_causal", None) is False


@dataclass(frozen=True)
class Conventions:
    """Reads a model's files only for what is asked, so that a setting that is given needs none."""

    name: str
    revision: str | None
    family: Family

    def input_prefix(self) -> str:
        if _ORIGINAL_E5.fullmatch(self.name):
            return _E5_PREFIX
        settings = self._read("config_sentence_transformers.json", "model.input_prefix") or {}
        prompts = settings.get("prompts")
        for key in ("classification", "Classification", settings.get("default_prompt_name")):
            if isinstance(prompts, dict) and isinstance(prompts.get(key), str):
                return prompts[key]
        return _E5_PREFIX if _E5.search(self.name.lower()) else ""

    def pooling(self, tokenizer: Any, input_prefix: str) -> str | None:
        """Returns the pooling that gives the model's embedding, or None if it has no embedding.

        A model whose embedding none of them gives is refused.
        """
        folder = None if _ORIGINAL_E5.fullmatch(self.name) else self._pooling_folder(tokenizer)
        file = f"{_USUAL_POOLING_FOLDER if folder is None else folder}/config.json"
        settings = self._read(file, "model.pooling")
        if settings is None:
            if folder is not None:
                self._refuse(f"lacks {file}, which its modules.json names")
            return None
        modes = " and ".join(_modes(settings))
        pooling = _MODES.get(modes)
        if pooling not in POOLINGS[self.family]:
            self._refuse(f"pools by {modes}, which arpo does not do for such a model")
        if input_prefix and pooling != "last" and not settings.get("include_prompt", True):
            self._refuse("leaves its input prefix out of the pooling, which arpo does not do")
        return pooling

    def _pooling_folder(self, tokenizer: Any) -> str | None:
        """Returns the pooling's folder from modules.json, if any. Any other step is refused."""
        folder = None
        for module in self._read("modules.json", "model.pooling", list) or []:
            if not (isinstance(module, dict) and {"type", "path"} <= module.keys()):
                self._refuse("has a modules.json that sentence-transformers did not write")
            package, _, kind = str(module["type"]).rpartition(".")
            is_stock = package.startswith("sentence_transformers.")
            if is_stock and kind == "Pooling":
                folder = module["path"]
            elif not (is_stock and kind in _MODULES_THAT_KEEP_THE_DIRECTION):
                self._refuse(f"has a {module['type']} in its modules.json, which arpo does not run")
        if folder is not None and tokenizer.encode("A") != tokenizer.encode("a"):
            settings = self._read("sentence_bert_config.json", "model.pooling") or {}
            if settings.get("do_lower_case"):
                self._refuse("lowers the case of a text before its tokenizer, which arpo does not")
        return folder

    def _read(self, file: str, key: str, kind: type = dict) -> Any:
        """Returns a JSON file's content, or None. Errors advise the user to set `key` instead."""
        advice = f"Connect once, or set {key}."
        path = find_file(self.name, self.revision, file, advice)
        if path is None:
            return None
        try:
            content = json.loads(path.read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, kind):
            raise ConfigError(f"{file} of {self.name} is damaged. Replace it, or set {key}.")
        return content

    def _refuse(self, cause: str) -> NoReturn:
        choices = " or ".join(f"model.pooling={pooling}" for pooling in POOLINGS[self.family])
        raise ConfigError(
            f"{self.name} {cause}, so the head would not read the model's own embedding. Choose "
            f"another model, or set {choices} to read that of its last layer's states instead."
        )


def _modes(settings: dict[str, Any]) -> list[str]:
    """As sentence-transformers reads them: the newer key, else the flags, else the mean."""
    named = settings.get("pooling_mode")
    if named:
        return list(map(str, named)) if isinstance(named, list) else [str(named)]
    flagged = [mode for flag, mode in _MODE_FLAGS.items() if settings.get(flag)]
    return flagged if flagged else ["mean"]
