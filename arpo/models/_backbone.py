"""Loads any Hugging Face encoder, encoder-decoder or causal model, and freezes it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from arpo._seeding import seeded
from arpo.errors import ConfigError
from arpo.models._conventions import own_input_prefix, own_pooling
from arpo.models._frozen_linear import speed_up
from arpo.models._hub import check_unchanged, identity, loading, pinned
from arpo.types import Family, Head

_ENCODER_CLASSES = {
    "sequence": "AutoModelForSequenceClassification",
    "span": "AutoModelForQuestionAnswering",
    "words": "AutoModelForMaskedLM",
}
_LANGUAGE_CLASSES = {"causal": "AutoModelForCausalLM", "encoder_decoder": "AutoModelForSeq2SeqLM"}
# What the record of a backbone lacks in a run folder of format 1.
FORMAT_1_BACKBONE = {"pooling": "first", "input_prefix": ""}


@dataclass(frozen=True)
class Backbone:
    """All that is known of a model before its weights are read."""

    name: str
    revision: str | None
    config: Any
    tokenizer: Any
    family: Family
    positions: int  # how many tokens it can read at once, the prefix included
    pooling: str  # what a closed-form head reads of an encoder: "mean" or "first"
    input_prefix: str  # the words before each text

    def record(self) -> dict[str, Any]:
        """What `reopen_backbone` takes."""
        conventions = {"pooling": self.pooling, "input_prefix": self.input_prefix}
        return identity(self.name, self.revision) | conventions

    def load(self, heads: Sequence[Head], seed: int, dtype: torch.dtype) -> nn.ModuleList:
        """A network for each head, all on one frozen body. Only new layers have a gradient."""
        with seeded(seed):
            if self.family == "encoder":
                networks = self._encoders(heads, dtype)
            else:
                network, _ = self.read(_LANGUAGE_CLASSES[self.family], dtype)
                networks = [network.requires_grad_(False)] * len(heads)
        speed_up(networks[0])
        # Dropout stays off: attacks need a model that does not change between passes.
        return nn.ModuleList(networks).to(process_state().device).eval()

    def read(self, auto_class: str, dtype: torch.dtype, outputs: int = 2) -> tuple[Any, set[str]]:
        """The model as that class of transformers, and the weights that its files lack."""
        import transformers

        config = copy.deepcopy(self.config)
        config.num_labels = outputs
        # On a CPU, the fused attention's backward pass in bfloat16 takes three times as long.
        slow = dtype == torch.bfloat16 and process_state().device.type == "cpu"
        with loading(self.name):
            network, report = getattr(transformers, auto_class).from_pretrained(
                self.name,
                config=config,
                revision=self.revision,
                dtype=dtype,
                attn_implementation="eager" if slow else None,
                trust_remote_code=False,
                use_safetensors=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        return network, set(report["missing_keys"])

    def _encoders(self, heads: Sequence[Head], dtype: torch.dtype) -> list[Any]:
        networks = []
        for head in heads:
            network, missing = self.read(_ENCODER_CLASSES[head.kind], dtype, head.outputs)
            if missing and not head.is_trained:
                raise ConfigError(
                    f"{self.name} was saved without its masked-language head, so it cannot score "
                    "label words. Leave task.label_words unset, or choose another model."
                )
            body = set(network.base_model.parameters())
            for key, weight in network.named_parameters():
                weight.requires_grad_(key in missing or (head.is_trained and weight not in body))
            networks.append(network)
        # A sequence head's body may have a pooler, which the others' lack.
        shared = max((network.base_model for network in networks), key=_size)
        for network in networks:
            setattr(network, network.base_model_prefix, shared)
        return networks


def process_state() -> Any:
    """This process's device and rank. Accelerate joins CPU processes only if it is told to."""
    from accelerate import PartialState

    return PartialState(cpu=not torch.accelerator.is_available())


def open_backbone(
    name: str,
    revision: str | None = None,
    pooling: str = "auto",
    input_prefix: str | None = None,
) -> Backbone:
    """The pooling and the input prefix are the model's own unless they are given."""
    import transformers

    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(name, **options)
        family = _family(config, name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
        pooling = own_pooling(name, revision) if pooling == "auto" else pooling
        input_prefix = own_input_prefix(name, revision) if input_prefix is None else input_prefix
    if not tokenizer.is_fast:
        raise ConfigError(f"{name} has no fast tokenizer, which is needed to map words to tokens.")
    positions = _positions(config, family)
    return Backbone(
        *pinned(name, revision), config, tokenizer, family, positions, pooling, input_prefix
    )


def reopen_backbone(recorded: Mapping[str, Any]) -> Backbone:
    known = {**FORMAT_1_BACKBONE, **recorded}
    backbone = open_backbone(*(known[k] for k in ("name", "revision", "pooling", "input_prefix")))
    check_unchanged(recorded)
    return backbone


def light_copy(networks: nn.ModuleList) -> nn.ModuleList:
    """A copy that a tuning may rewire freely. It shares the memory of the frozen weights."""
    frozen = {
        id(weight): nn.Parameter(weight.data, requires_grad=False)
        for weight in networks.parameters()
        if not weight.requires_grad
    }
    return copy.deepcopy(networks, frozen)


def _size(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _family(config: Any, name: str) -> Family:
    import transformers

    kind = type(config)
    if config.is_encoder_decoder and kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return "encoder_decoder"
    if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", 0):
        return "encoder"
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return "causal"
    if kind in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return "encoder"
    raise ConfigError(f"{name} is a {config.model_type} model, which is not a language model.")


def _positions(config: Any, family: Family) -> int:
    import transformers

    limit = getattr(config, "max_position_embeddings", None) or 10**9
    if family != "encoder":
        return limit
    with torch.device("meta"):
        embeddings = getattr(transformers.AutoModel.from_config(config), "embeddings", None)
    # RoBERTa's positions start after its padding index.
    unused = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    return limit if unused is None else limit - unused - 1
