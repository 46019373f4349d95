"""Accuracy under l2 PGD on the token embeddings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.evaluation._classifier import Classifier, margins
from arpo.perturb._pgd import ascend, random_offset, token_radius
from arpo.types import Batch, Example


def survives_pgd(
    classifier: Classifier, examples: Sequence[Example], radius: float, *, steps: int, restarts: int
) -> Tensor:
    """Which rows are classified rightly at every point that the attack visits.

    The first run starts at the clean point and the others at random. The step size is fixed and
    the loss is the margin, which does not saturate. So more steps only extend the same path, and
    cannot help the defender.
    """
    alive = torch.ones(len(examples), dtype=torch.bool)
    for rows in classifier.batches(examples):
        batch = classifier.task.encode([examples[i] for i in rows])
        clean = classifier.model.embed(batch).detach()
        ball = token_radius(clean, batch.editable, radius)
        standing = torch.ones(len(rows), dtype=torch.bool, device=clean.device)
        for restart in range(restarts):
            generator = torch.Generator().manual_seed(restart)
            offset = (
                random_offset(clean, ball, "l2", generator) if restart else torch.zeros_like(clean)
            )
            for step in range(steps + 1):
                left = standing.nonzero()[:, 0]
                if len(left) == 0:
                    break
                part = Batch(*(None if field is None else field[left] for field in batch))  # type: ignore[arg-type]
                point = (clean[left] + offset[left]).requires_grad_()
                with torch.set_grad_enabled(step < steps):
                    margin = margins(classifier.model(part, point).logits, part.labels)
                    standing[left] = margin > 0
                    if step < steps:
                        (gradient,) = torch.autograd.grad(-margin.sum(), point)
                        offset[left] = ascend(
                            offset[left], gradient, ball[left] / 2, ball[left], "l2"
                        )
        alive[rows] = standing.cpu()
    return alive
