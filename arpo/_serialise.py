"""Stores nested training state as one safetensors file, since `torch.save` would be a pickle."""

import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

_TREE = "tree"  # the tensor that holds the nesting, and every other value, as JSON


def dumps(state: Any) -> bytes:
    """Serialises `state`, which may hold tensors, dicts, lists, tuples and JSON's scalars."""
    tensors: dict[str, Tensor] = {}

    def tagged(value: Any) -> Any:
        if isinstance(value, Tensor):
            name = str(len(tensors))
            tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[key, tagged(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [tagged(item) for item in value]}
        if isinstance(value, list):
            return [tagged(item) for item in value]
        return value

    tree = json.dumps(tagged(state)).encode()
    return safetensors.torch.save(tensors | {_TREE: as_tensor(tree)})


def loads(content: bytes) -> Any:
    """Returns the state that `dumps` serialised, with its tensors on the CPU."""
    tensors = safetensors.torch.load(content)

    def untagged(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return tensors[name]
            case {"dict": items}:
                return {key: untagged(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(untagged, items))
            case list():
                return list(map(untagged, value))
        return value

    return untagged(json.loads(tensors[_TREE].numpy().tobytes()))


def as_tensor(content: bytes) -> Tensor:
    """Returns a copy of the bytes as a uint8 tensor."""
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
