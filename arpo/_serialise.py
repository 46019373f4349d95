"""Nested training state as one safetensors file, since `torch.save` would be a pickle."""

import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

_TREE = "tree"


def dumps(state: Any) -> bytes:
    """`state` may hold tensors, dicts, lists, tuples and what JSON can."""
    tensors: dict[str, Tensor] = {}

    def tagged(value: Any) -> Any:
        if isinstance(value, Tensor):
            name = str(len(tensors))
            tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"tensor": name}
        if isinstance(value, dict):
            return {"dict": [[key, tagged(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": list(map(tagged, value))}
        return list(map(tagged, value)) if isinstance(value, list) else value

    tree = json.dumps(tagged(state)).encode()
    return safetensors.torch.save(tensors | {_TREE: as_tensor(tree)})


def loads(content: bytes) -> Any:
    tensors = safetensors.torch.load(content)

    def plain(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return tensors[name]
            case {"dict": items}:
                return {key: plain(item) for key, item in items}
            case {"tuple": items}:
                return tuple(map(plain, items))
            case list():
                return list(map(plain, value))
        return value

    return plain(json.loads(tensors[_TREE].numpy().tobytes()))


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)
