from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.distill._adversaries.base import RADIUS, STEPS, Adversary, Classifier, adversaries
from arpo.errors import require


@adversaries.register("mixture")
class Mixture(Adversary):
    """Deals each batch out evenly and at random among its `parts`, at the cost of one attack.

    A part given by name takes the mixture's radius and steps. A built one keeps its own.

    Args:
        parts: Names in `adversaries`, or built ones.
        radius: As for `Adversary`.
        steps: The same.
        step_size: The same.

    Example:
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 0])
        >>> student = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
        >>> mixture = Mixture(parts=["pgd", "targeted"], radius=0.01)
        >>> attacked = mixture(images, labels, student=student)
        >>> bool((attacked - images).abs().max() < 0.011)
        True
    """

    def __init__(
        self,
        *,
        parts: Sequence[str | Adversary] = ("pgd", "targeted", "moo"),
        radius: float = RADIUS,
        steps: int = STEPS,
        step_size: float | None = None,
    ) -> None:
        super().__init__(radius=radius, steps=steps, step_size=step_size)
        require(
            bool(parts) and not isinstance(parts, str),
            f"parts must be a list of adversaries, such as ['pgd', 'moo'], got {parts!r}.",
        )
        self.parts = [
            adversaries.create(part, radius=radius, steps=steps, step_size=step_size)
            if isinstance(part, str)
            else part
            for part in parts
        ]
        widest = max(part.radius for part in self.parts)
        require(widest <= radius, f"A part's radius of {widest} is above the mixture's {radius}.")

    def _attack(
        self, images: Tensor, labels: Tensor, student: Classifier, teacher: Classifier | None
    ) -> Tensor:
        count = len(self.parts)
        # The random first card keeps a small batch from always going to the first parts.
        hands = (torch.randperm(len(images)) + torch.randint(count, ())) % count
        attacked = torch.empty_like(images)
        for hand, part in enumerate(self.parts):
            rows = hands == hand
            attacked[rows] = part(images[rows], labels[rows], student=student, teacher=teacher)
        return attacked
