"""The settings of a training: its length, batches and learning rate."""

import math
from dataclasses import dataclass

from arpo.errors import require, unknown
from arpo.optim import PRECISIONS, cosine_decay


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings of AdamW, whose learning rate rises linearly and then falls along a cosine.

    Attributes:
        steps: The number of optimiser steps.
        batch_size: The number of images in each step, over all processes.
        lr: The peak learning rate.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the rate rises.
        augment: Whether the images are mirrored and shifted at random.
        seed: The seed of the batches and the attacks.
        mixed_precision: "none", "bfloat16" or "float16". The weights stay in float32.
        prompt_lr: The peak rate of visual prompts, which need a far higher one. By default `lr`.

    Example:
        >>> Schedule(steps=100, lr=0.01).rate(9)
        0.01
    """

    steps: int
    batch_size: int = 64
    lr: float = 1e-5
    weight_decay: float = 0.01
    warmup: float = 0.1
    augment: bool = False
    seed: int = 0
    mixed_precision: str = "none"
    prompt_lr: float | None = None

    def __post_init__(self) -> None:
        require(
            self.steps >= 1 and self.batch_size >= 1,
            f"steps and batch_size must be at least 1, got {self.steps} and {self.batch_size}.",
        )
        check_rate("lr", self.lr)
        check_rate("prompt_lr", self.prompt_lr)
        require(0 <= self.warmup <= 1, f"warmup must be from 0 to 1, got {self.warmup}.")
        require(
            self.mixed_precision in PRECISIONS,
            unknown("precision", self.mixed_precision, PRECISIONS),
        )

    def rate(self, step: int) -> float:
        """Returns the learning rate at that step, counted from 0."""
        return self.lr * cosine_decay(step, self.steps, self.warmup)


def check_rate(name: str, rate: float | None) -> None:
    """Raises `InputError` if a learning rate is given, and is negative or not finite."""
    if rate is not None:
        require(0 <= rate < math.inf, f"{name} must be 0 or more, got {rate}.")
