"""Embeds many rows, shared out among the processes."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.errors import TrainingError
from arpo.evaluation import Predictor
from arpo.optim import ProcessGroup
from arpo.types import Example, Progress

_CHUNK_ROWS = 512  # for each process


def embed(predictor: Predictor, examples: Sequence[Example], progress: Progress) -> Tensor:
    """Returns what the head reads of each example: (rows, width), on the model's device."""
    return _embed(predictor, examples, progress, shared=False)


def embed_shared(predictor: Predictor, examples: Sequence[Example], progress: Progress) -> Tensor:
    """As `embed`, with the work shared among the processes.

    Every process must call it, with the same examples. Each embeds its share, and gets all the
    rows. A predictor that remembers states then has those of the other processes too.
    """
    return _embed(predictor, examples, progress, shared=ProcessGroup().size > 1)


def cache_lower_states(
    predictor: Predictor, examples: Sequence[Example], progress: Progress
) -> None:
    """Caches the states below the tuned layers, where the model can be cut there.

    The batches depend on the rows alone, so a resumed run gets the very same states. With several
    processes nothing is cached, as each would need every row, which costs more than it saves.
    """
    if not examples or predictor.model.halves is None or ProcessGroup().size > 1:
        return
    done = 0
    for batch in predictor.batches(examples):
        progress("Reading the texts", done, len(examples))
        predictor.model.cache_lower_states(predictor.task.encode([examples[i] for i in batch]))
        done += len(batch)
    progress("Reading the texts", done, len(examples))


def _embed(
    predictor: Predictor, examples: Sequence[Example], progress: Progress, *, shared: bool
) -> Tensor:
    processes = ProcessGroup()
    workers = processes.size if shared else 1
    # Sorted, so that each chunk's batches need little padding.
    order = [index for batch in predictor.batches(examples) for index in batch]
    chunk_rows = _CHUNK_ROWS * workers
    placed: list[int] = []
    parts: list[Tensor] = []
    for start in range(0, len(order), chunk_rows):
        progress("Embedding", start, len(order))
        chunk = order[start : start + chunk_rows]
        # Dealt in turn, so that the shares take equally long.
        shares = [chunk[rank::workers] for rank in range(workers)]
        if shared:
            share = [examples[index] for index in shares[processes.rank]]
            parts += _embed_and_exchange(predictor, share, processes)
        else:
            parts.append(predictor.features([examples[index] for index in chunk])["head"])
        placed += itertools.chain.from_iterable(shares)
    progress("Embedding", len(order), len(order))
    features = torch.cat(parts)[torch.tensor(placed).argsort()]
    if not features.isfinite().all():
        raise TrainingError("The backbone's states are not finite. Try model.dtype=float32.")
    return features.to(predictor.model.device)


def _embed_and_exchange(
    predictor: Predictor, share: Sequence[Example], processes: ProcessGroup
) -> list[Tensor]:
    """Returns the features of each process that has a share, by rank."""
    states = {} if predictor.states is None else predictor.states
    known = len(states)
    features = predictor.features(share)["head"] if share else None
    newest = itertools.islice(reversed(states.items()), len(states) - known)
    message = {"features": features, "states": {key.hex(): state for key, state in newest}}
    messages = processes.exchange(message)

    device = predictor.model.device
    for received in messages:
        for key, state in received["states"].items():
            # Those made here are replaced too, so that all agree on a text that two embedded.
            states[bytes.fromhex(key)] = [
                None if part is None else part.to(device) for part in state
            ]
    return [received["features"] for received in messages if received["features"] is not None]
