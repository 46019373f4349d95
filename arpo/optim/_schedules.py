"""The share of the peak learning rate at a step. It rises over the share `warmup` of them."""

import math


def linear_decay(step: float, steps: int, warmup: float) -> float:
    rising = (step + 1) / max(1.0, warmup * steps)
    return min(1.0, rising, (steps - step) / max(1.0, (1 - warmup) * steps))


def cosine_decay(step: float, steps: int, warmup: float) -> float:
    rising = warmup * steps
    if step < rising:
        return min(1.0, (step + 1) / rising)
    return (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2
