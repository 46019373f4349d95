"""The figures that a run reports, and those that its search steers by."""

import math
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.evaluation import _text_suite
from arpo.evaluation._classifier import Classifier
from arpo.evaluation._embedding_attack import survives_pgd
from arpo.types import Example, Progress

PGD_RADII = (0.02, 0.05, 0.1)
_PGD_STEPS, _PGD_RESTARTS = 10, 2
_SEARCH_ROWS = 400
_CHUNK_ROWS = 256


def share(right: Tensor) -> dict[str, Any]:
    """The accuracy, and its 95% Wilson interval."""
    n, z = len(right), 1.959964
    p = int(right.sum()) / n
    centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
    ends = [(centre + side * half) / (1 + z * z / n) for side in (-1, 1)]
    return {"accuracy": p, "interval": [round(abs(end), 4) for end in ends]}


def fixed_sample(examples: Sequence[Example], rows: int) -> list[Example]:
    """Up to so many rows, chosen by their content and not by their order."""
    return sorted(examples, key=lambda row: random.Random(f"{row.text} {row.pair}").random())[:rows]


def text_scores(
    classifier: Classifier, examples: Sequence[Example], progress: Progress, stage: str
) -> dict[str, Any]:
    """Clean accuracy, that under each attack, and the share of rows that survive them all."""
    clean = classifier.margins(examples) > 0
    survived = {name: clean.clone() for name in _text_suite.ATTACKS}
    candidates = clean.nonzero()[:, 0]
    for start in range(0, len(candidates), _CHUNK_ROWS):
        progress(stage, start, len(candidates))
        rows = candidates[start : start + _CHUNK_ROWS]
        for name, attack in _text_suite.ATTACKS.items():
            survived[name][rows] = (
                classifier.margins(attack([examples[i] for i in rows], classifier.margins)) > 0
            )
    progress(stage, len(candidates), len(candidates))
    robust = share(torch.stack(list(survived.values())).all(0))
    return {
        "rows": len(examples),
        **share(clean),
        "robust_accuracy": robust["accuracy"],
        "robust_interval": robust["interval"],
        "suite": _text_suite.VERSION,
        "attacks": {name: share(right) for name, right in survived.items()},
    }


def embedding_scores(
    classifier: Classifier, examples: Sequence[Example], progress: Progress
) -> dict[str, Any]:
    """Accuracy at each radius. A row that withstands one is not tried at a smaller one."""
    standing = torch.zeros(len(examples), dtype=torch.bool)
    by_radius = {}
    for done, radius in enumerate(reversed(PGD_RADII)):
        progress("Embedding PGD", done, len(PGD_RADII))
        rows = (~standing).nonzero()[:, 0]
        standing[rows] = survives_pgd(
            classifier,
            [examples[i] for i in rows],
            radius,
            steps=_PGD_STEPS,
            restarts=_PGD_RESTARTS,
        )
        by_radius[str(radius)] = share(standing)
    progress("Embedding PGD", len(PGD_RADII), len(PGD_RADII))
    return {
        "rows": len(examples),
        "steps": _PGD_STEPS,
        "restarts": _PGD_RESTARTS,
        "radii": dict(reversed(by_radius.items())),
    }


def _mistyped(word: str, rng: random.Random) -> str:
    at = int(rng.random() * len(word))
    return word[:at] + chr(ord("a") + int(rng.random() * 26)) + word[at + 1 :]


def search_scores(classifier: Classifier, examples: Sequence[Example]) -> dict[str, float]:
    """Robustness is the mean accuracy under random wrong letters and under two steps of PGD.

    The reporting suite has neither, so the search cannot fit itself to the reported figure.
    """
    sample = fixed_sample(examples, _SEARCH_ROWS)
    mistyped = _text_suite.at_random("search", _mistyped)(sample, classifier.margins)
    survived = torch.cat(
        [
            classifier.margins(mistyped) > 0,
            survives_pgd(classifier, sample, 0.05, steps=2, restarts=1),
        ]
    )
    return {
        "accuracy": share(classifier.margins(examples) > 0)["accuracy"],
        "robustness": share(survived)["accuracy"],
    }
