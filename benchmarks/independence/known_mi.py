"""Samples of (x, y, z) whose conditional mutual information has a closed form."""

from functools import partial
from typing import NamedTuple

import numpy as np


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    mi: float


def additive(rng, rows, mi, effect, width=1, columns=1):
    """Both are `effect(z)` plus Gaussian noise, and the two noises share `mi` nats."""
    z = rng.normal(size=(rows, width))
    cause = effect(z.sum(1, keepdims=True) / width**0.5)
    correlation = (1 - np.exp(-2 * mi / columns)) ** 0.5
    first, second = rng.normal(size=(2, rows, columns))
    second = correlation * first + (1 - correlation**2) ** 0.5 * second
    return Sample(cause + first, cause + second, z, mi)


def changing_sign(rng, rows):
    x, y, z, mi = additive(rng, rows, 0.5, np.zeros_like)
    return Sample(x, np.sign(z) * y, z, mi)


def noisy_label(rng, rows):
    """y is a fair coin, which says whether x lies above z, and is wrong one time in ten."""
    z, noise = rng.normal(size=(2, rows, 1))
    y = (noise[:, 0] > 0) ^ (rng.random(rows) < 0.1)
    return Sample(z + noise, y, z, np.log(2) + 0.1 * np.log(0.1) + 0.9 * np.log(0.9))


KNOWN = {
    "Independent, both follow z²": partial(additive, mi=0, effect=np.square),
    "Independent, 5 columns of z": partial(additive, mi=0, effect=np.square, width=5),
    "Both follow 2z": partial(additive, mi=0.5, effect=lambda z: 2 * z),
    "Both follow z²": partial(additive, mi=0.5, effect=np.square),
    "5 columns each": partial(additive, mi=2, effect=np.sin, width=5, columns=5),
    "Changing sign": changing_sign,
    "A noisy label": noisy_label,
}
