"""Noisy test problems. Every objective is minimised."""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from botorch.test_functions import Hartmann, StyblinskiTang
from botorch.test_functions import multi_objective as standard
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from arpo.search import Choice, Float
from arpo.search._pareto import hypervolume


@dataclass(frozen=True)
class Problem:
    space: dict
    truth: Callable[[dict], list[float]]
    noise: list[float]  # standard deviations
    reference: list[float]  # for scoring only: no method is told it
    failures: tuple[int, ...] = ()  # the trials that crash, wherever they are

    def scorer(self, seed):
        """A noisy `truth`, or None. With one seed, every method's nth trial has the same luck."""
        generator = torch.Generator().manual_seed(seed)
        numbers = itertools.count()

        def score(params):
            errors = torch.randn(len(self.noise), generator=generator) * torch.tensor(self.noise)
            if next(numbers) in self.failures:
                return None
            return [a + b for a, b in zip(self.truth(params), errors.tolist(), strict=True)]

        return score

    def hypervolumes(self, points, counts):
        """After each count of trials. It is of the noiseless values, so luck earns nothing."""
        gains = -torch.tensor([self.truth(params) for params in points], dtype=torch.float64)
        reference = -torch.tensor(self.reference, dtype=torch.float64)
        gains[list(self.failures)] = reference
        return [hypervolume(gains[:count], reference) for count in counts]


def _from_botorch(function, noise, reference, warp=1.0):
    """`warp` is a power of each parameter, which moves an optimum from the middle of the space."""
    space = {f"x{index}": Float(0, 1) for index in range(function.dim)}
    low, high = function.bounds.double()

    def truth(params):
        unit = torch.tensor([[params[name] for name in space]], dtype=torch.float64) ** warp
        point = torch.minimum(low + unit * (high - low), high)
        return function.evaluate_true(point).view(-1).tolist()

    return Problem(space, truth, noise, reference)


# For each operator: the threat that it guards against, how well, the strength at which it does so
# best, its harm to clean accuracy at full strength, and the passes that it adds.
OPERATORS = {
    "typos": ("text", 0.9, 0.4, 0.030, 0.5),
    "synonyms": ("text", 0.5, 0.6, 0.020, 0.8),
    "shuffle": ("text", 0.1, 0.3, 0.050, 0.3),
    "one_step": ("embedding", 1.0, 0.5, 0.025, 1.0),
    "many_steps": ("embedding", 1.5, 0.7, 0.040, 3.0),
    "noise": ("embedding", 0.2, 0.8, 0.010, 0.4),
}


def _switched(operators, params):
    """Error, error under attack, and cost. Guards of one threat overlap, and harms compound."""
    guard, harm, cost = {"text": 0.0, "embedding": 0.0}, 0.0, 1.0
    for name, (threat, worth, ideal, damage, passes) in operators.items():
        if params[name]:
            strength = params[f"{name}.strength"]
            guard[threat] += worth * strength / ideal * math.exp(1 - strength / ideal)
            harm += damage * strength**2
            cost += passes
    error = 0.10 + harm * (1 + 5 * harm)
    exposed = 0.15 * math.exp(-guard["text"]) + 0.25 * math.exp(-guard["embedding"])
    return [error, error + exposed, cost]


# For each switch: the strength at which it helps, how much, and its cost.
PEAKS = {
    "a": (0.2, 1.0, 0.6),
    "b": (0.75, 0.8, 0.3),
    "c": (0.45, 0.6, 0.8),
    "d": (0.6, 0.4, 0.2),
    "e": (0.3, 0.2, 0.5),
}


def _narrow(peaks, width, params):
    """Error and cost. A switch helps only within about `width` of its best strength."""
    error, cost = 3.0, 0.0
    for name, (ideal, worth, price) in peaks.items():
        if params[name]:
            error -= worth * math.exp(-(((params[f"{name}.strength"] - ideal) / width) ** 2))
            cost += price
    return [error, cost]


