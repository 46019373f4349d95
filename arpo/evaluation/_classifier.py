from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from arpo.models._prompted import PromptedModel
from arpo.tasks._classification import Classification
from arpo.types import Example, ModelOutput

_BATCH_ROWS = 48


class Classifier:
    """A model with its task, run on any number of examples."""

    def __init__(self, model: PromptedModel, task: Classification) -> None:
        self.model, self.task = model, task

    def batches(self, examples: Sequence[Example]) -> Iterator[list[int]]:
        """Indices, in batches of like length."""
        order = sorted(
            range(len(examples)), key=lambda i: len(examples[i].text) + len(examples[i].pair or "")
        )
        for start in range(0, len(order), _BATCH_ROWS):
            yield order[start : start + _BATCH_ROWS]

    @torch.no_grad()
    def outputs(self, examples: Sequence[Example]) -> ModelOutput:
        batches = list(self.batches(examples))
        results = [self.model(self.task.encode([examples[i] for i in rows])) for rows in batches]
        restore = torch.tensor([i for rows in batches for i in rows]).argsort()
        joined = [
            None if parts[0] is None else torch.cat(parts).cpu()[restore]
            for parts in zip(*results, strict=True)
        ]
        return ModelOutput(*joined)  # type: ignore[arg-type]

    def logits(self, examples: Sequence[Example]) -> Tensor:
        return self.outputs(examples).logits if examples else torch.empty(0, len(self.task.labels))

    def margins(self, examples: Sequence[Example]) -> Tensor:
        return margins(self.logits(examples), self.task.targets(examples).long().cpu())


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """The true label's logit less the best other one's: positive where the model is right."""
    rivals = logits.scatter(-1, labels[:, None], -torch.inf).amax(-1)
    return logits.gather(-1, labels[:, None])[:, 0] - rivals
