"""An AutoAttack-style ensemble, from the Adversarial Robustness Toolbox (ART)."""

import contextlib
import importlib.util
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from arpo.distill._adversaries import Classifier
from arpo.distill._adversaries.base import RADIUS, check_batch
from arpo.distill._modes import evaluating
from arpo.errors import MissingDependencyError, require

_RADIUS_TOLERANCE = 1e-6  # for rounding errors
_CACHED_QUERIES_PER_IMAGE = 3  # Square asks for each point three times


class AutoAttack:
    """Runs APGD on the cross-entropy, targeted APGD, and Square (Croce and Hein, 2020).

    Each attack runs on the images that are still classified correctly. The ensemble is meant for
    scoring classifiers, and needs the `autoattack` extra. Unlike the original, it has no FAB
    attack, and its targeted APGD uses the cross-entropy.

    Args:
        radius: The most that a pixel may change, on the scale of 0 to 1.
        steps: The number of steps of each APGD.
        targets: How many of each image's nearest wrong classes targeted APGD aims at.
        queries: The number of queries of Square, which uses no gradients.

    Example:
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        >>> student = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        >>> attacked = AutoAttack(radius=0.01, steps=5, queries=10)(images, labels, student=student)
        >>> bool((attacked - images).abs().max() < 0.011)
        True
    """

    def __init__(
        self, *, radius: float = RADIUS, steps: int = 100, targets: int = 9, queries: int = 5000
    ) -> None:
        require(0 <= radius <= 1, f"radius must be from 0 to 1, as in 8 / 255, got {radius}.")
        require(steps >= 1, f"steps must be at least 1, got {steps}.")
        require(
            min(targets, queries) >= 0,
            f"targets and queries cannot be negative, got {targets} and {queries}.",
        )
        if importlib.util.find_spec("art") is None:
            raise MissingDependencyError(
                'AutoAttack needs its extra. Install it, as in: pip install ".[autoattack]"'
            )
        self.radius = float(radius)
        self.steps = steps
        self.targets = targets
        self.queries = queries

    def __call__(
        self,
        images: Tensor,
        labels: Tensor,
        *,
        student: Classifier,
        teacher: Classifier | None = None,
    ) -> Tensor:
        """Returns an adversarial example of each image, or the image itself if none is found."""
        check_batch(images, labels)
        require(labels.ndim == 1, "AutoAttack needs one class for each image.")
        require(images.ndim == 4, f"images must be (n, channels, h, w), got {tuple(images.shape)}.")
        if not (len(images) and self.radius):
            return images.detach().clone()
        labels = labels.long().cpu()
        with evaluating(student), _numpy_seeded(), torch.enable_grad():
            victim = _Victim(student, images, labels, self.radius)
            with torch.no_grad():
                logits = victim(victim.clean)
            one_hot = np.eye(logits.shape[1])
            for attack, classes in self._attacks(victim, logits, labels):
                if not victim.is_robust.any():
                    break
                rows = victim.is_robust.clone()
                attack.generate(victim.clean[rows].numpy(), one_hot[classes[rows].numpy()])
        return victim.adversarial.to(images)

    def _attacks(
        self, victim: "_Victim", logits: Tensor, labels: Tensor
    ) -> Iterator[tuple[Any, Tensor]]:
        """Yields each ART attack with its classes: the true labels, or the targets to aim at."""
        from art.attacks.evasion import AutoProjectedGradientDescent, SquareAttack
        from art.estimators.classification import PyTorchClassifier

        count, *shape = victim.clean.shape
        estimator = PyTorchClassifier(
            victim,
            loss=nn.CrossEntropyLoss(),
            input_shape=tuple(shape),
            nb_classes=logits.shape[1],
            clip_values=(0, 1),
            device_type="cpu",
        )
        common: dict[str, Any] = {"eps": self.radius, "batch_size": count, "verbose": False}
        apgd = common | {"eps_step": 2 * self.radius, "max_iter": self.steps, "nb_random_init": 1}
        yield AutoProjectedGradientDescent(estimator, **apgd), labels

        wrong_logits = logits.scatter(1, labels[:, None], -torch.inf)
        nearest_wrong_classes = wrong_logits.argsort(1, descending=True)[:, :-1]
        for targets in nearest_wrong_classes.T[: self.targets]:
            yield AutoProjectedGradientDescent(estimator, targeted=True, **apgd), targets

        height, width = shape[1:]
        if self.queries and min(height, width) > 1:
            # ART's square must be smaller than the image.
            first_area = min(0.8, (min(height, width) - 1) ** 2 / (height * width))
            square = SquareAttack(estimator, max_iter=self.queries, p_init=first_area, **common)
            yield square, labels


