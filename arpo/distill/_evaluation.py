"""Scores a model, clean and under attack."""

from collections.abc import Collection
from typing import Any

import torch

from arpo._torch import seeded
from arpo.distill._adversaries import Attack
from arpo.distill._auto_attack import AutoAttack
from arpo.distill._captioning import Captioning
from arpo.distill._cider import cider
from arpo.distill._model import TunedModel
from arpo.distill._modes import evaluating
from arpo.distill._tasks import Classification, ImageTask, Scores
from arpo.errors import require


@torch.no_grad()
def evaluate(
    model: TunedModel,
    task: ImageTask,
    attack: Attack,
    *,
    seen: Collection[str] | None = None,
    batch_size: int = 64,
    seed: int = 0,
) -> Scores:
    """Returns a model's scores on a task, on clean and on attacked images.

    They are accuracy and risks for classes, AUC for labels, and recall at 1 or CIDEr for captions.

    Args:
        model: The model to score.
        task: The images, and what is asked of them.
        attack: An adversary, or any function with the same call signature.
        seen: The classes that the model was trained on. Images of other classes are also scored
            separately.
        batch_size: The number of images that are attacked at once.
        seed: The seed of the attack's random start.

    Example:
        >>> student = open_pretrained("google/siglip-base-patch16-224").load()
        >>> task = image_task(read_images("photos", size=32))
        >>> scores = evaluate(student, task, PGD(steps=1))
        >>> scores["robust_accuracy"] <= scores["accuracy"]
        True
    """
    require(batch_size >= 1, f"batch_size must be at least 1, got {batch_size}.")
    if isinstance(task, Captioning):
        with seeded(seed):
            return _evaluate_captions(model, task, attack, batch_size)
    require(
        isinstance(task, Classification) or not isinstance(attack, AutoAttack),
        "AutoAttack needs one class for each image.",
    )

    classifier = task.classifier(model, task.names)
    victim = task.under_attack(classifier)
    clean_logits = []
    attacked_logits = []
    with evaluating(classifier), seeded(seed):
        for rows in _batches(task, batch_size):
            images = task.images.load(rows).to(model.device)
            labels = task.labels(rows).to(model.device)
            clean_logits.append(classifier(images).cpu())
            with torch.enable_grad():
                attacked = attack(images, labels, student=victim)
            attacked_logits.append(classifier(attacked).cpu())
    if seen is None:
        seen = task.names
    return task.scores(torch.cat(clean_logits), torch.cat(attacked_logits), seen)


def _evaluate_captions(model: Any, task: Captioning, attack: Attack, batch_size: int) -> Scores:
    """Scores greedy captions. The attack lowers the likelihood of each image's first reference."""
    references = task.images.texts
    clean_captions = []
    attacked_captions = []
    for rows in _batches(task, batch_size):
        images = task.images.load(rows).to(model.device)
        scorer = task.classifier(model, [references[row][0] for row in rows])
        with evaluating(scorer), torch.enable_grad():
            attacked = attack(images, scorer.tokens, student=scorer)
        clean_captions += model.caption(images)
        attacked_captions += model.caption(attacked)
    return {
        "cider": cider(clean_captions, references),
        "robust_cider": cider(attacked_captions, references),
    }


def _batches(task: ImageTask, batch_size: int) -> list[list[int]]:
    return [batch.tolist() for batch in torch.arange(len(task.images)).split(batch_size)]
