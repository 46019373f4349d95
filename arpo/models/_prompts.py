"""Tunings that put vectors before the text."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from arpo.errors import ExportError, require
from arpo.models._layers import body_of, input_stack, layers_of
from arpo.models._tunings import Tuning, tunings

# Most models' embeddings have a smaller spread than this. T5's is up to a hundred times as large,
# and a prompt must take steps to match.
_USUAL_SPREAD = 0.25


@tunings.register("prompt")
class Prompt(Tuning):
    """A soft prompt that starts from the embeddings of random tokens."""

    def __init__(self, backbone: Any, *, length: int = 20, seed: int = 0) -> None:
        super().__init__(backbone, length=length, seed=seed)
        require(length >= 1, f"The prefix needs at least 1 vector, got {length}.")
        table = backbone.get_input_embeddings()
        tokens = torch.randint(len(table.weight), (length,), generator=self._generator())
        self.prompt_embeddings = nn.Parameter(
            table(tokens.to(table.weight.device)).detach().float()
        )
        self._rate = max(1.0, float(self.prompt_embeddings.data.std()) / _USUAL_SPREAD)

    def prefix(self) -> Tensor:
        return self.prompt_embeddings

    def rates(self) -> dict[nn.Parameter, float]:
        return {self.prompt_embeddings: self._rate}

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        import peft

        return self._as_peft(peft.PromptTuningConfig, self.prefix(), base, options)

    def _as_peft(self, kind: Any, vectors: Tensor, base: Any, options: dict[str, Any]) -> Any:
        import peft

        config = kind(
            num_virtual_tokens=self.length,
            num_transformer_submodules=1,
            token_dim=self.prefix().shape[1],
            num_layers=base.config.num_hidden_layers,
            num_attention_heads=getattr(base.config, "num_attention_heads", 1),
            **options,
        )
        adapted = peft.get_peft_model(base, config)
        adapted.prompt_encoder["default"].embedding.weight.data.copy_(vectors)
        return adapted

    def _generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)


@tunings.register("split_prefix")
class SplitPrefix(Prompt):
    """A prompt whose first slots are domain-invariant, and the rest domain-specific."""

    def __init__(
        self, backbone: Any, *, length: int = 20, seed: int = 0, invariant_share: float = 0.5
    ) -> None:
        super().__init__(backbone, length=length, seed=seed)
        self.invariant_length = round(length * invariant_share)
        require(
            0 < self.invariant_length < length,
            f"A split prefix needs a slot on each side, but length {length} with invariant_share "
            f"{invariant_share} gives {self.invariant_length} and "
            f"{length - self.invariant_length}.",
        )

    def split(self, slots: Tensor) -> tuple[Tensor, Tensor]:
        return slots[..., : self.invariant_length, :], slots[..., self.invariant_length :, :]


@tunings.register("deep_prompt")
class DeepPrompt(SplitPrefix):
    """P-tuning v2: each layer attends to vectors of its own.

    They replace the slots' hidden states, which works on models that take no cached keys. Slot 0
    is left to carry the text to an encoder's head.
    """

    def __init__(
        self, backbone: Any, *, length: int = 20, seed: int = 0, invariant_share: float = 0.5
    ) -> None:
        super().__init__(backbone, length=length, seed=seed, invariant_share=invariant_share)
        later_layers = len(list(layers_of(input_stack(body_of(backbone))))) - 1
        shape = (later_layers, length - 1, backbone.config.hidden_size)
        self.layer_embeddings = nn.Parameter(0.3 * torch.randn(shape, generator=self._generator()))

    def adapt(self, body: nn.Module) -> None:
        for index, layer in enumerate(list(layers_of(input_stack(body)))[1:]):
            layer.register_forward_pre_hook(functools.partial(self._replace_slots, index))

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        """A causal prefix never sees the text, so its cache is all there is to it."""
        import peft

        if model.backbone.family != "causal":
            raise ExportError(
                "PEFT's deep prefixes are cached keys, and only a causal model's are constant"
            )
        prefix = self.prefix()[None].to(model.body.dtype)
        cache = model.body(inputs_embeds=prefix, use_cache=True).past_key_values
        stacked = torch.cat([part for layer in cache.layers for part in (layer.keys, layer.values)])
        vectors = stacked.permute(2, 0, 1, 3).flatten(1)
        return self._as_peft(peft.PrefixTuningConfig, vectors, base, options)

    def _replace_slots(self, index: int, _: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        hidden, *rest = args
        if hidden.shape[1] == 1:  # a step of generation, with the prefix in its cache
            return args
        slots = self.layer_embeddings[index].to(hidden.dtype).expand(hidden.shape[0], -1, -1)
        return torch.cat([hidden[:, :1], slots, hidden[:, self.length :]], 1), *rest


@tunings.register("dept")
class DecomposedPrompt(Prompt):
    """DePT: a prompt, and a low-rank shift of the text's embedding at each position.

    Args:
        rank: Of the shift.
        text_length: Positions that have a shift.
        lr_share: The shift's learning rate, as a share of the prompt's.
    """

    def __init__(
        self,
        backbone: Any,
        *,
        length: int = 20,
        seed: int = 0,
        rank: int = 8,
        text_length: int = 128,
        lr_share: float = 0.05,
    ) -> None:
        super().__init__(backbone, length=length, seed=seed)
        require(
            rank >= 1 and lr_share > 0,
            f"Need rank >= 1 and lr_share > 0, got {rank} and {lr_share}.",
        )
        by_position = torch.randn(text_length, rank, generator=self._generator()) / rank**0.5
        self.by_position = nn.Parameter(by_position)
        self.directions = nn.Parameter(torch.zeros(rank, self.prompt_embeddings.shape[1]))
        self._lr_share = lr_share

    def shift(self, embeddings: Tensor) -> Tensor:
        places = torch.arange(embeddings.shape[1], device=embeddings.device)
        rows = nn.functional.pad(self.by_position, (0, 0, 0, 1))  # the last is for all beyond
        return embeddings + (rows[places.clamp_max(len(rows) - 1)] @ self.directions).to(embeddings)

    def rates(self) -> dict[nn.Parameter, float]:
        shift = {self.by_position: self._lr_share, self.directions: self._lr_share * self._rate}
        return super().rates() | shift

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("PEFT has no DePT: a prompt cannot shift the text's embeddings")
