"""The quick scores that steer training and the search, on a sample of the validation rows."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from arpo.data import effective_rows
from arpo.evaluation._character_attacks import at_random
from arpo.evaluation._embedding_attack import merits_under_pgd
from arpo.evaluation._predictor import Predictor
from arpo.evaluation._sampling import fixed_sample
from arpo.types import Example

VALIDATION_ROWS = 400


def validation_merit(predictor: Predictor, examples: Sequence[Example]) -> float:
    """Returns the accuracy on a fixed sample, or its stand-in for a task with no right option."""
    sample = fixed_sample(examples, VALIDATION_ROWS)
    return weighted_mean(predictor.task.merits(predictor.margins(sample)), sample)


def validation_size(examples: Sequence[Example]) -> float:
    """Returns the effective number of rows behind a `validation_merit`, for its standard error."""
    return effective_rows(examples) / len(examples) * min(len(examples), VALIDATION_ROWS)


def weighted_mean(values: Tensor, examples: Sequence[Example]) -> float:
    """Returns the mean of one value for each example, by the examples' weights."""
    values = values.double()
    weights = values.new_tensor([row.weight for row in examples])
    return float((weights * values).mean() / weights.mean())


def search_scores(predictor: Predictor, examples: Sequence[Example]) -> dict[str, float]:
    """Returns the "accuracy" and the "robustness" that a search maximises.

    Robustness is the mean merit under random wrong letters and under two steps of PGD. The
    reporting suite has neither, so the search cannot fit itself to the reported figure.
    """
    sample = fixed_sample(examples, VALIDATION_ROWS)
    mistyped = at_random("search", _with_a_wrong_letter)(sample, predictor.margins)
    under_typos = predictor.task.merits(predictor.margins(mistyped))
    under_pgd = merits_under_pgd(predictor, sample, radius=0.05, steps=2, restarts=1)
    return {
        "accuracy": validation_merit(predictor, sample),
        "robustness": weighted_mean(torch.cat([under_typos, under_pgd]), [*sample, *sample]),
    }


def _with_a_wrong_letter(word: str, rng: random.Random) -> str:
    at = int(rng.random() * len(word))
    letter = chr(ord("a") + int(rng.random() * 26))
    return word[:at] + letter + word[at + 1 :]
