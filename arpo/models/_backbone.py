"""Loads any Hugging Face encoder, encoder-decoder or causal model, and freezes it."""

import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from arpo._torch import chosen_device, seeded
from arpo.errors import ConfigError, unknown
from arpo.models._conventions import POOLINGS, Conventions, is_bidirectional
from arpo.models._hub import check_unchanged, identity, load_tokenizer, loading, pinned
from arpo.models._lower_layers import StateCache
from arpo.models._stock_checks import match_embedding_scale
from arpo.types import Family, Head

# What the backbone gave for each sequence, by its tokens.
States = dict[bytes, list[Tensor | None]]

_ENCODER_CLASSES = {
    "sequence": "AutoModelForSequenceClassification",
    "span": "AutoModelForQuestionAnswering",
    "words": "AutoModelForMaskedLM",
}
_LANGUAGE_CLASSES = {"causal": "AutoModelForCausalLM", "encoder_decoder": "AutoModelForSeq2SeqLM"}
_DTYPES = ("float32", "bfloat16", "float16")
_POOLINGS = ("auto", "mean", "first", "last")
_SETTINGS = ("input_prefix", "dtype", "scales_embeddings")
# Runs of formats 1 and 2 read a causal model's last token, whether they say "first" or "mean".
_CAUSAL_MEAN = "causal_mean"


