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
from arpo.models._passes import Passes, Rows, halves, masked_mean, normalised_mean
from arpo.models._stock_checks import REFUSALS, agree, sample_ids
from arpo.types import NO_TOKEN, ModelOutput

# Attention is quadratic in a pack, so beyond this a second copy of the prefix costs less.
_PACK_TOKENS = {"cpu": 640}
_PACK_TOKENS_ON_ACCELERATORS = 2048
_READOUTS = 2
_WINDOW_KEYS = ("sliding_window", "window_size", "attention_chunk_size")


def pack_limit(network: Any, longest: int, backbone: Backbone) -> int:
    """The most tokens in a pack, or 0 where packing would change the result.

    That is so where rows of `longest` tokens outgrow a local attention window, and in models that
    take no mask or positions of ours, such as BLOOM and Mamba. A trial of a full pack finds those.
    """
    windows = [size for key in _WINDOW_KEYS if (size := getattr(network.config, key, None))]
    longest += _READOUTS
    if longest > min(windows, default=longest):
        return 0
    usual = _PACK_TOKENS.get(network.device.type, _PACK_TOKENS_ON_ACCELERATORS)
    limit = min(max(usual, longest), backbone.positions, *windows)
    tried = vars(network).setdefault("_packs_that_were_tried", {})
    if (key := (longest - _READOUTS, max(limit, longest))) not in tried:
        tried[key] = _keeps_rows_apart(network, *key)
    return limit if tried[key] else 0


