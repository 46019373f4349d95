"""Behavioural checks in the manner of CheckList (Ribeiro et al., 2020), on the user's own rows.

They count changed answers, and are no part of the text suite or of its score.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from arpo.evaluation._answers import Answers, as_answers, is_right, label_set
from arpo.evaluation._edits import margins_by_row
from arpo.evaluation._flips import ExamplePicker, Flip, OnFlips
from arpo.evaluation._intervals import share_of_count
from arpo.evaluation._names import with_swapped_names
from arpo.evaluation._negation import negated
from arpo.evaluation._predictor import Scorable
from arpo.evaluation._sampling import fixed_sample
from arpo.spelling import foreign_share
from arpo.types import Example

_FEWEST_ROWS = 10
_EXAMPLES_SHOWN = 3
_ROWS_READ_FOR_LANGUAGE = 100
_MOST_FOREIGN = 0.25


def check_scores(
    predictor: Scorable, rows: Sequence[Example], on_flips: OnFlips | None = None
) -> dict[str, Any]:
    """Returns how often swapped "names" and "negation" change an answer that was right.

    `on_flips` gets the rows that a swap turned. It gets no negated row, whose label is unknown.
    """
    sample = fixed_sample(rows, _ROWS_READ_FOR_LANGUAGE)
    is_english = foreign_share([row.text for row in sample]) <= _MOST_FOREIGN
    right: Answers = []
    if is_english:
        right = [
            answer
            for answer in as_answers(rows, predictor.predict(rows))
            if is_right(predictor.task, answer.row, answer.prediction)
        ]
    swaps = _name_swaps(predictor, right)
    negations = _negations(predictor, right)
    if on_flips:
        on_flips([swap for swap in swaps if _is_changed(swap)])
    picker = ExamplePicker()
    return {
        "english": is_english,
        "names": _figures(swaps, picker),
        "negation": _figures(negations, picker) | {"labels": _by_label(negations)},
    }


def _name_swaps(predictor: Scorable, right: Answers) -> list[Flip]:
    """Returns, for each row that has a name, the swap that is worst for the model."""
    versions_of = {row: with_swapped_names(row) for row, _ in right}
    named = [answer for answer in right if versions_of[answer.row]]
    if not named:
        return []
    versions_by_row = [versions_of[answer.row] for answer in named]
    results = zip(versions_by_row, margins_by_row(versions_by_row, predictor.margins), strict=True)
    worst = [versions[int(margins.argmin())] for versions, margins in results]
    return _answered("names", predictor, named, worst)


def _negations(predictor: Scorable, right: Answers) -> list[Flip]:
    answers = []
    opposites = []
    for answer in right:
        opposite = negated(answer.row)
        if opposite:
            answers.append(answer)
            opposites.append(opposite)
    return _answered("negation", predictor, answers, opposites)


def _answered(
    check: str, predictor: Scorable, answers: Answers, edited: Sequence[Example]
) -> list[Flip]:
    """Returns each edit with the model's two answers, whether or not they differ."""
    results = zip(answers, edited, predictor.predict(edited), strict=True)
    return [
        Flip(check, answer.row, edited_row, answer.prediction, prediction)
        for answer, edited_row, prediction in results
    ]


def _is_changed(edit: Flip) -> bool:
    return label_set(edit.was) != label_set(edit.predicted)


def _figures(edits: Sequence[Flip], picker: ExamplePicker) -> dict[str, Any]:
    changed = [edit for edit in edits if _is_changed(edit)]
    unchanged = [edit for edit in edits if not _is_changed(edit)]
    figures: dict[str, Any] = {
        "rows": len(edits),
        "enough_rows": len(edits) >= _FEWEST_ROWS,
        "changed_rows": len(changed),
        "changed": None,
        "unchanged": None,
        "interval": None,
    }
    if edits:
        figures["changed"] = len(changed) / len(edits)
        figures["unchanged"] = len(unchanged) / len(edits)
        figures["interval"] = share_of_count(len(changed), len(edits))["interval"]
    for key, group in (("flipped", changed), ("not_flipped", unchanged)):
        figures[key] = [edit.as_record() for edit in picker.pick(group, _EXAMPLES_SHOWN)]
    return figures


def _by_label(edits: Sequence[Flip]) -> dict[str, dict[str, int]]:
    rows: Counter[str] = Counter()
    changed: Counter[str] = Counter()
    for edit in edits:
        rows.update(label_set(edit.was))
        if _is_changed(edit):
            changed.update(label_set(edit.was))
    return {label: {"rows": rows[label], "changed_rows": changed[label]} for label in sorted(rows)}
