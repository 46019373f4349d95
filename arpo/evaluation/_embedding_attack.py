"""l2 PGD on the token embeddings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Predictor
from arpo.perturb import ascend, random_offset, token_radius
from arpo.types import Example, Progress

_STEPS = 10
_RESTARTS = 2


def embedding_scores(
    predictor: Predictor, examples: Sequence[Example], radii: Sequence[float], progress: Progress
) -> dict[str, Any]:
    """Returns the accuracy at each radius. A row that survives one skips all smaller radii."""
    merits = torch.zeros(len(examples))
    by_radius = {}
    for done, radius in enumerate(sorted(radii, reverse=True)):
        progress("Embedding PGD", done, len(radii))
        fallen = (merits == 0).nonzero()[:, 0]
        rows = [examples[index] for index in fallen]
        merits[fallen] = merits_under_pgd(predictor, rows, radius, steps=_STEPS, restarts=_RESTARTS)
        by_radius[str(radius)] = share(merits.tolist())
    progress("Embedding PGD", len(radii), len(radii))
    return {
        "rows": len(examples),
        "steps": _STEPS,
        "restarts": _RESTARTS,
        "radii": dict(reversed(by_radius.items())),
    }


def merits_under_pgd(
    predictor: Predictor, examples: Sequence[Example], radius: float, *, steps: int, restarts: int
) -> Tensor:
    """Returns each row's lowest merit at any point that the attack visits.

    For a task with a right answer, a merit is 1 where the row is right and 0 where it is wrong.

    The first run starts at the clean point and the others at random. The step size is fixed and
    the loss is the margin, which does not saturate. So more steps only extend the same path, and
    cannot help the defender.
    """
    merits = torch.ones(len(examples))
    examples = predictor.respelt(examples)
    for indices in predictor.batches(examples):
        rows = [examples[index] for index in indices]
        merits[indices] = _attack_batch(predictor, rows, radius, steps, restarts)
    return merits


def _attack_batch(
    predictor: Predictor, examples: Sequence[Example], radius: float, steps: int, restarts: int
) -> Tensor:
    task = predictor.task
    full_batch = task.encode(examples)
    row_of_sequence = full_batch.owner.cpu()
    clean = predictor.model.embed(full_batch).detach()
    radii = token_radius(clean, full_batch.editable, radius)
    merits = torch.ones(len(examples), device=clean.device)
    for restart in range(restarts):
        if restart == 0:
            offset = torch.zeros_like(clean)
        else:
            offset = random_offset(clean, radii, "l2", torch.Generator().manual_seed(restart))
        for step in range(steps + 1):  # the last pass only scores
            # Rows that are already wrong leave the batch. On an accelerator that is done only once
            # for each restart, because finding them makes the host wait.
            if step == 0 or clean.is_cpu:
                standing = merits.cpu().nonzero()[:, 0]
                if len(standing) == 0:
                    break
                batch = task.encode([examples[index] for index in standing.tolist()])
                sequences = torch.isin(row_of_sequence, standing).nonzero()[:, 0]
                active = (sequences, slice(batch.input_ids.shape[1]))  # within the full batch
            point = (clean[active] + offset[active]).requires_grad_()
            with torch.set_grad_enabled(step < steps):
                margins = task.margins(predictor(batch, point).logits, batch)
                merits[standing] = merits[standing].minimum(task.merits(margins.detach()))
                if step < steps:
                    (gradient,) = torch.autograd.grad(-margins.sum(), point)
                    limit = radii[active]
                    offset[active] = ascend(offset[active], gradient, limit / 2, limit, "l2")
    return merits.cpu()
