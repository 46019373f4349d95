"""Noisy test problems. Every objective is minimised."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from botorch.test_functions.multi_objective import DTLZ2, ZDT1, BraninCurrin

from arpo.search import Choice, Float


@dataclass(frozen=True)
class Problem:
    space: dict
    truth: Callable[[dict], list[float]]
    noise: list[float]  # standard deviations
    reference: list[float]  # for scoring only: no method is told it

    def scorer(self, seed):
        """A noisy `truth`. With one seed, every method's nth trial gets the same noise."""
        generator = torch.Generator().manual_seed(seed)

        def score(params):
            errors = torch.randn(len(self.noise), generator=generator) * torch.tensor(self.noise)
            return [a + b for a, b in zip(self.truth(params), errors.tolist(), strict=True)]

        return score


def _from_botorch(function, noise, reference):
    space = {f"x{index}": Float(0, 1) for index in range(function.dim)}

    def truth(params):
        point = torch.tensor([[params[name] for name in space]], dtype=torch.float64)
        return function.evaluate_true(point)[0].tolist()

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


def _switched(params):
    """Error, error under attack, and cost. Guards of one threat overlap, and harms compound."""
    guard, harm, cost = {"text": 0.0, "embedding": 0.0}, 0.0, 1.0
    for name, (threat, worth, ideal, damage, passes) in OPERATORS.items():
        if params[name]:
            strength = params[f"{name}.strength"]
            guard[threat] += worth * strength / ideal * math.exp(1 - strength / ideal)
            harm += damage * strength**2
            cost += passes
    error = 0.10 + harm * (1 + 5 * harm)
    exposed = 0.15 * math.exp(-guard["text"]) + 0.25 * math.exp(-guard["embedding"])
    return [error, error + exposed, cost]


def _switches():
    for name in OPERATORS:
        yield name, Choice([False, True])
        yield f"{name}.strength", Float(0, 1, when={name: True})


# On the standard problems, noise is about 2% of each objective's range.
PROBLEMS = {
    "switched": Problem(dict(_switches()), _switched, [0.005, 0.01, 0.02], [0.2, 0.55, 7.5]),
    "zdt1": _from_botorch(ZDT1(dim=5), [0.02, 0.2], [1.1, 5.0]),
    "dtlz2": _from_botorch(DTLZ2(dim=6, num_objectives=3), [0.04] * 3, [1.1] * 3),
    "branin_currin": _from_botorch(BraninCurrin(), [6.0, 0.25], [18.0, 6.0]),
}
