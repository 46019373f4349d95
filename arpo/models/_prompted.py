"""A frozen backbone with a prefix before the text."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn

from arpo.errors import RunError
from arpo.models._backbone import Backbone
from arpo.models._tunings import Tuning
from arpo.types import Batch, ModelOutput

# On a CPU, one more call to the backbone costs about as much as this many tokens.
_CALL_COST = 96


class PromptedModel(nn.Module):
    """Lays out its input as PEFT's prompt tuning does, so the backbone's head reads slot 0.

    Building one puts the backbone's head back to its first values.

    Attributes:
        tokens_seen: Real tokens pushed through the backbone. A pass with no gradient counts half.
    """

    def __init__(self, backbone: Backbone, tuning: Tuning) -> None:
        super().__init__()
        self.network, self.tuning = backbone.network, tuning.to(backbone.network.device)
        self.network.load_state_dict(backbone.fresh_head, strict=False)
        self.tokens_seen = 0.0

    @property
    def device(self) -> torch.device:
        return self.network.device

    def head_parameters(self) -> list[nn.Parameter]:
        return [weight for weight in self.network.parameters() if weight.requires_grad]

    def trained_weights(self) -> dict[str, Tensor]:
        return {
            name: w.detach().cpu().clone() for name, w in self.named_parameters() if w.requires_grad
        }

    def load_trained_weights(self, weights: Mapping[str, Tensor]) -> None:
        wanted = {name: weight.shape for name, weight in self.trained_weights().items()}
        if wanted != {name: weight.shape for name, weight in weights.items()}:
            raise RunError(
                "The saved weights do not fit this backbone. Has it changed since the run?"
            )
        self.load_state_dict(weights, strict=False)

    def embed(self, batch: Batch) -> Tensor:
        return self.network.get_input_embeddings()(batch.input_ids)

    def forward(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        """`embeddings` stand in for `embed(batch)`."""
        embeddings = self.embed(batch) if embeddings is None else embeddings
        lengths, order = batch.attention_mask.sum(-1).sort(stable=True)
        sizes = lengths.tolist()
        self.tokens_seen += (sum(sizes) + len(sizes) * self.tuning.length) / (
            1 if torch.is_grad_enabled() else 2
        )
        groups = _length_groups(sizes, 0, len(sizes)) if embeddings.is_cpu else [(0, len(sizes))]
        results = [self._run(batch, embeddings, order[a:b], sizes[b - 1]) for a, b in groups]
        logits, slots = (torch.cat(parts)[order.argsort()] for parts in zip(*results, strict=True))
        parts = self.tuning.split(slots)
        invariant, specific = (part.mean(1) for part in parts) if parts else (None, None)
        return ModelOutput(logits, slots[:, 0], invariant, specific)

    def _run(
        self, batch: Batch, embeddings: Tensor, rows: Tensor, width: int
    ) -> tuple[Tensor, Tensor]:
        def after_prefix(values: Tensor, fill: int) -> Tensor:
            return nn.functional.pad(values[rows, :width], (self.tuning.length, 0), value=fill)

        prefix = self.tuning.prefix().to(embeddings.dtype).expand(len(rows), -1, -1)
        inputs = {"attention_mask": after_prefix(batch.attention_mask, 1)}
        if batch.token_type_ids is not None:
            inputs["token_type_ids"] = after_prefix(batch.token_type_ids, 0)
        joined = torch.cat([prefix, embeddings[rows, :width]], 1)
        out = self.network(inputs_embeds=joined, output_hidden_states=True, **inputs)
        return out.logits, out.hidden_states[-1][:, : self.tuning.length]


def _length_groups(sizes: Sequence[int], start: int, end: int) -> Iterator[tuple[int, int]]:
    """Splits rows, sorted by length, wherever that saves more padding than another call costs."""
    saved, cut = max(
        ((cut - start) * (sizes[end - 1] - sizes[cut - 1]), cut)
        for cut in range(start + 1, end + 1)
    )
    if saved <= _CALL_COST:
        yield start, end
    else:
        yield from _length_groups(sizes, start, cut)
        yield from _length_groups(sizes, cut, end)
