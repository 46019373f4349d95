"""Starts a model from the weights of another run."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from arpo.errors import ConfigError
from arpo.models._prompted import PromptedModel

_PROMPT = "tuning.prompt_embeddings"


def inherit_all(model: PromptedModel, weights: Mapping[str, Tensor]) -> None:
    """Takes over the whole tuning, as SPoT does. The heads start afresh."""
    heads = set(model.head_parameters)
    tuned = {name: w for name, w in model.trained_parameters().items() if w not in heads}
    for name, weight in tuned.items():
        weight.data.copy_(_matching(weights, name, weight))


def inherit_invariant(model: PromptedModel, weights: Mapping[str, Tensor]) -> Callable[[], None]:
    """Takes over the DI slots. Returns a function that puts them back after an update."""
    prompt = model.trained_parameters().get(_PROMPT)
    parts = None if prompt is None else model.tuning.split(prompt.data)
    if prompt is None or parts is None:
        raise ConfigError("This tuning has no DI slots to keep. Set transfer.keep=all.")
    kept = _matching(weights, _PROMPT, prompt)[: len(parts[0])].to(prompt.device)

    @torch.no_grad()
    def put_back() -> None:
        prompt[: len(kept)] = kept

    put_back()
    return put_back


def _matching(weights: Mapping[str, Tensor], name: str, like: Tensor) -> Tensor:
    if name not in weights or weights[name].shape != like.shape:
        found = tuple(weights[name].shape) if name in weights else "none"
        raise ConfigError(
            f"transfer.run needs {name} of shape {tuple(like.shape)}, and that run has {found}. "
            "Use the same model.tuning and model.prefix_length in both."
        )
    return weights[name]
