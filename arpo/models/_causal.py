"""Causal models. The prefix is the same for every row, so many rows follow one copy of it.

A pack is one sequence: the prefix, and then each row's text, two readouts and answer. Its mask
and positions make each row see what it would see alone. The prefix never sees the text, so the DI
and DS features come from the readouts, each of which sees the text and its own part of the prefix.
Nothing sees a readout, so a model needs none once it is trained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models._backbone import Backbone
from arpo.models._layers import body_of
from arpo.models._passes import Passes, Sequences, halves, masked_mean, normalised_mean
from arpo.models._stock_checks import REFUSALS, agree, sample_ids
from arpo.types import NO_TOKEN, ModelOutput

# Attention is quadratic in a pack, so beyond this a second copy of the prefix costs less.
_PACK_TOKENS = {"cpu": 640}
_PACK_TOKENS_ON_ACCELERATORS = 2048
_READOUTS = 2
_WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")


def pack_limit(network: Any, longest: int, backbone: Backbone) -> int:
    """Returns the most tokens in a pack, or 0 where packing would change the result.

    That is so where rows of `longest` tokens outgrow a local attention window, and in models that
    take no mask or positions of ours, such as BLOOM and Mamba. A trial of a full pack finds those.
    """
    stated = (getattr(network.config, key, None) for key in _WINDOW_KEYS)
    windows = [size for size in stated if size]
    longest += _READOUTS
    if longest > min(windows, default=longest):
        return 0
    preferred = _PACK_TOKENS.get(network.device.type, _PACK_TOKENS_ON_ACCELERATORS)
    limit = min(max(preferred, longest), backbone.positions, *windows)
    tried = vars(network).setdefault("_packs_that_were_tried", {})
    key = (longest - _READOUTS, max(limit, longest))
    if key not in tried:
        tried[key] = _keeps_rows_apart(network, *key)
    return limit if tried[key] else 0


@torch.no_grad()
def _keeps_rows_apart(network: Any, longest: int, limit: int) -> bool:
    """Whether the longest row, at the far end of a pack from its prefix, reads as it does alone."""
    body = body_of(network)
    ids = sample_ids(limit, network.device)
    place = torch.arange(limit, device=ids.device)
    start = limit - longest + 1
    row = (place >= start).long() - (place == 0).long()
    try:
        packed = body(
            input_ids=ids,
            attention_mask=_additive(_visible(row), network.dtype),
            position_ids=torch.where(row > 0, place - start + 1, place)[None],
            use_cache=False,
        )[0]
    except REFUSALS:
        return False
    alone = body(input_ids=ids[:, row != 0], use_cache=False)[0]
    return agree(packed[:, start:], alone[:, 1:], network.dtype)


def _visible(row: Tensor) -> Tensor:
    """(tokens, tokens): each token sees the prefix, whose row is -1, and its own row so far."""
    return ((row[:, None] == row) | (row < 0)).tril()


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.where(visible, 0.0, torch.finfo(dtype).min).to(dtype)[None, None]


@dataclass
class CausalPasses(Passes):
    """A trained head reads the last token of the text. A `Readout` may read the text's mean."""

    pack_limit: int
    reads_mean: bool

    @property
    def has_slot_features(self) -> bool:
        return self.pack_limit > 0 and super().has_slot_features

    @property
    def _readout_count(self) -> int:
        return _READOUTS if self.has_slot_features else 0

    def groups(self, sizes: Sequence[int]) -> list[range]:
        if not self.pack_limit:
            return super().groups(sizes)
        room = self.pack_limit - self.tuning.length
        extra = self._readout_count
        starts = [0]
        used = 0
        for index, size in enumerate(sizes):
            if used and used + size + extra > room:
                starts.append(index)
                used = 0
            used += size + extra
        return list(map(range, starts, [*starts[1:], len(sizes)]))

    def work(self, sizes: Sequence[int]) -> int:
        return sum(sizes) + self.tuning.length if self.pack_limit else super().work(sizes)

    def run(self, sequences: Sequences) -> ModelOutput:
        tokens, real = self._tokens(sequences)
        width = sequences.ids.shape[1]
        lengths = sequences.mask.sum(1, keepdim=True)
        lay_out = self._packed if self.pack_limit else self._padded
        inputs, place = lay_out(sequences, tokens, real)
        inputs["use_cache"] = False
        last = place.gather(1, lengths - 1)
        if self.linear is None:
            positions = last[:, 0]
            if sequences.answers is not None:
                answers_from = width + self._readout_count
                positions = torch.cat([last, place[:, answers_from:]], 1)[
                    sequences.answers != NO_TOKEN
                ]
            logits, states = self._language_logits(inputs, positions, sequences)
        else:
            states = body_of(self.network)(**inputs)[0].flatten(0, 1)
            logits = self.linear(
                states[place[:, :width] if self.head.kind == "span" else last[:, 0]]
            )
        if self.has_slot_features:
            features = states[place[:, width]], states[place[:, width + 1]]
        else:
            features = halves(masked_mean(states[place[:, :width]], sequences.mask))
        if self.reads_mean:
            mean = normalised_mean(states[place[:, :width]], sequences.mask)
            return ModelOutput(mean, mean, *features)
        return ModelOutput(logits, states[last[:, 0]], *features)

    def _tokens(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Returns the embeddings of each row's text, readouts and answer, and their mask."""
        tokens = [sequences.embeddings]
        real = [sequences.mask.bool()]
        if self.has_slot_features:
            parts = self.tuning.split(self._prefix(sequences)) or ()
            tokens.append(
                torch.stack([part.mean(0) for part in parts]).expand(len(sequences.ids), -1, -1)
            )
            real.append(real[0].new_ones(len(sequences.ids), 2))
        if sequences.answers is not None:
            tokens.append(
                self.network.get_input_embeddings()(sequences.answers[:, :-1].clamp_min(0))
            )
            real.append(sequences.answers[:, 1:] != NO_TOKEN)  # the last token predicts nothing
        return torch.cat(tokens, 1), torch.cat(real, 1)

    def _packed(
        self, sequences: Sequences, tokens: Tensor, real: Tensor
    ) -> tuple[dict[str, Any], Tensor]:
        """Returns the network's input, and where in its output each of `tokens` will be."""
        start = self.tuning.length
        width = sequences.ids.shape[1]
        slots = torch.arange(start, device=real.device)
        # The row and the column of each token of the pack. The prefix has -1 for both.
        row, column = nn.functional.pad(real.nonzero().T, (start, 0), value=-1)
        visible = _visible(row)
        counted = real.clone()  # the tokens that take up a position
        if self.has_slot_features:
            counted[:, width : width + 2] = False
            parts = self.tuning.split(slots[:, None]) or ()
            for readout, other_part in zip((width, width + 1), reversed(parts), strict=True):
                at = (column == readout).nonzero()
                visible[:, at] = False
                visible[at, at] = True
                visible[at, other_part[:, 0]] = False
        inputs = {
            "inputs_embeds": torch.cat([self._prefix(sequences), tokens[real]])[None],
            "attention_mask": _additive(visible, tokens.dtype),
            "position_ids": torch.cat([slots, start + counted.cumsum(1)[real] - 1])[None],
        }
        return inputs, start + real.flatten().cumsum(0).view_as(real) - 1

    def _padded(
        self, sequences: Sequences, tokens: Tensor, real: Tensor
    ) -> tuple[dict[str, Any], Tensor]:
        order = (~real).int().argsort(dim=1, stable=True)[:, : int(real.sum(1).max())]
        row = torch.arange(len(real), device=real.device)[:, None]
        closed_up = Sequences(
            sequences.ids, tokens[row, order], real[row, order].long(), None, None
        )
        start = row * (self.tuning.length + order.shape[1]) + self.tuning.length
        return dict(self._after_prefix(closed_up)), start + real.cumsum(1) - 1

    def generate(self, sequences: Sequences, options: dict[str, Any]) -> Tensor:
        lengths = sequences.mask.sum(1)
        if self.pack_limit or len(lengths.unique()) == 1:
            return self._generate(sequences, options)
        # Such a model counts padding as distance, so rows run only with others of their length.
        written: dict[int, Tensor] = {}
        for length in lengths.unique():
            chosen = (lengths == length).nonzero()[:, 0]
            by_sequence = self._generate(sequences.only(chosen), options).chunk(len(chosen))
            written.update(zip(chosen.tolist(), by_sequence, strict=True))
        lines = [line for index in sorted(written) for line in written[index]]
        return nn.utils.rnn.pad_sequence(lines, True, options["pad_token_id"])

    def _generate(self, sequences: Sequences, options: dict[str, Any]) -> Tensor:
        row = torch.arange(len(sequences.ids), device=sequences.ids.device)[:, None]
        left = row, sequences.mask.argsort(dim=1, stable=True)  # the padding moves before the text
        inputs = self._after_prefix(
            Sequences(sequences.ids, sequences.embeddings[left], sequences.mask[left], None, None)
        )
        given = inputs["inputs_embeds"]
        width = given.shape[1]

        # Given embeddings, `generate` insists on its cache. So it gets ids, and we swap them here.
        def swap(_: nn.Module, args: Any, embedded: Tensor) -> Tensor:
            if embedded.shape[1] == 1:
                return embedded
            beams = given.repeat_interleave(len(embedded) // len(given), 0)
            return torch.cat([beams, embedded[:, width:]], 1)

        with self.network.get_input_embeddings().register_forward_hook(swap):
            ids = nn.functional.pad(sequences.ids[left], (self.tuning.length, 0))
            return self.network.generate(
                input_ids=ids, attention_mask=inputs["attention_mask"], **options
            )[:, width:]
