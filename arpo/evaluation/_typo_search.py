"""A search for typos that flip a row's answer, within DeepWordBug's budget.

It starts with a typo in every word that the budget allows, which flips a fragile row in a query or
two. For the rest, each round tries another typo in each word, and keeps all those that help.

Each row's search is a generator, so that the queries of all rows go to the model in one batch.
"""

import itertools
import math
import random
import string
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from arpo.evaluation._edits import (
    Edits,
    apply_edits,
    choose,
    row_rng,
    shuffled_places,
    word_at,
)
from arpo.evaluation._flips import ExamplePicker, Flip, OnFlips
from arpo.evaluation._intervals import share_of_count
from arpo.evaluation._predictor import Scorable
from arpo.types import Example, Progress, no_progress

# Yields sets of typos to try, and is sent the margin of each. It returns a set that flips the row,
# or None.
Search = Generator[list[Edits], list[float], Edits | None]

TYPO_SEARCH = "typo_search"
_MAX_EDITS = 30  # the most characters that are inserted, deleted or replaced in a row
_STARTS = 3
_ROUNDS = 3
_EXAMPLES_SHOWN = 5


class _Trial(NamedTuple):
    margin: float
    typos: Edits


class _Found(NamedTuple):
    """A row, and typos that flip it."""

    row: Example
    typos: Edits


def typo_scores(
    predictor: Scorable,
    rows: Sequence[Example],
    picker: ExamplePicker,
    progress: Progress,
    on_flips: OnFlips | None,
) -> dict[str, Any]:
    """Returns the accuracy under the search, the number of queries, and a few flipped rows."""
    right = [row for row, margin in zip(rows, predictor.margins(rows), strict=True) if margin > 0]
    found, queries = _run(predictor, right, [_search(row) for row in right], progress)
    examples = _pruned(predictor, picker.pick(found, _EXAMPLES_SHOWN))
    if on_flips:  # pruning costs a query for each typo, so the rest are pruned only on demand
        on_flips(_pruned(predictor, found))
    return {
        "rows": len(rows),
        **share_of_count(len(right) - len(found), len(rows)),
        "edits": _MAX_EDITS,
        "queries": len(rows) + queries,
        "flipped": [flip.as_record() for flip in examples],
    }


def _pruned(predictor: Scorable, found: Sequence[_Found]) -> list[Flip]:
    """Returns the flips, each with only the typos that it needs."""
    rows = [row for row, _ in found]
    pruned, _ = _run(predictor, rows, [_prune(typos) for _, typos in found], no_progress)
    attacked = [apply_edits(row, typos) for row, typos in pruned]
    results = zip(rows, attacked, predictor.predict(rows), predictor.predict(attacked), strict=True)
    return [Flip(TYPO_SEARCH, *result) for result in results]


def _run(
    predictor: Scorable, rows: Sequence[Example], searches: Sequence[Search], progress: Progress
) -> tuple[list[_Found], int]:
    """Runs each row's search to its end, and returns the flips and the number of queries."""
    flips: dict[int, _Found] = {}
    queries = 0
    # What each unfinished search is sent next. A generator must first be sent None.
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while replies:
        progress("Searching for typos", len(searches) - len(replies), len(searches))
        asked = {}
        for index, reply in replies.items():
            row = rows[index]
            try:
                asked[index] = [apply_edits(row, typos) for typos in searches[index].send(reply)]
            except StopIteration as end:
                if end.value is not None:
                    flips[index] = _Found(row, end.value)
        batch = list(itertools.chain.from_iterable(asked.values()))
        queries += len(batch)
        margins = iter(predictor.margins(batch).tolist())
        replies = {index: [next(margins) for _ in versions] for index, versions in asked.items()}
    return [flips[index] for index in sorted(flips)], queries


def _search(row: Example) -> Search:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    rng = row_rng("typo search", row)
    words = {place: word_at(row, place) for place in shuffled_places(row, rng)}
    places = [place for place in words if words[place].lower() not in ENGLISH_STOP_WORDS]
    if not places:
        return None
    if len(places) > _MAX_EDITS:  # the model shows which words are worth the budget
        margins = yield [{place: _typo(words[place], rng)} for place in places]
        places = [place for _, place in sorted(zip(margins, places, strict=True))][:_MAX_EDITS]

    best = _Trial(math.inf, {})
    for _ in range(_STARTS):
        typos = {place: _typo(words[place], rng) for place in places}
        (margin,) = yield [typos]
        if margin <= 0:
            return typos
        if margin < best.margin:
            best = _Trial(margin, typos)

    for round_number in range(_ROUNDS):
        if round_number == 0:  # a word may do more for the attack without its typo
            changes = [{place: words[place]} for place in places]
        else:
            changes = [{place: _typo(words[place], rng)} for place in places]
        best = yield from _improve(best, changes)
        if best.margin <= 0:
            return best.typos
    return None


def _improve(best: _Trial, changes: list[Edits]) -> Generator[list[Edits], list[float], _Trial]:
    """Tries each change alone, then the helpful ones together. Returns the lowest margin so far."""
    margins = yield [best.typos | change for change in changes]
    trials = [best]
    helpful = []
    for change, margin in zip(changes, margins, strict=True):
        trials.append(_Trial(margin, best.typos | change))
        if margin < best.margin:
            helpful.append(change)
    if len(helpful) > 1 and min(margins) > 0:
        together = dict(best.typos)
        for change in helpful:
            together |= change
        (margin,) = yield [together]
        trials.append(_Trial(margin, together))
    return min(trials, key=lambda trial: trial.margin)


def _prune(typos: Edits) -> Search:
    """Drops each typo that the flip does not need, so that an example reads well."""
    for dropped in list(typos):
        fewer = {place: word for place, word in typos.items() if place != dropped}
        (margin,) = yield [fewer]
        if margin <= 0:
            typos = fewer
    return typos


def _typo(word: str, rng: random.Random) -> str:
    """Returns the word with one letter deleted, replaced or inserted."""
    at = choose(range(len(word)), rng)
    letter = choose(string.ascii_lowercase, rng)
    return word[:at] + choose(("", letter, letter + word[at]), rng) + word[at + 1 :]