@torch.no_grad()
def _keeps_rows_apart(network: Any, longest: int, limit: int) -> bool:
    """Whether the longest row, at the far end of a pack from its prefix, reads as it does alone."""
    body, ids = body_of(network), sample_ids(limit, network.device)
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

    def groups(self, sizes: Sequence[int]) -> list[range]:
        if not self.pack_limit:
            return super().groups(sizes)
        room, extra = self.pack_limit - self.tuning.length, _READOUTS * self.has_slot_features
        starts, used = [0], 0
        for index, size in enumerate(sizes):
            if used and used + size + extra > room:
                starts, used = [*starts, index], 0
            used += size + extra
        return list(map(range, starts, [*starts[1:], len(sizes)]))

    def work(self, sizes: Sequence[int]) -> int:
        return sum(sizes) + self.tuning.length if self.pack_limit else super().work(sizes)

    def run(self, rows: Rows) -> ModelOutput:
        tokens, real = self._tokens(rows)
        width, lengths = rows.ids.shape[1], rows.mask.sum(1, keepdim=True)
        inputs, place = (
            self._packed(rows, tokens, real)
            if self.pack_limit
            else self._padded(rows, tokens, real)
        )
        inputs["use_cache"] = False
        last = place.gather(1, lengths - 1)
        if self.linear is None:
            positions = last[:, 0]
            if rows.answers is not None:
                answers_from = width + 2 * self.has_slot_features
                positions = torch.cat([last, place[:, answers_from:]], 1)[rows.answers != NO_TOKEN]
            logits, states = self._language_logits(inputs, positions, rows)
        else:
            states = body_of(self.network)(**inputs)[0].flatten(0, 1)
            logits = self.linear(
                states[place[:, :width] if self.head.kind == "span" else last[:, 0]]
            )
        if self.has_slot_features:
            features = states[place[:, width]], states[place[:, width + 1]]
        else:
            features = halves(masked_mean(states[place[:, :width]], rows.mask))
        if self.reads_mean:
            mean = normalised_mean(states[place[:, :width]], rows.mask)
            return ModelOutput(mean, mean, *features)
        return ModelOutput(logits, states[last[:, 0]], *features)

    def _tokens(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The embeddings of each row's text, readouts and answer, and which are not padding."""
        tokens, real = [rows.embeddings], [rows.mask.bool()]
        if self.has_slot_features:
            parts = self.tuning.split(self._prefix(rows)) or ()
            tokens.append(
                torch.stack([part.mean(0) for part in parts]).expand(len(rows.ids), -1, -1)
            )
            real.append(real[0].new_ones(len(rows.ids), 2))
        if rows.answers is not None:
            tokens.append(self.network.get_input_embeddings()(rows.answers[:, :-1].clamp_min(0)))
            real.append(rows.answers[:, 1:] != NO_TOKEN)  # the last token predicts nothing
        return torch.cat(tokens, 1), torch.cat(real, 1)

    def _packed(self, rows: Rows, tokens: Tensor, real: Tensor) -> tuple[dict[str, Any], Tensor]:
        """The network's input, and where in its output each of `tokens` will be."""
        start, width = self.tuning.length, rows.ids.shape[1]
        slots = torch.arange(start, device=real.device)
        row, column = (nn.functional.pad(i, (start, 0), value=-1) for i in real.nonzero().unbind(1))
        visible, counted = _visible(row), real.clone()
        if self.has_slot_features:
            counted[:, width : width + 2] = False
            parts = self.tuning.split(slots[:, None]) or ()
            for readout, other_part in zip((width, width + 1), reversed(parts), strict=True):
                at = (column == readout).nonzero()
                visible[:, at] = False
                visible[at, at] = True
                visible[at, other_part[:, 0]] = False
        inputs = {
            "inputs_embeds": torch.cat([self._prefix(rows), tokens[real]])[None],
            "attention_mask": _additive(visible, tokens.dtype),
            "position_ids": torch.cat([slots, start + counted.cumsum(1)[real] - 1])[None],
        }
        return inputs, start + real.flatten().cumsum(0).view_as(real) - 1

    def _padded(self, rows: Rows, tokens: Tensor, real: Tensor) -> tuple[dict[str, Any], Tensor]:
        order = (~real).int().argsort(dim=1, stable=True)[:, : int(real.sum(1).max())]
        each = torch.arange(len(real), device=real.device)[:, None]
        closed_up = Rows(rows.ids, tokens[each, order], real[each, order].long(), None, None)
        start = each * (self.tuning.length + order.shape[1]) + self.tuning.length
        return dict(self._after_prefix(closed_up)), start + real.cumsum(1) - 1

    def generate(self, rows: Rows, options: dict[str, Any]) -> Tensor:
        lengths = rows.mask.sum(1)
        if self.pack_limit or len(lengths.unique()) == 1:
            return self._generate(rows, options)
        # Such a model counts padding as distance, so rows run only with others of their length.
        written: list[Tensor] = [lengths] * len(lengths)
        for length in lengths.unique():
            chosen = (lengths == length).nonzero()[:, 0]
            own = self._generate(rows.only(chosen), options).chunk(len(chosen))
            for index, tokens in zip(chosen.tolist(), own, strict=True):
                written[index] = tokens
        lines = [line for own_lines in written for line in own_lines]
        return nn.utils.rnn.pad_sequence(lines, True, options["pad_token_id"])

    def _generate(self, rows: Rows, options: dict[str, Any]) -> Tensor:
        each = torch.arange(len(rows.ids), device=rows.ids.device)[:, None]
        left = each, rows.mask.argsort(dim=1, stable=True)  # the padding moves before the text
        inputs = self._after_prefix(
            Rows(rows.ids, rows.embeddings[left], rows.mask[left], None, None)
        )
        given, width = inputs["inputs_embeds"], inputs["inputs_embeds"].shape[1]

        # Given embeddings, `generate` insists on its cache. So it gets ids, and we swap them here.
        def swap(_: nn.Module, args: Any, embedded: Tensor) -> Tensor:
            if embedded.shape[1] == 1:
                return embedded
            beams = given.repeat_interleave(len(embedded) // len(given), 0)
            return torch.cat([beams, embedded[:, width:]], 1)

        with self.network.get_input_embeddings().register_forward_hook(swap):
            ids = nn.functional.pad(rows.ids[left], (self.tuning.length, 0))
            return self.network.generate(
                input_ids=ids, attention_mask=inputs["attention_mask"], **options
            )[:, width:]
