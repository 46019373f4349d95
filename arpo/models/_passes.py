"""What the three families of model share in running a batch."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from arpo.models._tunings import Tuning
from arpo.types import NO_TOKEN, Head, ModelOutput

# On a CPU, one more call to the backbone costs about as much as this many tokens.
CALL_COST = 64


class Sequences(NamedTuple):
    """Sequences that go through the backbone together, cut to the longest."""

    ids: Tensor
    embeddings: Tensor
    mask: Tensor
    types: Tensor | None
    answers: Tensor | None
    lengths: Sequence[int] = ()  # where the host knows them

    def only(self, chosen: Tensor, width: int | None = None) -> "Sequences":
        """Returns the `chosen` sequences, cut to `width` or else to the longest of them."""
        width = width or int(self.mask[chosen].sum(1).max())
        return Sequences(
            self.ids[chosen, :width],
            self.embeddings[chosen, :width],
            self.mask[chosen, :width],
            None if self.types is None else self.types[chosen, :width],
            None if self.answers is None else self.answers[chosen],
        )


@dataclass
class Passes:
    """Runs one head of one family. A subclass writes `run`."""

    network: Any
    head: Head
    linear: nn.Module | None  # the trained head, where the network has none
    tuning: Tuning
    tokenizer: Any

    def run(self, sequences: Sequences) -> ModelOutput:
        raise NotImplementedError

    def generate(self, sequences: Sequences, options: dict[str, Any]) -> Tensor:
        """Returns the new tokens."""
        raise NotImplementedError

    def groups(self, sizes: Sequence[int]) -> list[range]:
        """Splits sequences, which are sorted by size, into those that run together."""
        return self._by_length(sizes, CALL_COST)

    def work(self, sizes: Sequence[int]) -> int:
        """Counts the real tokens pushed through the backbone for one group."""
        return sum(sizes) + len(sizes) * self.tuning.length

    @property
    def has_slot_features(self) -> bool:
        """Whether DI and DS are read at slots. Otherwise they are the halves of the text's mean."""
        return self.tuning.length > 0 and self.tuning.split(self.tuning.prefix()) is not None

    def _by_length(self, sizes: Sequence[int], call_cost: int) -> list[range]:
        if self.network.device.type != "cpu":
            return [range(len(sizes))]
        return list(_length_groups(sizes, 0, len(sizes), call_cost))

    def _prefix(self, sequences: Sequences) -> Tensor:
        if not self.tuning.length:
            return sequences.embeddings[0, :0]
        return self.tuning.prefix().to(sequences.embeddings.dtype)

    def _after_prefix(self, sequences: Sequences) -> dict[str, Tensor]:
        """Returns the network's input, laid out as PEFT's prompt tuning has it."""
        prefix = self._prefix(sequences)
        before = (self.tuning.length, 0)
        embeddings = sequences.embeddings
        if self.tuning.length:
            embeddings = torch.cat([prefix.expand(sequences.ids.shape[0], -1, -1), embeddings], 1)
        inputs = {
            "inputs_embeds": embeddings,
            "attention_mask": nn.functional.pad(sequences.mask, before, value=1),
        }
        if sequences.types is not None:
            inputs["token_type_ids"] = nn.functional.pad(sequences.types, before)
        return inputs

    def _features(self, hidden: Tensor, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Returns DI and DS, from the states of slots that have seen the text."""
        parts = self.tuning.split(hidden[:, : self.tuning.length])
        if parts is not None:
            invariant, specific = parts
            return invariant.mean(1), specific.mean(1)
        return halves(masked_mean(hidden[:, self.tuning.length :], sequences.mask))

    def _language_logits(
        self, inputs: dict[str, Any], positions: Tensor, sequences: Sequences
    ) -> tuple[Tensor, Tensor]:
        """Returns the head's logits, and the states that the vocabulary layer was given.

        That layer is the widest of all, so it runs only at the `positions` that are scored, which
        count through all the sequences.
        """
        states = []

        def select(_: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
            states.append(args[0].flatten(0, 1))
            return states[0][positions][None]

        with self.network.get_output_embeddings().register_forward_pre_hook(select):
            logits = self.network(**inputs).logits[0]
        if sequences.answers is None:
            return logits[:, list(self.head.words)], states[0]
        scored = sequences.answers != NO_TOKEN
        losses = nn.functional.cross_entropy(
            logits.float(), sequences.answers[scored], reduction="none"
        )
        return losses.new_zeros(scored.shape).masked_scatter(scored, -losses), states[0]


@contextlib.contextmanager
def last_states(module: nn.Module) -> Iterator[list[Tensor]]:
    """Collects the module's hidden states, whatever its caller goes on to do with them."""
    states: list[Tensor] = []
    with module.register_forward_hook(lambda _, __, output: states.append(output[0])):
        yield states


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def normalised_mean(states: Tensor, mask: Tensor) -> Tensor:
    """Normalises the mean state, as embedding models are trained at unit length."""
    mean = masked_mean(states.float(), mask)
    return nn.functional.layer_norm(mean, mean.shape[-1:], eps=1e-12)


def halves(features: Tensor) -> tuple[Tensor, Tensor]:
    half = features.shape[-1] // 2
    return features[:, :half], features[:, -half:]


def _length_groups(sizes: Sequence[int], start: int, end: int, call_cost: int) -> Iterator[range]:
    """Splits wherever that saves more padding than another call costs."""
    saved, cut = max(
        ((cut - start) * (sizes[end - 1] - sizes[cut - 1]), cut)
        for cut in range(start + 1, end + 1)
    )
    if saved <= call_cost:
        yield range(start, end)
    else:
        yield from _length_groups(sizes, start, cut, call_cost)
        yield from _length_groups(sizes, cut, end, call_cost)
