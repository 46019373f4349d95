"""Models whose prefix sees the text: encoders, and encoder-decoders."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arpo.models._packing import Packing
from arpo.models._passes import (
    CALL_COST,
    Passes,
    Sequences,
    last_states,
    masked_mean,
    normalised_mean,
)
from arpo.types import NO_TOKEN, ModelOutput


class EncoderPasses(Passes):
    """The network's stock head reads position 0, which is a slot of the prefix if there is one."""

    def run(self, sequences: Sequences) -> ModelOutput:
        inputs = self._after_prefix(sequences)
        start = self.tuning.length
        index = torch.arange(sequences.ids.shape[0], device=sequences.ids.device)
        read = torch.zeros_like(index)  # the position that the head reads in each sequence
        with last_states(self.network.base_model) as states:
            if self.head.kind == "words":
                read = start + (sequences.ids == self.tokenizer.mask_token_id).int().argmax(1)
                positions = index * (start + sequences.ids.shape[1]) + read
                logits, _ = self._language_logits(inputs, positions, sequences)
            elif self.head.kind == "span":
                out = self.network(**inputs)
                logits = torch.stack([out.start_logits, out.end_logits], -1)[:, start:]
            else:
                logits = self.network(**inputs).logits
        return ModelOutput(logits, states[0][index, read], *self._features(states[0], sequences))


@dataclass
class PooledPasses(Passes):
    """An encoder's pooled state, for a `Readout`. The network's stock head is not used."""

    pooling: str
    packing: Packing | None = None

    def groups(self, sizes: Sequence[int]) -> list[range]:
        """The sequences that can be packed are one group."""
        packed = bisect.bisect_right(sizes, self.packing.longest_row) if self.packing else 0
        groups = [range(packed)] if packed else []
        if packed < len(sizes):
            longer = super().groups(sizes[packed:])
            groups += [range(packed + group.start, packed + group.stop) for group in longer]
        return groups

    def run(self, sequences: Sequences) -> ModelOutput:
        return self.run_through(self.network.base_model, sequences)

    def run_through(self, body: Any, sequences: Sequences) -> ModelOutput:
        """`body` is the network's, or its upper half."""
        hidden = self.states(body, sequences)
        pooled = hidden[:, 0]
        if self.pooling == "mean":
            mask = torch.nn.functional.pad(sequences.mask, (self.tuning.length, 0), value=1)
            pooled = normalised_mean(hidden, mask)
        return ModelOutput(pooled, pooled, *self._features(hidden, sequences))

    def states(self, body: Any, sequences: Sequences) -> Tensor:
        """Returns (sequences, tokens, width) states. Those of the padding mean nothing."""
        inputs = self._after_prefix(sequences)
        has_several = len(sequences.lengths) > 1
        if self.packing and has_several and max(sequences.lengths) <= self.packing.longest_row:
            return self.packing.run(body, inputs, sequences.lengths)
        return body(**inputs)[0]


class EncoderDecoderPasses(Passes):
    """The prefix goes to the encoder. A trained head reads the encoder, and skips the decoder."""

    def groups(self, sizes: Sequence[int]) -> list[range]:
        """A decoder's call reads all its weights for a few tokens, so it takes larger groups."""
        return self._by_length(sizes, 16 * CALL_COST)

    def run(self, sequences: Sequences) -> ModelOutput:
        encoded = self._encode(sequences)
        hidden = encoded["encoder_outputs"][0]
        features = self._features(hidden, sequences)
        if self.linear is not None:
            mean = masked_mean(hidden, encoded["attention_mask"])
            read = hidden[:, self.tuning.length :] if self.head.kind == "span" else mean
            return ModelOutput(self.linear(read), mean, *features)

        # One answer token of any kind gives the position at which label words are read.
        answers = (
            torch.zeros_like(sequences.ids[:, :1])
            if sequences.answers is None
            else sequences.answers
        )
        answers = answers[:, : int((answers != NO_TOKEN).sum(1).max())].contiguous()
        shifted = torch.nn.functional.pad(
            answers[:, :-1].clamp_min(0), (1, 0), value=self._start_token()
        )
        logits, states = self._language_logits(
            encoded | {"decoder_input_ids": shifted, "use_cache": False},
            (answers != NO_TOKEN).flatten().nonzero()[:, 0],
            sequences,
        )
        return ModelOutput(logits, states[:: answers.shape[1]], *features)

    def generate(self, sequences: Sequences, options: dict[str, Any]) -> Tensor:
        start = {"decoder_start_token_id": self._start_token()}
        return self.network.generate(**self._encode(sequences), **start, **options)[:, 1:]

    def _encode(self, sequences: Sequences) -> dict[str, Any]:
        from transformers.modeling_outputs import BaseModelOutput

        lengths, order = sequences.mask.sum(1).sort(stable=True)
        parts = []
        for group in self._by_length(lengths.tolist(), CALL_COST):
            chosen = sequences.only(order[group])
            hidden = self.network.get_encoder()(**self._after_prefix(chosen))[0]
            missing = sequences.ids.shape[1] - chosen.ids.shape[1]
            parts.append(torch.nn.functional.pad(hidden, (0, 0, 0, missing)))
        return {
            "encoder_outputs": BaseModelOutput(torch.cat(parts)[order.argsort()]),
            "attention_mask": torch.nn.functional.pad(
                sequences.mask, (self.tuning.length, 0), value=1
            ),
        }

    def _start_token(self) -> int:
        token = getattr(self.network.config, "decoder_start_token_id", None)
        return self.network.config.pad_token_id if token is None else token
