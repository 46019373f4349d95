"""Runs a batch's sequences in groups of like length, and puts the outputs back in order."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from arpo.models._passes import Passes, Sequences
from arpo.types import NO_TOKEN, Batch, ModelOutput


class Group(NamedTuple):
    """Sequences that go through the backbone together."""

    indices: Tensor  # their places in the batch
    sequences: Sequences
    work: int  # the real tokens that they push through the backbone


def length_groups(
    sequences: Sequences, passes: Passes, among: Tensor | None = None
) -> Iterator[Group]:
    """Yields the groups from the shortest sequences up. `among` picks some of the sequences."""
    lengths = torch.tensor(sequences.lengths)
    sizes = lengths
    if sequences.answers is not None:
        sizes = sizes + (sequences.answers != NO_TOKEN).sum(1).cpu()
    if among is None:
        among = torch.arange(len(lengths))
    order = among[sizes[among].argsort(stable=True)]
    for places in passes.groups(sizes[order].tolist()):
        indices = order[places]
        group_lengths = lengths[indices].tolist()
        chosen = sequences.only(indices, max(group_lengths))._replace(lengths=group_lengths)
        yield Group(indices, chosen, passes.work(sizes[indices].tolist()))


def run_in_groups(
    batch: Batch, sequences: Sequences, passes: Passes, run: Callable[[Group], ModelOutput]
) -> ModelOutput:
    """Returns float32 logits by sequence, and features by row."""
    indices = []
    outputs = []
    for group in length_groups(sequences, passes):
        out = run(group)
        if passes.head.kind == "span":  # whose logits are by token, and need one width
            missing = sequences.ids.shape[1] - out.logits.shape[1]
            out = out._replace(logits=nn.functional.pad(out.logits, (0, 0, 0, missing)))
        indices.append(group.indices)
        outputs.append(out)
    in_order = torch.cat(indices).argsort()
    logits, *features = (torch.cat(parts)[in_order].float() for parts in zip(*outputs, strict=True))
    rows = len(batch.lengths) if batch.lengths else int(batch.owner[-1]) + 1
    return ModelOutput(logits, *(_mean_by_row(part, batch.owner, rows) for part in features))


def sequence_keys(batch: Batch) -> list[bytes]:
    """Returns a key for each sequence, which is equal for sequences of the same tokens."""
    if batch.keys is not None:
        return batch.keys
    tokens = batch.input_ids.where(batch.attention_mask.bool(), -1).int().cpu().numpy()
    return [line[line >= 0].tobytes() for line in tokens]


def _mean_by_row(features: Tensor, owner: Tensor, rows: int) -> Tensor:
    if rows == len(owner):
        return features
    counts = owner.new_zeros(rows).index_add(0, owner, torch.ones_like(owner))
    sums = features.new_zeros(rows, features.shape[1]).index_add(0, owner, features)
    return sums / counts[:, None]
