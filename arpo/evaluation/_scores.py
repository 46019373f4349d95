"""The figures that a run reports, and those that its search steers by."""

import heapq
import random
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from arpo.evaluation._character_attacks import at_random
from arpo.evaluation._embedding_attack import merits_under_pgd
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Predictor
from arpo.evaluation._suites import LATEST, SUITES
from arpo.evaluation._verdict import guessing_accuracy
from arpo.tasks import Task
from arpo.tasks._classification import Decision
from arpo.types import Example, Progress

_PGD_STEPS, _PGD_RESTARTS = 10, 2
_SEARCH_ROWS = 400
_CHUNK_ROWS = 192
_FLIPS_SHOWN = 4


def fixed_sample(examples: Sequence[Example], rows: int, seed: int = 0) -> list[Example]:
    """Up to so many rows, chosen by their content and not by their order."""

    def rank(row: Example) -> float:
        return random.Random(f"{seed or ''}{row.text} {row.pair}").random()

    return heapq.nsmallest(rows, examples, key=rank)


def clean_scores(predictor: Predictor, examples: Sequence[Example]) -> dict[str, Any]:
    return _clean(predictor.task, predictor.predict(examples), examples)


def _clean(task: Task, predictions: Sequence[Any], examples: Sequence[Example]) -> dict[str, Any]:
    scores = {"rows": len(examples), "metric": task.metric, **_metrics(task, predictions, examples)}
    return scores | (
        {"majority": guessing_accuracy(examples)} if isinstance(task, Decision) else {}
    )


def text_scores(
    predictor: Predictor,
    examples: Sequence[Example],
    progress: Progress,
    stage: str,
    suite: str = LATEST,
) -> dict[str, Any]:
    """The task's metrics: clean, under each attack, and with each row's worst prediction."""
    task, clean = predictor.task, list[Any]()
    attacks = {name: attack for level in SUITES[suite].values() for name, attack in level.items()}
    attacked: dict[str, list[Any]] = {name: [] for name in attacks}
    flips = []
    for start in range(0, len(examples), _CHUNK_ROWS):
        progress(stage, start, len(examples))
        rows = examples[start : start + _CHUNK_ROWS]
        said = predictor.predict(rows)
        scores = list(map(task.score, said, rows))
        worth = [i for i, score in enumerate(scores) if score > task.lowest_score]
        for name, attack in attacks.items():
            edited, worse = attack([rows[i] for i in worth], predictor.margins), list(said)
            for i, row, answer in zip(worth, edited, predictor.predict(edited), strict=True):
                if task.score(answer, rows[i]) < scores[i]:
                    worse[i] = answer
                    flips.append(_flip(name, rows[i], row, said[i], answer))
            attacked[name] += worse
        clean += said
    progress(stage, len(examples), len(examples))

    def at_worst(names: Iterable[str]) -> dict[str, Any]:
        worst = [
            min(answers, key=lambda answer: task.score(answer, row))
            for row, *answers in zip(examples, *(attacked[name] for name in names), strict=True)
        ]
        return _metrics(task, worst, examples)

    return {
        **_clean(task, clean, examples),
        **{f"robust_{name}": value for name, value in at_worst(attacks).items()},
        "suite": suite,
        "levels": {level: at_worst(names) for level, names in SUITES[suite].items()},
        "attacks": {name: _metrics(task, said, examples) for name, said in attacked.items()},
        "flipped": _few_flips(flips),
    }


def _metrics(task: Task, predictions: Sequence[Any], examples: Sequence[Example]) -> dict[str, Any]:
    metrics = task.metrics(predictions, examples)
    counted = task.metric == "accuracy"
    return metrics | (share(list(map(task.score, predictions, examples))) if counted else {})


def _flip(attack: str, row: Example, edited: Example, was: Any, now: Any) -> dict[str, Any]:
    before, after = (" / ".join(filter(None, (r.text, r.pair))) for r in (row, edited))
    return {"attack": attack, "text": before, "attacked": after, "was": was, "predicted": now}


def _few_flips(flips: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those nearest to a line in length, and no text twice."""
    flips.sort(key=lambda flip: (abs(len(flip["text"]) - 70), flip["text"], flip["attack"]))
    return list({flip["text"]: flip for flip in flips}.values())[:_FLIPS_SHOWN]


def embedding_scores(
    predictor: Predictor, examples: Sequence[Example], radii: Sequence[float], progress: Progress
) -> dict[str, Any]:
    """Accuracy at each radius. A row that withstands one is not tried at a smaller one."""
    standing, by_radius = torch.zeros(len(examples)), {}
    for done, radius in enumerate(sorted(radii, reverse=True)):
        progress("Embedding PGD", done, len(radii))
        rows = (standing == 0).nonzero()[:, 0]
        standing[rows] = merits_under_pgd(
            predictor, [examples[i] for i in rows], radius, steps=_PGD_STEPS, restarts=_PGD_RESTARTS
        )
        by_radius[str(radius)] = share(standing.tolist())
    progress("Embedding PGD", len(radii), len(radii))
    return {
        "rows": len(examples),
        "steps": _PGD_STEPS,
        "restarts": _PGD_RESTARTS,
        "radii": dict(reversed(by_radius.items())),
    }


def _mistyped(word: str, rng: random.Random) -> str:
    at = int(rng.random() * len(word))
    return word[:at] + chr(ord("a") + int(rng.random() * 26)) + word[at + 1 :]


def validation_merit(predictor: Predictor, examples: Sequence[Example]) -> float:
    """Accuracy, or its stand-in for a task with no right option, on a few hundred rows."""
    sample = fixed_sample(examples, _SEARCH_ROWS)
    return float(predictor.task.merits(predictor.margins(sample)).double().mean())


def search_scores(predictor: Predictor, examples: Sequence[Example]) -> dict[str, float]:
    """Robustness is the mean merit under random wrong letters and under two steps of PGD.

    The reporting suite has neither, so the search cannot fit itself to the reported figure.
    """
    sample, merits = fixed_sample(examples, _SEARCH_ROWS), predictor.task.merits
    mistyped = at_random("search", _mistyped)(sample, predictor.margins)
    attacked = [
        merits(predictor.margins(mistyped)),
        merits_under_pgd(predictor, sample, 0.05, steps=2, restarts=1),
    ]
    return {
        "accuracy": validation_merit(predictor, sample),
        "robustness": float(torch.cat(attacked).double().mean()),
    }