@dataclass(frozen=True, eq=False)
class Backbone:
    """A pinned model. Its weights are read when first needed, and shared by all built on it."""

    name: str
    revision: str | None
    config: Any
    tokenizer: Any
    family: Family
    positions: int  # how many tokens it can read at once, the prefix included
    pooling: str  # what a closed-form head reads: "mean", "first" or "last"
    input_prefix: str  # the words before each text
    dtype: str
    device: torch.device
    scales_embeddings: bool  # False in a run of format 1, which was trained without
    untuned_states: States = field(default_factory=dict)
    lower_states: dict[int, StateCache] = field(default_factory=dict)  # by the layers below them
    _loaded: dict[object, nn.ModuleList] = field(default_factory=dict)

    @functools.cached_property
    def record(self) -> dict[str, Any]:
        """The description that a run stores, and that `reopen_backbone` takes."""
        pooling = self.pooling
        if self.family == "causal":
            pooling = _CAUSAL_MEAN if pooling == "mean" else "first"
        settings = {key: getattr(self, key) for key in _SETTINGS}
        return identity(self.name, self.revision) | {"pooling": pooling} | settings

    @property
    def is_bidirectional(self) -> bool:
        """Whether it is of a causal architecture, and yet each token sees the later ones."""
        return self.family == "causal" and is_bidirectional(self.config)

    def forget_states(self) -> None:
        """Frees what training has cached of the texts."""
        self.untuned_states.clear()
        self.lower_states.clear()

    def in_float32_on_the_cpu(self) -> "Backbone":
        """Returns a copy that shares no weights and no cached states with this one."""
        return dataclasses.replace(
            self,
            dtype="float32",
            device=torch.device("cpu"),
            untuned_states={},
            lower_states={},
            _loaded={},
        )

    def __deepcopy__(self, _: object) -> "Backbone":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return reopen_backbone, (self.record,)

    def networks(self, heads: Sequence[Head], seed: int) -> nn.ModuleList:
        """Returns a network for each head, all on one frozen body. Only new layers are trained."""
        key = (*heads, seed if self.family == "encoder" else None)
        if key not in self._loaded:
            self._loaded.clear()
            self._loaded[key] = self._load(heads, seed)
        return self._loaded[key]

    def read(self, auto_class: str, dtype: str, outputs: int = 2) -> tuple[Any, set[str]]:
        """Loads the model as that class of transformers, and names the weights that it lacked."""
        import transformers

        config = copy.deepcopy(self.config)
        config.num_labels = outputs
        # On a CPU, the fused attention's backward pass in bfloat16 takes three times as long.
        slow = dtype == "bfloat16" and self.device.type == "cpu"
        with loading(self.name):
            network, report = getattr(transformers, auto_class).from_pretrained(
                self.name,
                config=config,
                revision=self.revision,
                dtype=getattr(torch, dtype),
                attn_implementation="eager" if slow else None,
                trust_remote_code=False,
                use_safetensors=True,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        misfits = (key if isinstance(key, str) else key[0] for key in report["mismatched_keys"])
        missing = {*report["missing_keys"], *misfits}
        is_language_model = auto_class in _LANGUAGE_CLASSES.values()
        lacking = sorted(missing if is_language_model else _in_the_body(missing, network))
        if lacking:
            raise ConfigError(
                f"{self.name} lacks {len(lacking)} of the weights of a {type(network).__name__}, "
                f"or has them in another shape than its config says: {', '.join(lacking[:4])}. "
                "They would be random, and frozen. Choose a complete checkpoint."
            )
        return network, missing

    def _load(self, heads: Sequence[Head], seed: int) -> nn.ModuleList:
        from transformers import GenerationConfig

        with seeded(seed):
            if self.family == "encoder":
                networks = self._encoders(heads)
            else:
                network, _ = self.read(_LANGUAGE_CLASSES[self.family], self.dtype)
                # The model's own settings, such as a minimum length, were no part of training.
                network.generation_config = GenerationConfig()
                networks = [network.requires_grad_(False)] * len(heads)
        # Dropout stays off: attacks need a model that does not change between passes.
        loaded = nn.ModuleList(networks).to(self.device).eval()
        if self.scales_embeddings:
            match_embedding_scale(networks[0], self.name)
        return loaded

    def _encoders(self, heads: Sequence[Head]) -> list[Any]:
        networks = []
        for head in heads:
            network, missing = self.read(_ENCODER_CLASSES[head.kind], self.dtype, head.outputs)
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


def open_backbone(
    name: str,
    revision: str | None = None,
    pooling: str = "auto",
    input_prefix: str | None = None,
    dtype: str = "float32",
    scales_embeddings: bool = True,
    *,
    device: str | torch.device | None = None,
) -> Backbone:
    """Finds a model. Its pooling and input prefix are those of its makers, unless given."""
    if dtype not in _DTYPES:
        raise ConfigError(unknown("dtype", dtype, _DTYPES))
    if pooling not in _POOLINGS:
        raise ConfigError(unknown("pooling", pooling, _POOLINGS))
    backbone = _opened(name, revision, dtype, scales_embeddings, device)
    conventions = Conventions(name, revision, backbone.family)
    with loading(name):
        if input_prefix is None:
            input_prefix = conventions.input_prefix()
        wanted = pooling
        if pooling == "auto":
            wanted = conventions.pooling(backbone.tokenizer, input_prefix) or _default_pooling(
                backbone
            )
    return dataclasses.replace(
        backbone, pooling=_checked_pooling(backbone, wanted), input_prefix=input_prefix
    )


def reopen_backbone(
    record: Mapping[str, Any], device: str | torch.device | None = None
) -> Backbone:
    """Finds the model of a `Backbone.record` again, with the pooling and prefix recorded there."""
    check_unchanged(record)
    backbone = _opened(
        record["name"], record["revision"], record["dtype"], record["scales_embeddings"], device
    )
    pooling = record["pooling"]
    if backbone.family == "causal":
        pooling = "mean" if pooling == _CAUSAL_MEAN else "last"
    return dataclasses.replace(backbone, pooling=pooling, input_prefix=record["input_prefix"])


def is_encoder_decoder(name: str, revision: str | None) -> bool:
    """Reads only the model's config."""
    return _family(_config_of(name, revision), name) == "encoder_decoder"


def _config_of(name: str, revision: str | None) -> Any:
    import transformers

    with loading(name):
        return transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def _opened(
    name: str,
    revision: str | None,
    dtype: str,
    scales_embeddings: bool,
    device: str | torch.device | None,
) -> Backbone:
    """Reads the config and the tokenizer. The pooling and input prefix are yet to be set."""
    config = _config_of(name, revision)
    with loading(name):
        family = _family(config, name)
        tokenizer = load_tokenizer(name, revision)
    if not tokenizer.is_fast:
        raise ConfigError(f"{name} has no fast tokenizer, which is needed to map words to tokens.")
    name, revision = pinned(name, revision)
    return Backbone(
        name=name,
        revision=revision,
        config=config,
        tokenizer=tokenizer,
        family=family,
        positions=positions_of(config, family),
        pooling="first",
        input_prefix="",
        dtype=dtype,
        device=chosen_device(device),
        scales_embeddings=scales_embeddings,
    )


def _default_pooling(backbone: Backbone) -> str:
    """The pooling of a model that names none."""
    return "mean" if backbone.is_bidirectional else "first"


def _checked_pooling(backbone: Backbone, pooling: str) -> str:
    possible = POOLINGS[backbone.family]
    if pooling in possible:
        return pooling
    # A causal model's first token has seen no text, so one token can only mean the last.
    if pooling == "first" and backbone.family == "causal" and not backbone.is_bidirectional:
        return "last"
    # An encoder-decoder has no summary token. Its runs say "first", and its head reads the mean.
    if pooling == "first" and backbone.family == "encoder_decoder":
        return pooling
    raise ConfigError(
        f"model.pooling={pooling} does not fit {backbone.name}. Set it to {' or '.join(possible)}."
    )


def light_copy(networks: nn.ModuleList) -> nn.ModuleList:
    """Returns a copy that a tuning may rewire. It shares the frozen weights' memory."""
    frozen = {
        id(weight): nn.Parameter(weight.data, requires_grad=False)
        for weight in networks.parameters()
        if not weight.requires_grad
    }
    return copy.deepcopy(networks, frozen)


def positions_of(config: Any, family: Family) -> int:
    """Returns how many tokens the model can read at once."""
    import transformers

    limits = (getattr(config, key, None) for key in ("max_position_embeddings", "max_seq_len"))
    # XLNet says -1 for no limit.
    limit = next((stated for stated in limits if stated and stated > 0), 10**9)
    if family != "encoder":
        return limit
    with torch.device("meta"):
        embeddings = getattr(transformers.AutoModel.from_config(config), "embeddings", None)
    # RoBERTa's positions start after its padding index.
    unused = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    return limit if unused is None else limit - unused - 1


def _in_the_body(keys: set[str], network: Any) -> list[str]:
    """A pooler belongs to the head, though transformers keeps it in the body."""
    start = "" if network.base_model is network else f"{network.base_model_prefix}."
    return [key for key in keys if key.startswith(start) and "pooler" not in key]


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
    if kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        raise ConfigError(
            f"{name} is one half of a {config.model_type} encoder-decoder. Choose the whole model, "
            "or an encoder such as intfloat/e5-small-v2."
        )
    if kind in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return "encoder"
    raise ConfigError(f"{name} is a {config.model_type} model, which is not a language model.")
