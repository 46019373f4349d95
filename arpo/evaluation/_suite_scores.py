"""Runs a text suite against a model."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from arpo.evaluation._answers import Answer, Answers, display_text
from arpo.evaluation._edits import Attack
from arpo.evaluation._flips import ExamplePicker, Flip
from arpo.evaluation._predictor import Scorable
from arpo.evaluation._scores import robust_scores, task_metrics
from arpo.evaluation._suites import SUITES
from arpo.tasks import Task

_CHUNK_ROWS = 192
_FLIPS_SHOWN = 4
_FLIPS_SHOWN_BY_ATTACK = 2


class SuiteResult(NamedTuple):
    scores: dict[str, Any]
    worst: list[Answer]  # each row with its worst prediction under any attack
    flips: list[Flip]


@dataclass
class _Outcome:
    """What one attack did. A row that it did not make worse keeps its clean answer."""

    answers: list[Answer]
    flips: list[Flip] = field(default_factory=list)


def run_suite(
    predictor: Scorable,
    clean: Answers,
    suite: str,
    picker: ExamplePicker,
    on_rows: Callable[[int], None],
) -> SuiteResult:
    """Scores the rows under each attack of the suite, under each level, and under all together.

    Args:
        predictor: The model.
        clean: Its answers to the rows as they are.
        suite: The name of the suite.
        picker: Chooses the examples of each attack.
        on_rows: Called with the number of rows that are done.
    """
    task = predictor.task
    levels = SUITES[suite]
    attacks: dict[str, Attack] = {}
    for level_attacks in levels.values():
        attacks |= level_attacks
    outcomes = _attack(predictor, clean, attacks, on_rows)

    worst = _worst_answers(task, outcomes.values())
    by_level = {}
    for level, names in levels.items():
        level_worst = _worst_answers(task, [outcomes[name] for name in names])
        by_level[level] = task_metrics(task, level_worst)
    flips = {name: outcome.flips for name, outcome in outcomes.items()}
    examples = picker.pick_in_turns(flips, _FLIPS_SHOWN_BY_ATTACK)
    by_attack = {}
    for name, outcome in outcomes.items():
        flipped = [_record(flip) for flip in examples if flip.attack == name]
        by_attack[name] = task_metrics(task, outcome.answers) | {"flipped": flipped}
    scores = {
        **robust_scores(task, clean, worst),
        "suite": suite,
        "levels": by_level,
        "attacks": by_attack,
        "flipped": [_record(flip) for flip in _of_distinct_rows(examples)[:_FLIPS_SHOWN]],
    }
    return SuiteResult(scores, worst, list(itertools.chain.from_iterable(flips.values())))


def _attack(
    predictor: Scorable,
    clean: Answers,
    attacks: Mapping[str, Attack],
    on_rows: Callable[[int], None],
) -> dict[str, _Outcome]:
    task = predictor.task
    outcomes = {name: _Outcome(list(clean)) for name in attacks}
    clean_scores = [task.score(prediction, row) for row, prediction in clean]
    for start in range(0, len(clean), _CHUNK_ROWS):
        chunk = range(start, min(start + _CHUNK_ROWS, len(clean)))
        can_get_worse = [index for index in chunk if clean_scores[index] > task.lowest_score]
        for done, (name, attack) in enumerate(attacks.items()):
            on_rows(start + len(chunk) * done // len(attacks))
            edited = attack([clean[index].row for index in can_get_worse], predictor.margins)
            results = zip(can_get_worse, edited, predictor.predict(edited), strict=True)
            for index, edited_row, prediction in results:
                row = clean[index].row
                if task.score(prediction, row) < clean_scores[index]:
                    outcomes[name].answers[index] = Answer(row, prediction)
                    flip = Flip(name, row, edited_row, clean[index].prediction, prediction)
                    outcomes[name].flips.append(flip)
    on_rows(len(clean))
    return outcomes


def _worst_answers(task: Task, outcomes: Iterable[_Outcome]) -> list[Answer]:
    """Returns each row's answer with the lowest score among these attacks."""

    def score(answer: Answer) -> float:
        return task.score(answer.prediction, answer.row)

    answers_by_row = zip(*(outcome.answers for outcome in outcomes), strict=True)
    return [min(answers, key=score) for answers in answers_by_row]


def _of_distinct_rows(flips: Iterable[Flip]) -> list[Flip]:
    by_text: dict[str, Flip] = {}
    for flip in flips:
        by_text.setdefault(display_text(flip.row), flip)
    return list(by_text.values())


def _record(flip: Flip) -> dict[str, Any]:
    return {"attack": flip.attack, **flip.as_record()}
