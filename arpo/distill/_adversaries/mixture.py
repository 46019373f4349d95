"""An adversary that splits each batch among other adversaries."""

from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.distill._adversaries.base import RADIUS, STEPS, Adversary, Classifier, adversaries
from arpo.errors import require


@adversaries.register("mixture")
class Mixture(Adversary):
    """Splits each batch evenly and at random among its `parts`, at the cost of one attack.

    A part that is given by name takes the mixture's radius, steps and step size. A part that is
    given as an object keeps its settings.

    Args:
        parts: Names in `adversaries`, or `Adversary` objects.
        radius: The most that a pixel may change. No part may have a larger radius.
        steps: The number of gradient steps of each named part.
        step_size: The step size of each named part, with the default of `Adversary`.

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
        self.parts: list[Adversary] = []
        for part in parts:
            if isinstance(part, str):
                part = adversaries.create(part, radius=radius, steps=steps, step_size=step_size)
            self.parts.append(part)
        widest = max(part.radius for part in self.parts)
        require(widest <= radius, f"A part's radius of {widest} is above the mixture's {radius}.")

    def _attack(
        self, images: Tensor, labels: Tensor, student: Classifier, teacher: Classifier | None
    ) -> Tensor:
        count = len(self.parts)
        # The random shift keeps a small batch from always going to the first parts.
        part_of_row = (torch.randperm(len(images)) + torch.randint(count, ())) % count
        attacked = torch.empty_like(images)
        for index, part in enumerate(self.parts):
            rows = part_of_row == index
            attacked[rows] = part(images[rows], labels[rows], student=student, teacher=teacher)
        return attacked
