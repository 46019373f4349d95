"""Checks our ways of running a network against its own forward pass, on a few tokens."""

import functools
from typing import Any

import torch
from torch import Tensor

from arpo.errors import ConfigError
from arpo.models._layers import body_of, input_stack

# What an architecture raises when it is given inputs that it was not written for.
REFUSALS = (RuntimeError, TypeError, ValueError, IndexError, AttributeError, AssertionError)


def agree(ours: Tensor, stock: Tensor, dtype: torch.dtype) -> bool:
    """Whether the two are equal to within the rounding of `dtype`."""
    rounding = max(1e-4, 4 * torch.finfo(dtype).eps)
    ours = ours.float()
    stock = stock.float()
    return ours.shape == stock.shape and not (ours - stock).norm() > rounding * stock.norm()


def sample_ids(count: int, device: torch.device) -> Tensor:
    """Returns (1, count) tokens that any vocabulary has."""
    return (5 + torch.arange(count, device=device) % 11)[None]


@torch.no_grad()
def match_embedding_scale(network: Any, name: str) -> None:
    """Makes the network read embeddings as it reads their ids. Pegasus scales only the latter."""
    body = body_of(network)
    stack = input_stack(body)
    ids = sample_ids(6, network.device)
    embeddings = body.get_input_embeddings()(ids)
    mask = torch.ones_like(ids)
    try:
        stock = stack(input_ids=ids, attention_mask=mask)[0]
        for scale in (1.0, getattr(stack, "embed_scale", embeddings.shape[-1] ** 0.5)):
            ours = stack(inputs_embeds=scale * embeddings, attention_mask=mask)[0]
            if agree(ours, stock, network.dtype):
                if scale != 1:
                    hook = functools.partial(_scaled, scale)
                    stack.register_forward_pre_hook(hook, with_kwargs=True)
                return
        cause = "its states differ"
    except REFUSALS as error:
        cause = str(error).partition("\n")[0]
    raise ConfigError(
        f"{name} does not read embeddings as it reads tokens, which prompts and attacks need "
        f"({cause}). Choose another model."
    )


@torch.no_grad()
def sees_later_tokens(network: Any) -> bool:
    """Whether the first token's state depends on those after it."""
    ids = sample_ids(6, network.device)
    changed = torch.cat([ids[:, :1], ids[:, 1:] + 1], 1)
    first, second = (body_of(network)(input_ids=tokens)[0][:, 0] for tokens in (ids, changed))
    return not torch.allclose(first, second)


def _scaled(scale: float, _: object, args: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    given = options.get("inputs_embeds")
    return args, options if given is None else options | {"inputs_embeds": scale * given}