class _Victim(nn.Module):
    """The student as ART sees it: on the CPU, and with no weights to leave gradients on.

    ART reports only its last step, and reports a targeted attack only if it hits the target. So
    this module inspects every query, and keeps any that is misclassified within an image's ball.

    Attributes:
        clean: The images under attack.
        adversarial: The first adversarial example found for each image, or else the image.
        is_robust: Whether each image has resisted every query so far.
    """

    def __init__(self, student: Classifier, images: Tensor, labels: Tensor, radius: float) -> None:
        super().__init__()
        # A function, so that the student does not become a submodule that ART would move.
        self._logits_on_cpu = lambda pixels: student(pixels.to(images)).float().cpu()
        self._labels = labels
        self._radius = radius
        self._cache: OrderedDict[bytes, Tensor] = OrderedDict()
        self.clean = images.detach().float().cpu().contiguous()
        self.adversarial = self.clean.clone()
        self.is_robust = torch.ones(len(images), dtype=torch.bool)

    def forward(self, images: Tensor) -> Tensor:
        if images.requires_grad and torch.is_grad_enabled():
            return _ImageGradientsOnly.apply(images, self._classify)
        return self._classify_with_cache(images.detach())

    @torch.no_grad()
    def _classify_with_cache(self, images: Tensor) -> Tensor:
        """Returns the logits, from a cache of the most recent queries where it can."""
        keys = [image.numpy().tobytes() for image in images]
        new_rows = [row for row, key in enumerate(keys) if key not in self._cache]
        if new_rows:
            for row, logits in zip(new_rows, self._classify(images[new_rows]), strict=True):
                self._cache[keys[row]] = logits
        for key in dict.fromkeys(keys):
            self._cache.move_to_end(key)
        while len(self._cache) > _CACHED_QUERIES_PER_IMAGE * len(self.clean):
            self._cache.popitem(last=False)
        return torch.stack([self._cache[key] for key in keys])

    def _classify(self, queries: Tensor) -> Tensor:
        logits = self._logits_on_cpu(queries)
        self._keep_adversarial(queries.detach(), logits.argmax(1))
        return logits

    def _keep_adversarial(self, queries: Tensor, predictions: Tensor) -> None:
        """Compares each query with each robust image, as ART does not say which it belongs to."""
        rows = self.is_robust.nonzero()[:, 0]
        distances = torch.cdist(self.clean[rows].flatten(1), queries.flatten(1), p=torch.inf)
        is_in_ball = distances <= self._radius + _RADIUS_TOLERANCE
        fools = is_in_ball & (predictions != self._labels[rows, None])  # (rows, queries)
        is_fooled = fools.any(1)
        first_fooling_query = fools.int().argmax(1)
        self.adversarial[rows[is_fooled]] = queries[first_fooling_query[is_fooled]]
        self.is_robust[rows[is_fooled]] = False


class _ImageGradientsOnly(torch.autograd.Function):
    """Runs a classifier so that a backward pass reaches only the images.

    ART calls `backward()`, which would otherwise also compute and store the weights' gradients.
    """

    @staticmethod
    def forward(context: Any, images: Tensor, classify: Classifier) -> Tensor:
        with torch.enable_grad():
            context.images = images.detach().requires_grad_()
            context.logits = classify(context.images)
        return context.logits.detach()

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        (gradient,) = torch.autograd.grad(context.logits, context.images, grad_output)
        return gradient, None


@contextlib.contextmanager
def _numpy_seeded() -> Iterator[None]:
    """Seeds NumPy's global generator, which ART draws from, with a draw from torch's."""
    state = np.random.get_state()
    np.random.seed(int(torch.randint(2**31, ())))
    try:
        yield
    finally:
        np.random.set_state(state)
