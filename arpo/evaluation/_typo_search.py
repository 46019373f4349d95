"""A search for typos that turn a row, within DeepWordBug's budget, on all the rows at once.

It starts with a typo in every word that the budget allows, which turns a fragile row in a query or
two. For the rest, each round tries another typo in each word, and keeps all those that help.
"""

import random
import string
from collections.abc import Generator, Sequence
from typing import Any

from arpo.evaluation._diagnostics import shown
from arpo.evaluation._edits import Place, applied, choose, row_rng, shuffled_places, word_at
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Scorable
from arpo.types import Example, Progress

Typos = dict[Place, str]
# Yields sets of typos to try, is sent the margin of each, and returns one that works.
Search = Generator[list[Typos], list[float], Typos | None]

EDITS = 30  # the most characters that are inserted, deleted or replaced in a row
_STARTS, _ROUNDS = 3, 3
_EXAMPLES_SHOWN = 5


def typo_scores(predictor: Scorable, rows: Sequence[Example], progress: Progress) -> dict[str, Any]:
    right = [row for row, margin in zip(rows, predictor.margins(rows), strict=True) if margin > 0]
    found, queries = _run(predictor, [(row, _search(row)) for row in right], progress)
    turned = [(row, typos) for row, typos in zip(right, found, strict=True) if typos]
    few = sorted(turned, key=lambda own: (abs(len(own[0].text) - 70), own[0].text))[
        :_EXAMPLES_SHOWN
    ]
    fewest, _ = _run(predictor, [(row, _pruned(typos)) for row, typos in few], lambda *_: None)
    examples = [(row, applied(row, own or {})) for (row, _), own in zip(few, fewest, strict=True)]
    survivors = len(right) - len(turned)
    return {
        "rows": len(rows),
        **share([1] * survivors + [0] * (len(rows) - survivors)),
        "edits": EDITS,
        "queries": len(rows) + queries,
        "flipped": [
            {"text": shown(row), "attacked": shown(new), "was": was, "predicted": now}
            for row, new in examples
            for was, now in [predictor.predict([row, new])]
        ],
    }


def _run(
    predictor: Scorable, searches: Sequence[tuple[Example, Search]], progress: Progress
) -> tuple[list[Typos | None], int]:
    """Takes every search a step further with each call to the model."""
    results: list[Typos | None] = [None] * len(searches)
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    queries = 0
    while replies:
        progress("Searching for typos", len(searches) - len(replies), len(searches))
        asked = {}
        for index, reply in replies.items():
            row, search = searches[index]
            try:
                asked[index] = [applied(row, typos) for typos in search.send(reply)]
            except StopIteration as end:
                results[index] = end.value
        every = [row for own in asked.values() for row in own]
        margins, queries = iter(predictor.margins(every).tolist()), queries + len(every)
        replies = {index: [next(margins) for _ in own] for index, own in asked.items()}
    return results, queries


def _search(row: Example) -> Search:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    rng = row_rng("typo search", row)
    words = {place: word_at(row, place) for place in shuffled_places(row, rng)}
    places = [place for place in words if words[place].lower() not in ENGLISH_STOP_WORDS]
    if len(places) > EDITS:  # the model shows which words are worth the budget
        margins = yield [{place: _typo(words[place], rng)} for place in places]
        places = [place for _, place in sorted(zip(margins, places, strict=True))][:EDITS]
    lowest, best = float("inf"), Typos()
    for _ in range(_STARTS if places else 0):
        start = {place: _typo(words[place], rng) for place in places}
        (margin,) = yield [start]
        if margin <= 0:
            return start
        lowest, best = (margin, start) if margin < lowest else (lowest, best)
    for round_ in range(_ROUNDS if places else 0):
        # A word may do more for the attack as it was.
        changes = [{p: _typo(words[p], rng) if round_ else words[p]} for p in places]
        margins = yield [best | change for change in changes]
        helpful = [change for change, own in zip(changes, margins, strict=True) if own < lowest]
        tried = [(own, best | change) for change, own in zip(changes, margins, strict=True)]
        if len(helpful) > 1 and min(margins) > 0:
            together = best | {place: word for own in helpful for place, word in own.items()}
            tried.append(((yield [together])[0], together))
        lowest, best = min([(lowest, best), *tried], key=lambda own: own[0])
        if lowest <= 0:
            return best
    return None


def _pruned(typos: Typos) -> Search:
    """Without those that the turn does not need, so that an example reads well."""
    for place in list(typos):
        fewer = {own: word for own, word in typos.items() if own != place}
        typos = fewer if (yield [fewer])[0] <= 0 else typos
    return typos


def _typo(word: str, rng: random.Random) -> str:
    """At an edit distance of one."""
    at, letter = choose(range(len(word)), rng), choose(string.ascii_lowercase, rng)
    return word[:at] + choose(("", letter, letter + word[at]), rng) + word[at + 1 :]
