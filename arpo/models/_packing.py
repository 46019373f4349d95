"""Runs an encoder with next to no padding: several short rows share one sequence, a pack.

The mask and the positions make each row see what it would see alone.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models._stock_checks import REFUSALS, agree, sample_ids

# Attention is quadratic in a pack. Up to here it costs less than the padding that it replaces.
_USUAL_WIDTH = 96
_FULL_ENOUGH = 0.93
_LONGEST_ROW = 128  # longer ones gain little, and the trial of a packing would be slow


@dataclass(frozen=True)
class Packing:
    """How one encoder takes packs, which differs between models and versions of transformers.

    Attributes:
        widest: The most tokens in a pack.
        longest_row: The most in a row that may be packed.
    """

    first_position: int
    additive_mask: bool
    widest: int
    longest_row: int

    def run(self, body: Any, inputs: Mapping[str, Tensor], lengths: Sequence[int]) -> Tensor:
        """Returns the last states of right-padded `inputs`. Those of the padding mean nothing."""
        return self._run(body, inputs, lengths, _packs(lengths, self.widest))

    def _run(
        self,
        body: Any,
        inputs: Mapping[str, Tensor],
        lengths: Sequence[int],
        packs: list[list[int]],
    ) -> Tensor:
        embeddings = inputs["inputs_embeds"]
        rows, width = embeddings.shape[:2]
        # For each place in a pack: its row, or -1 for padding, and its column in that row.
        places = []
        for pack in packs:
            places.append(torch.tensor([(i, j) for i in pack for j in range(lengths[i])]))
        row, column = nn.utils.rnn.pad_sequence(places, True, -1).unbind(-1)
        real = row >= 0
        # Where each place is in the flattened inputs, and the other way round.
        source = (row * width + column).clamp_min(0)
        back = torch.zeros(rows * width, dtype=torch.long)
        back[source[real]] = real.flatten().nonzero()[:, 0]
        row, column, source, back = (
            index.to(embeddings.device, non_blocking=True) for index in (row, column, source, back)
        )
        packed = {name: padded.flatten(0, 1)[source] for name, padded in inputs.items()}
        mask = row[:, :, None] == row[:, None]
        if self.additive_mask:
            mask = torch.where(mask, 0.0, torch.finfo(embeddings.dtype).min).to(embeddings)[:, None]
        positions = self.first_position + column.clamp_min(0)
        states = body(**packed | {"attention_mask": mask, "position_ids": positions})[0]
        return states.flatten(0, 1).index_select(0, back).unflatten(0, (rows, width))


def find_packing(body: Any, longest: int, positions: int) -> Packing | None:
    """Finds a packing under which the longest row, behind another, reads as it does alone."""
    tried = vars(body).setdefault("_packings_that_were_tried", {})
    length = min(longest, _LONGEST_ROW, positions - 3)
    if length not in tried:
        tried[length] = _first_that_agrees(body, [3, length], positions)
    return tried[length]


@torch.no_grad()
def _first_that_agrees(body: Any, lengths: list[int], positions: int) -> Packing | None:
    ids = sample_ids(lengths[1], body.device)
    inputs = {"inputs_embeds": body.get_input_embeddings()(ids).expand(2, -1, -1)}
    alone = body(input_ids=ids, attention_mask=torch.ones_like(ids))[0]
    after_padding = 1 + (body.config.pad_token_id or 0)  # where RoBERTa's positions start
    for additive, first in itertools.product((False, True), (0, after_padding)):
        packing = Packing(first, additive, positions, lengths[1])
        try:
            if agree(packing._run(body, inputs, lengths, [[0, 1]])[1:], alone, body.dtype):
                return packing
        except REFUSALS:
            continue
    return None


def _packs(lengths: Sequence[int], widest: int) -> list[list[int]]:
    """Returns the rows of each pack. Each row, from the longest down, joins the emptiest."""
    total = sum(lengths)
    longest = max(lengths)
    count = max(1, total // max(longest, _USUAL_WIDTH))
    while total < _FULL_ENOUGH * longest * len(lengths) and count < len(lengths):
        packs: list[list[int]] = [[] for _ in range(count)]
        loads = [0] * count
        for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
            emptiest = loads.index(min(loads))
            packs[emptiest].append(row)
            loads[emptiest] += lengths[row]
        if max(loads) <= widest:
            return packs
        count += 1
    return [[row] for row in range(len(lengths))]