def _switches(names):
    space = {}
    for name in names:
        space[name] = Choice([False, True])
        space[f"{name}.strength"] = Float(0, 1, when={name: True})
    return space


def switched(draw=None):
    """Returns the problem with the constants above, or with others drawn from the seed `draw`."""
    operators = OPERATORS
    if draw is not None:
        uniform = random.Random(f"switched {draw}").uniform
        operators = {}
        for name, (threat, *_) in OPERATORS.items():
            worth = uniform(0.1, 1.5)
            ideal = uniform(0.2, 0.9)
            damage = uniform(0.01, 0.05)
            passes = 0.3 * 10 ** uniform(0, 1)
            operators[name] = (threat, worth, ideal, damage, passes)
    highest_cost = 1 + math.fsum(passes for *_, passes in operators.values())
    return Problem(
        _switches(operators),
        partial(_switched, operators),
        noise=[0.005, 0.01, 0.02],
        reference=[0.2, 0.55, highest_cost + 0.5],
    )


def narrow(draw=None):
    """Returns the problem with the constants above, or with others drawn from the seed `draw`."""
    peaks = PEAKS
    width = 0.15
    if draw is not None:
        uniform = random.Random(f"narrow {draw}").uniform
        peaks = {name: (uniform(0.1, 0.9), uniform(0.2, 1), uniform(0.2, 0.8)) for name in PEAKS}
        width = uniform(0.08, 0.18)
    highest_cost = math.fsum(price for *_, price in peaks.values())
    return Problem(
        _switches(peaks),
        partial(_narrow, peaks, width),
        noise=[0.03, 0.01],
        reference=[3.1, highest_cost + 0.2],
        failures=(7, 16),
    )


_SVM = {
    "kernel": Choice(["rbf", "poly", "sigmoid"]),
    "C": Float(1e-2, 1e3, log=True),
    "gamma": Float(1e-6, 1e-1, log=True),
    "coef0": Float(-1, 1),
}
_DIGITS = load_digits(return_X_y=True)


def _svm(params):
    """A real model's error on held-out digits, and the share of rows that it keeps as support."""
    images, labels = _DIGITS
    model = SVC(**params).fit(images[:400], labels[:400])
    return [1 - model.score(images[400:1000], labels[400:1000]), len(model.support_) / 400]


_DTLZ2 = standard.DTLZ2(dim=6, num_objectives=3)

# On the standard problems, noise is about 2% of each objective's range.
TUNED_ON = {
    "switched": switched(),
    "narrow": narrow(),
    "zdt1": _from_botorch(standard.ZDT1(dim=5), [0.02, 0.2], [1.1, 5.0]),
    "dtlz2": _from_botorch(_DTLZ2, [0.04] * 3, [1.1] * 3),
    "dtlz2_off_centre": _from_botorch(_DTLZ2, [0.04] * 3, [1.1] * 3, warp=2.0),
    "branin_currin": _from_botorch(standard.BraninCurrin(), [6.0, 0.25], [18.0, 6.0]),
    "hartmann6": _from_botorch(Hartmann(dim=6), [0.06], [0.0]),
}
# No default was chosen with these in view.
HELD_OUT = {
    "zdt3": _from_botorch(standard.ZDT3(dim=4), [0.02, 0.2], [1.1, 5.0]),
    "vehicle_safety": _from_botorch(
        standard.VehicleSafety(), [0.8, 0.1, 0.004], [1864.72, 11.82, 0.29]
    ),
    "car_side_impact": _from_botorch(
        standard.CarSideImpact(), [0.5, 0.02, 0.05, 0.2], [45.49, 4.51, 13.34, 10.39]
    ),
    "styblinski_tang": _from_botorch(StyblinskiTang(dim=4), [3.0], [0.0]),
    "svm_digits": Problem(_SVM, _svm, [0.0, 0.0], [0.2, 1.0]),
}
PROBLEMS = TUNED_ON | HELD_OUT
