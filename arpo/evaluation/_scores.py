"""The figures that a run reports, and those that its search steers by."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from arpo.evaluation._character_attacks import at_random
from arpo.evaluation._diagnostics import Answers, shown
from arpo.evaluation._embedding_attack import merits_under_pgd
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Predictor, Scorable
from arpo.evaluation._sampling import fixed_sample
from arpo.evaluation._suites import SUITES
from arpo.tasks import Task
from arpo.types import Example, Progress

_PGD_STEPS, _PGD_RESTARTS = 10, 2
VALIDATION_ROWS = 400
_CHUNK_ROWS = 192
_FLIPS_SHOWN = 4


def clean_scores(predictor: Scorable, examples: Sequence[Example]) -> dict[str, Any]:
    return scores_of(predictor.task, list(zip(examples, predictor.predict(examples), strict=True)))


def scores_of(task: Task, answers: Answers) -> dict[str, Any]:
    scores = {"rows": len(answers), "metric": task.metric, **_metrics(task, answers)}
    guess = task.guessing_score([row for row, _ in answers])
    return scores if guess is None else scores | {"majority": guess}


def robust(task: Task, clean: Answers, worst: Answers) -> dict[str, Any]:
    """The metrics under attack, and those of the same rows before it."""
    scores = {f"robust_{name}": value for name, value in _metrics(task, worst).items()}
    return scores | {"before_attack": _metrics(task, clean)}


def text_scores(
    predictor: Scorable, clean: Answers, suite: str, on_rows: Callable[[int], None]
) -> tuple[dict[str, Any], list[tuple[Example, Any]]]:
    """The task's metrics under each attack, and each row with the worst of its predictions."""
    task = predictor.task
    attacks = {name: attack for level in SUITES[suite].values() for name, attack in level.items()}
    attacked = {name: list(clean) for name in attacks}
    flips: dict[str, list[dict[str, Any]]] = {name: [] for name in attacks}
    scores = [task.score(said, row) for row, said in clean]
    for start in range(0, len(clean), _CHUNK_ROWS):
        chunk = range(start, min(start + _CHUNK_ROWS, len(clean)))
        worth = [i for i in chunk if scores[i] > task.lowest_score]
        for done, (name, attack) in enumerate(attacks.items()):
            on_rows(start + len(chunk) * done // len(attacks))
            edited = attack([clean[i][0] for i in worth], predictor.margins)
            for i, new, answer in zip(worth, edited, predictor.predict(edited), strict=True):
                row, said = clean[i]
                if task.score(answer, row) < scores[i]:
                    attacked[name][i] = row, answer
                    texts = {"text": shown(row), "attacked": shown(new)}
                    flips[name].append({"attack": name, **texts, "was": said, "predicted": answer})
    on_rows(len(clean))

    def at_worst(names: Iterable[str]) -> list[tuple[Example, Any]]:
        versions = zip(*(attacked[name] for name in names), strict=True)
        return [min(row, key=lambda answer: task.score(answer[1], answer[0])) for row in versions]

    worst = at_worst(attacks)
    levels = SUITES[suite].items()
    return robust(task, clean, worst) | {
        "suite": suite,
        "levels": {level: _metrics(task, at_worst(names)) for level, names in levels},
        "attacks": {
            name: _metrics(task, answers) | {"flipped": _few_flips(flips[name])[:2]}
            for name, answers in attacked.items()
        },
        "flipped": _few_flips([flip for of_attack in flips.values() for flip in of_attack]),
    }, worst


def _metrics(task: Task, answers: Answers) -> dict[str, Any]:
    examples, predictions = map(list, zip(*answers, strict=True))
    metrics: dict[str, Any] = task.metrics(predictions, examples)
    counted = task.metric == "accuracy"
    return metrics | (share(list(map(task.score, predictions, examples))) if counted else {})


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
    sample = fixed_sample(examples, VALIDATION_ROWS)
    return float(predictor.task.merits(predictor.margins(sample)).double().mean())


def search_scores(predictor: Predictor, examples: Sequence[Example]) -> dict[str, float]:
    """Robustness is the mean merit under random wrong letters and under two steps of PGD.

    The reporting suite has neither, so the search cannot fit itself to the reported figure.
    """
    sample, merits = fixed_sample(examples, VALIDATION_ROWS), predictor.task.merits
    mistyped = at_random("search", _mistyped)(sample, predictor.margins)
    attacked = [
        merits(predictor.margins(mistyped)),
        merits_under_pgd(predictor, sample, 0.05, steps=2, restarts=1),
    ]
    return {
        "accuracy": validation_merit(predictor, sample),
        "robustness": float(torch.cat(attacked).double().mean()),
    }
