"""Fits a pretrained tower's new projection to the text embeddings, before the tower is tuned."""

import contextlib
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from arpo._torch import seeded
from arpo.distill._backbone import BackboneTower
from arpo.distill._classifier import ZeroShotClassifier
from arpo.distill._model import ImageTextModel
from arpo.distill._modes import evaluating
from arpo.distill._tasks import ImageTask
from arpo.errors import InputError, require
from arpo.optim import cosine_decay

_IMAGE_BATCH_SIZE = 64
_BATCHES_FOR_STATISTICS = 30
_PROBE_BATCH_SIZE = 256
_PROBE_LR = 3e-3
_PROBE_WEIGHT_DECAY = 1.0


def align(
    student: ImageTextModel, task: ImageTask, *, steps: int = 300, rows: int = 10_000, seed: int = 0
) -> None:
    """Trains the projection of a `BackboneTower` alone, as a linear probe on clean images.

    The gradients through a random projection would undo the pretraining (Kumar et al., 2022). Any
    batch norm layers first take their running statistics from the same images.

    Args:
        student: The model whose tower is changed in place.
        task: The training images and their loss.
        steps: The number of optimiser steps. The features are computed only once.
        rows: The most images that are used.
        seed: The seed that chooses the images and the batches.

    Example:
        >>> config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
        >>> transformers.ResNetModel(config).save_pretrained("resnet")
        >>> _ = transformers.ConvNextImageProcessor().save_pretrained("resnet")
        >>> texts = open_pretrained("google/siglip-base-patch16-224")
        >>> student = texts.load(tower=BackboneTower("resnet", texts.dimension))
        >>> align(student, image_task(read_images("photos", size=32)), steps=10)
    """
    tower = student.tower
    if not isinstance(tower, BackboneTower):
        raise InputError(f"align needs a BackboneTower, got a {type(tower).__name__}.")
    require(min(steps, rows) >= 1, f"steps and rows must be at least 1, got {steps} and {rows}.")

    with seeded(seed):
        chosen = torch.randperm(len(task.images))[:rows]
        features = _features(tower, task, chosen, student.device)
        mean = features.mean(0)
        std = (features - mean).square().mean().sqrt().clamp_min(1e-6)
        probe = _fit_probe(student, task, chosen, (features - mean) / std, steps)

    # The probe saw standardised features, so the standardisation is folded into its weights.
    with torch.no_grad():
        tower.projection.weight.copy_(probe.weight / std)
        tower.projection.bias.copy_(probe.bias - tower.projection.weight @ mean)


@torch.no_grad()
def _features(tower: BackboneTower, task: ImageTask, rows: Tensor, device: torch.device) -> Tensor:
    """Returns the backbone's features of those rows, after refitting its batch statistics."""

    def features_of(batch: Tensor) -> Tensor:
        return tower.features(task.images.load(batch.tolist()).to(device))

    batches = rows.tensor_split(math.ceil(len(rows) / _IMAGE_BATCH_SIZE))
    norms = [module for module in tower.modules() if isinstance(module, nn.BatchNorm2d)]
    with evaluating(tower):
        if norms and len(rows) > 1:
            with _refitting_statistics(norms):
                for batch in batches[:_BATCHES_FOR_STATISTICS]:
                    features_of(batch)
        return torch.cat([features_of(batch) for batch in batches])


@contextlib.contextmanager
def _refitting_statistics(norms: list[nn.BatchNorm2d]) -> Iterator[None]:
    """Replaces the layers' running statistics by a plain mean over the batches in the block."""
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()
        norm.training = True
        norm.momentum = None
    try:
        yield
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.training = False
            norm.momentum = momentum


def _fit_probe(
    student: ImageTextModel, task: ImageTask, rows: Tensor, features: Tensor, steps: int
) -> nn.Linear:
    """Returns a linear map from the features to the text embeddings, trained on the task's loss."""
    names, _ = task.question(rows[:_PROBE_BATCH_SIZE].tolist())
    text_centre = student.embed_texts(names).mean(0)
    probe = nn.Linear(features.shape[1], len(text_centre), device=features.device)
    with torch.no_grad():
        # Every image starts at the centre of the texts, with a norm so large that one step moves
        # the logits by about 1.
        probe.weight.zero_()
        probe.bias.copy_(student.scale * text_centre)

    optimizer = torch.optim.AdamW([probe.weight], weight_decay=_PROBE_WEIGHT_DECAY)
    for step in range(steps):
        batch = torch.randperm(len(rows))[:_PROBE_BATCH_SIZE]
        names, labels = task.question(rows[batch].tolist())
        classifier = task.classifier(student, names)
        probe_classifier = ZeroShotClassifier(probe, classifier.texts, classifier.bias)
        with torch.enable_grad():
            logits = probe_classifier(features[batch])
            task.loss(logits, labels.to(logits.device)).mean().backward()
        optimizer.param_groups[0]["lr"] = _PROBE_LR * cosine_decay(step, steps, 0.0)
        optimizer.step()
        optimizer.zero_grad()
    return probe
