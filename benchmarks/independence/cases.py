"""Samples of (x, y, z) in which x and y are independent given z, unless `dependent` is set.

Each function takes a NumPy generator and a number of rows, and returns three (rows, d) arrays.
"""

from functools import partial

import numpy as np

# The outer functions of Strobl's post-nonlinear experiments (ericstrobl/RCIT).
WARPS = (lambda v: v, np.square, lambda v: v**3, np.tanh, lambda v: np.exp(-np.abs(v)))


def warped(rng, values):
    return WARPS[rng.integers(len(WARPS))](values)


def noises(rng, rows, dependent):
    """Two standard normal columns, whose correlation is 0.25 if they are dependent."""
    first, second, shared = rng.normal(size=(3, rows, 1))
    if not dependent:
        return first, second
    return 0.75**0.5 * first + 0.5 * shared, 0.75**0.5 * second + 0.5 * shared


def chain(rng, rows, dependent, draw):
    """x causes z, which causes y, as in causal-learn's tests of KCI."""
    x, first, second = getattr(rng, draw)(size=(3, rows, 1))
    z = x + 0.5 * first
    return x, z + 0.5 * second + (0.2 * x if dependent else 0), z


def post_nonlinear(rng, rows, dependent, width, causes):
    """x and y are each a random function of noise plus the mean of z's first `causes` columns."""
    z = rng.normal(size=(rows, width))
    cause = z[:, :causes].mean(1, keepdims=True)
    first, second = noises(rng, rows, dependent)
    return warped(rng, cause + first), warped(rng, cause + second), z


def waves(rng, rows, dependent):
    """Both follow one fast wave in z, which a smooth regression misses."""
    z = rng.normal(size=(rows, 1))
    first, second = noises(rng, rows, dependent)
    return np.sin(4 * z) + 0.3 * first, np.sin(4 * z) + 0.3 * second, z


def shared_scale(rng, rows, dependent):
    """z sets the spread of both, and not their means."""
    z = rng.normal(size=(rows, 1))
    first, second = noises(rng, rows, dependent)
    return np.exp(z / 2) * first, np.exp(z / 2) * second, z


def changing_sign(rng, rows, dependent):
    """The correlation has the sign of z, so it averages 0."""
    z = rng.normal(size=(rows, 1))
    first, second = noises(rng, rows, dependent)
    return z + first, z + np.sign(z) * second, z


CASES = {
    "Chain, Gaussian": partial(chain, draw="normal"),
    "Chain, exponential": partial(chain, draw="exponential"),
    "Post-nonlinear, 1 column": partial(post_nonlinear, width=1, causes=1),
    "Post-nonlinear, 3 columns": partial(post_nonlinear, width=3, causes=3),
    "Post-nonlinear, 1 of 5 columns": partial(post_nonlinear, width=5, causes=1),
    "Waves": waves,
    "Shared scale": shared_scale,
    "Changing sign": changing_sign,
}
