"""Tunings that change the body."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from arpo._torch import seeded
from arpo.errors import ExportError, require
from arpo.models._layers import body_of, is_linear, layers_of, stacks_of
from arpo.models._tunings import Tuning, tunings


@tunings.register("none")
class NoTuning(Tuning):
    """Leaves the backbone as it is."""

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        return LoRA(base, rank=1).peft_adapter(model, base, **options)  # its updates stay at 0


@tunings.register("lora")
class LoRA(Tuning):
    """PEFT's low-rank update of every linear layer in the blocks, scaled by alpha / rank."""

    learning_rate = 1.5e-3
    head_lr_factor = 2.0

    def __init__(self, backbone: Any, *, seed: int = 0, rank: int = 8, alpha: int = 16) -> None:
        super().__init__(backbone, seed=seed)
        require(rank >= 1, f"rank must be at least 1, got {rank}.")
        self.rank = rank
        self.alpha = alpha

    def peft_config(self, model: nn.Module, body: nn.Module, **options: Any) -> Any:
        """Returns PEFT's config for `model`, which is the body or a network around it."""
        import peft

        layers = self._tuned_layers(body)
        linears = {part for layer in layers for part in layer.modules() if is_linear(part)}
        return peft.LoraConfig(
            r=self.rank,
            lora_alpha=self.alpha,
            target_modules=[name for name, part in model.named_modules() if part in linears],
            fan_in_fan_out=not any(isinstance(part, nn.Linear) for part in linears),
            **options,
        )

    def adapt(self, body: nn.Module) -> None:
        import peft

        trained = [weight for weight in body.parameters() if weight.requires_grad]
        with seeded(self.seed):
            peft.inject_adapter_in_model(self.peft_config(body, body), body)
        for weight in trained:  # PEFT has frozen all but its adapters
            weight.requires_grad_()

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        import peft

        adapted = peft.get_peft_model(base, self.peft_config(base, body_of(base), **options))
        updates = {name: w for name, w in model.body.named_parameters() if "lora_" in name}
        body_of(base).load_state_dict(updates, strict=False)
        return adapted

    def _tuned_layers(self, body: nn.Module) -> list[nn.Module]:
        return list(layers_of(body))


@tunings.register("top_lora")
class TopLoRA(LoRA):
    """LoRA on the top blocks. In an encoder, those below them run once for each text.

    Args:
        layers: How many are tuned.
        share: The same as a share of them all, where `layers` is None. By default it is a third in
            an encoder with a closed-form head, and all in any other model.
        has_pooled_head: Whether the model is such an encoder. It says so itself.
    """

    _inputs = ("backbone", "has_pooled_head")
    learning_rate = 2e-3
    encoder_share = 1 / 3
    fewest_rows = 100  # fewer are learnt by heart, and leave too few to show that

    def __init__(
        self,
        backbone: Any,
        *,
        seed: int = 0,
        rank: int = 8,
        alpha: int = 16,
        layers: int | None = None,
        share: float | None = None,
        has_pooled_head: bool = True,
    ) -> None:
        super().__init__(backbone, seed=seed, rank=rank, alpha=alpha)
        require(layers is None or layers >= 1, f"layers must be at least 1, got {layers}.")
        depth = max((len(stack) for _, stack in stacks_of(body_of(backbone))), default=1)
        if share is None:
            share = self.encoder_share if has_pooled_head else 1.0
        require(0 < share <= 1, f"share must be above 0 and at most 1, got {share}.")
        self.layers = max(1, round(share * depth)) if layers is None else layers
        self.frozen_layers = max(0, depth - self.layers)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layers": self.layers}

    def _tuned_layers(self, body: nn.Module) -> list[nn.Module]:
        return [layer for _, stack in stacks_of(body) for layer in stack[-self.layers :]]


@tunings.register("adapter")
class Adapter(Tuning):
    """A residual bottleneck of `width` units after each block. It starts as the identity."""

    learning_rate = 1e-3
    head_lr_factor = 3.0

    def __init__(self, backbone: Any, *, seed: int = 0, width: int = 32) -> None:
        super().__init__(backbone, seed=seed)
        require(width >= 1, f"width must be at least 1, got {width}.")
        count = len(list(layers_of(body_of(backbone))))
        hidden = backbone.config.hidden_size
        down = torch.randn(count, hidden, width, generator=torch.Generator().manual_seed(seed))
        self.down = nn.Parameter(down / hidden**0.5)
        self.up = nn.Parameter(torch.zeros(count, width, hidden))

    def adapt(self, body: nn.Module) -> None:
        for index, layer in enumerate(layers_of(body)):
            layer.register_forward_hook(functools.partial(self._add, index))

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("PEFT has no bottleneck adapters")

    def _add(self, index: int, _: nn.Module, args: Any, output: Any) -> Any:
        return add_bottleneck(output, self.down[index], self.up[index])


@tunings.register("bitfit")
class BitFit(Tuning):
    """The biases. In a model with none, such as T5 or Llama, the scales of its norms."""

    learning_rate = 3e-3

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)

    def adapt(self, body: nn.Module) -> None:
        biases = [weight for name, weight in body.named_parameters() if name.endswith(".bias")]
        unfreeze(biases or (weight for weight in body.parameters() if weight.ndim == 1))

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("a PEFT adapter cannot hold biases alone")


@tunings.register("full")
class Full(Tuning):
    """Every weight of the body."""

    learning_rate = 5e-5
    head_lr_factor = 20.0

    def __init__(self, backbone: Any) -> None:
        super().__init__(backbone)

    def adapt(self, body: nn.Module) -> None:
        unfreeze(body.parameters())

    def peft_adapter(self, model: Any, base: Any, **options: Any) -> Any:
        raise ExportError("every weight has changed, so there is no adapter")


# These treat each token alone, so several rows may be packed into one sequence.
TOKENWISE = (NoTuning, LoRA, TopLoRA, Adapter, BitFit, Full)


def add_bottleneck(output: Any, down: Tensor, up: Tensor) -> Any:
    """Returns a block's output, with an adapter's residual added to its hidden states."""
    hidden = output if isinstance(output, Tensor) else output[0]
    narrow = nn.functional.layer_norm(hidden, hidden.shape[-1:]) @ down
    hidden = hidden + (nn.functional.gelu(narrow) @ up).to(hidden.dtype)
    return hidden if isinstance(output, Tensor) else (hidden, *output[1:])


def unfreeze(weights: Iterable[nn.Parameter]) -> None:
    """Copies each weight first, as its memory is shared with the frozen backbone."""
    for weight in weights:
        weight.data = weight.data.clone()
        weight.requires_grad_()
