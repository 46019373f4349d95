"""Loads a Hugging Face encoder with a sequence-classification head, and freezes it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ConfigError
from arpo.models._frozen_linear import speed_up


@dataclass(frozen=True)
class Backbone:
    network: Any
    tokenizer: Any
    name: str
    revision: str | None
    fresh_head: dict[str, Tensor]  # the first values of every weight that is trained

    @property
    def positions(self) -> int:
        """How many tokens it can read at once, the prefix included."""
        limit = getattr(self.network.config, "max_position_embeddings", None) or 10**9
        table = getattr(
            getattr(self.network.base_model, "embeddings", None), "position_embeddings", None
        )
        # RoBERTa's positions start after its padding index.
        unused = getattr(table, "padding_idx", None)
        return limit if unused is None else limit - unused - 1


def load_backbone(name: str, revision: str | None, labels: int, seed: int) -> Backbone:
    import transformers
    from accelerate import PartialState

    with _quiet(transformers.logging), torch.random.fork_rng(devices=[]), _explained(name):
        torch.default_generator.manual_seed(seed)
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **options)
        if (
            config.is_encoder_decoder
            or getattr(config, "is_decoder", False)
            or type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING
        ):
            raise ConfigError(
                f"{name} is a {config.model_type} model. Only encoders such as BERT, RoBERTa and "
                "MiniLM are supported."
            )
        config.num_labels = labels
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        network, loaded = transformers.AutoModelForSequenceClassification.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    # Dropout stays off: the backbone is frozen, and attacks need a model that does not change.
    network.to(PartialState().device).eval()
    body = {id(weight) for weight in network.base_model.parameters()}
    for key, weight in network.named_parameters():
        weight.requires_grad_(id(weight) not in body or key in loaded["missing_keys"])
    speed_up(network.base_model)
    head = {
        key: weight.detach().clone()
        for key, weight in network.named_parameters()
        if weight.requires_grad
    }
    if Path(name).is_dir():
        return Backbone(network, tokenizer, str(Path(name).resolve()), None, head)
    return Backbone(network, tokenizer, name, _commit(name, revision), head)


def _commit(name: str, revision: str | None) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(cached).parent.name if isinstance(cached, str) else revision


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """transformers warns that the head is untrained, which is the point."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"The model {name!r} did not load. It must be a Hugging Face model that this machine "
            f"can reach, or a folder, with safetensors weights. ({cause})"
        ) from error
