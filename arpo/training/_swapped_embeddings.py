"""Runs a Hugging Face model on other embeddings, while it still gets the token ids.

`inputs_embeds` will not do. Without the ids, a causal classifier reads a padding position, RoBERTa
counts padding among its positions, and the classifiers of T5 and BART do not run.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from arpo.errors import require


@contextlib.contextmanager
def swapped_embeddings(network: Any, ids: Tensor, embeddings: Tensor) -> Iterator[None]:
    """Inside the block, the network's look-up of `ids` gives `embeddings`.

    Other look-ups, such as a decoder's, are left as they are.
    """
    ids = ids.flatten(0, -2)  # a multiple-choice model joins the leading dimensions
    embeddings = embeddings.flatten(0, -3)
    was_read = False

    def swap(_: nn.Module, args: tuple[Tensor, ...], found: Tensor) -> Tensor:
        nonlocal was_read
        for batch_dim in (0, 1):  # XLNet has the batch second
            start = _first_row(args[0].transpose(0, batch_dim), ids)
            if start is not None:
                was_read = True
                looked_up = found.transpose(0, batch_dim)
                swapped = embeddings[start : start + len(looked_up)].to(looked_up)
                # Longformer adds padding of its own.
                padding = looked_up[:, ids.shape[1] :]
                return torch.cat([swapped, padding], 1).transpose(0, batch_dim)
        return found

    with contextlib.ExitStack() as stack:
        # A compiled graph would not notice the hooks.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for layer in _embedding_layers(network):
            stack.enter_context(layer.register_forward_hook(swap))
        yield
    require(
        was_read,
        f"{type(network).__name__} does not pass input_ids to its input embeddings, so they "
        "cannot be attacked.",
    )


def _embedding_layers(network: Any) -> set[nn.Module]:
    """Returns the input embeddings, and any layer that is tied to them, as an encoder's may be."""
    layer = network.get_input_embeddings()
    tables = (part for part in network.modules() if isinstance(part, nn.Embedding))
    return {layer, *(table for table in tables if table.weight is layer.weight)}


def _first_row(asked: Tensor, ids: Tensor) -> int | None:
    """Finds where the rows of `asked` start among `ids`. A `DataParallel` replica has only some."""
    rows, length = ids.shape
    if asked.ndim != 2 or len(asked) > rows or asked.shape[1] < length:
        return None
    windows = ids.to(asked.device).unfold(0, len(asked), 1)  # (starts, length, rows asked for)
    starts = (windows == asked[:, :length].T).flatten(1).all(1).nonzero()
    return int(starts[0]) if len(starts) else None
