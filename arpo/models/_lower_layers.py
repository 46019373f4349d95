"""Cuts an encoder in two, so that the frozen layers below the tuned ones run once for each text."""

import contextlib
import copy
import shutil
import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from arpo.models._layers import stacks_of
from arpo.models._stock_checks import REFUSALS, agree, sample_ids

_MOST_BYTES_IN_MEMORY = 2**29
_MOST_BYTES = 2**34


class StateCache:
    """Each sequence's (tokens, width) states, in memory up to 512 MB and then in a temporary file.

    It takes at most 16 GB, or half of the free disk. What it has no room for is computed again.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self._places: dict[bytes, tuple[int, torch.Size]] = {}
        self._size = 0
        free = shutil.disk_usage(tempfile.gettempdir()).free
        self._room = min(_MOST_BYTES, max(_MOST_BYTES_IN_MEMORY, free // 2))

    @property
    def is_full(self) -> bool:
        return self._size >= self._room

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def __getitem__(self, key: bytes) -> Tensor:
        offset, shape = self._places[key]
        states = torch.empty(shape)
        self._file.seek(offset)
        self._file.readinto(states.numpy().data)
        return states

    def __setitem__(self, key: bytes, states: Tensor) -> None:
        if self.is_full:
            return
        try:
            self._file.seek(self._size)
            written = self._file.write(states.float().cpu().numpy().tobytes())
            self._file.flush()
        except OSError:  # the disk filled up after all, and the file may not be whole
            self._places.clear()
            self._room = 0
            return
        self._places[key] = self._size, states.shape
        self._size += written


def _close(file: Any) -> None:
    with contextlib.suppress(OSError):  # it would try again to write what did not fit
        file.close()


@dataclass(frozen=True)
class Halves:
    """Two views of one body, which share its layers.

    Attributes:
        depth: How many layers `lower` has.
        lower: From embeddings to the states after those layers.
        upper: Takes those states as its `inputs_embeds`, and gives the body's last states.
    """

    depth: int
    lower: Any
    upper: Any


class _AsGiven(nn.Module):
    """Stands for the embedding layer, which the states have been through already."""

    def forward(self, *args: Any, **options: Any) -> Tensor:
        given = (*args, *options.values())
        return next(part for part in given if isinstance(part, Tensor) and part.ndim == 3)


@torch.no_grad()
def cut_in_two(body: Any, depth: int) -> Halves | None:
    """Cuts after `depth` layers. Returns None unless the halves in turn give what the body does."""
    stacks = dict(stacks_of(body))
    if len(stacks) != 1 or not hasattr(body, "embeddings"):
        return None
    ((path, layers),) = stacks.items()
    lower = _with_module(body, path, layers[:depth])
    upper = _with_module(_with_module(body, path, layers[depth:]), "embeddings", _AsGiven())
    ids = sample_ids(6, body.device)
    mask = torch.ones_like(ids)
    try:
        with torch.autocast(body.device.type, body.dtype, enabled=body.dtype != torch.float32):
            whole = body(input_ids=ids, attention_mask=mask)[0]
            states = lower(input_ids=ids, attention_mask=mask)[0]
            in_turn = upper(inputs_embeds=states, attention_mask=mask)[0]
    except (*REFUSALS, StopIteration):
        return None
    return Halves(depth, lower, upper) if agree(in_turn, whole, body.dtype) else None


def _with_module(module: nn.Module, path: str, replacement: nn.Module) -> nn.Module:
    """A shallow copy in which the module at that dotted path is replaced."""
    name, _, rest = path.partition(".")
    if rest:
        replacement = _with_module(module.get_submodule(name), rest, replacement)
    view = copy.copy(module)
    view._modules = module._modules | {name: replacement}
    return view
