"""Scores under random edits of a token, a phrase or the task, at any strength (Figure 3a).

These edits are not registered operators, so no training or search has seen them. None looks at the
model. A row draws the same numbers at every strength, so a stronger edit includes the weaker ones.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from arpo.data import Corpus
from arpo.evaluation import Predictor, clean_scores, fixed_sample, on_labels
from arpo.models import PromptedModel
from arpo.runs import Run, RunFolder
from arpo.types import Example, Progress, occurrences

_FILE = "levels.json"
_MOST_ROWS = 400
_WORD = r"(?<![\w\[<'\u2019])[^\W\d_]{%d,}+(?![\w\]>'\u2019])"  # not a special token's name
_LONG_WORD = re.compile(_WORD % 3)
_PHRASE = re.compile(rf"{_WORD % 1}(?: {_WORD % 1}){{1,2}}")
_OTHER_TASKS = (
    "Translate the following into French.",
    "Summarise this in one line.",
    "Count the words in this passage.",
    "List every noun that appears here.",
    "Name the language of the text.",
    "Rewrite it in the past tense.",
    "Sort its words by their length.",
    "Convert all numbers into metric units.",
)
_WORDS_IN_A_REQUEST = fmean(len(request.split()) for request in _OTHER_TASKS)


def _mistyped(word: str, draw: float) -> str:
    """Drops or doubles a letter after the first."""
    at, doubles = divmod(int(draw * 2 * (len(word) - 1)), 2)
    letters = 2 * word[at + 1] if doubles else ""
    return word[: at + 1] + letters + word[at + 2 :]


def _rotated(phrase: str, draw: float) -> str:
    words = phrase.split(" ")
    at = 1 + int(draw * (len(words) - 1))
    return " ".join(words[at:] + words[:at])


def _each_match(
    pattern: re.Pattern[str], change: Callable[[str, float], str]
) -> Callable[[Example, float, random.Random], Example]:
    def edit(row: Example, strength: float, rng: random.Random) -> Example:
        def edited(text: str) -> str:
            spans = filter(None, row.protected)
            kept = [(at, at + len(span)) for span in spans for at in occurrences(span, text)]

            def new(match: re.Match[str]) -> str:
                chosen = rng.random() < strength
                draw = rng.random()
                free = not any(match.start() < end and start < match.end() for start, end in kept)
                return change(match[0], draw) if chosen and free else match[0]

            return pattern.sub(new, text)

        text = edited(row.text)
        return replace(row, text=text, pair=edited(row.pair) if row.pair else row.pair)

    return edit


def _among_other_tasks(row: Example, strength: float, rng: random.Random) -> Example:
    """Adds unrelated requests, of on average `strength` times the text's words.

    In code they go in comments at the top, as the model has to continue from its end.
    """
    text = row.text
    wanted = strength * len(row.text.split()) / _WORDS_IN_A_REQUEST
    for _ in range(int(wanted + rng.random())):
        request = _OTHER_TASKS[int(rng.random() * len(_OTHER_TASKS))]
        before = rng.random() < 0.5
        if row.tests:
            text = f"# {request}\n{text}"
        else:
            text = f"{request} {text}" if before else f"{text} {request}"
    return replace(row, text=text)


LEVELS = {
    "token": _each_match(_LONG_WORD, _mistyped),
    "phrase": _each_match(_PHRASE, _rotated),
    "task": _among_other_tasks,
}


def perturbed(row: Example, level: str, strength: float) -> Example:
    return LEVELS[level](row, strength, random.Random(f"{level} {row.text} {row.pair}"))


def scores_by_strength(
    run: Run,
    corpus: Corpus,
    load: Callable[[], PromptedModel],
    strengths: Sequence[float],
    seed: int,
    progress: Progress,
) -> dict[str, dict[str, float]]:
    """Returns the task's metric by strength and level, as a mean over the targets.

    The run's folder keeps the scores, and `load` is called only if some are missing.
    """
    folder = RunFolder(run)
    stored = folder.read_json(_FILE) if folder.reads(_FILE) else {}
    # `arpo select` may have given the run another model since.
    weights = folder.digest()
    names = [f"{strength:g}" for strength in strengths]
    scores = stored["scores"] if stored.get("weights") == weights else {}
    missing = [name for name in names if name not in scores]
    targets = list(_targets(load(), corpus, run, seed)) if missing else []

    def score(level: str, strength: float) -> float:
        by_target = []
        for predictor, rows in targets:
            edited = [perturbed(row, level, strength) for row in rows]
            by_target.append(clean_scores(predictor, edited)[predictor.task.metric])
        return fmean(by_target)

    for done, name in enumerate(missing):
        progress("Perturbing each level", done, len(missing))
        strength = float(name)
        if strength:
            scores[name] = {level: score(level, strength) for level in LEVELS}
        else:
            scores[name] = dict.fromkeys(LEVELS, score("token", 0))
        folder.write_json(_FILE, {"weights": weights, "scores": scores})
    return {name: scores[name] for name in names}


def _targets(
    model: PromptedModel, corpus: Corpus, run: Run, seed: int
) -> Iterator[tuple[Predictor, list[Example]]]:
    predictor = Predictor.of(model, next(iter(model.tasks))).remembering()
    for domain in dict.fromkeys(row.domain for row in corpus.target):
        rows = [row for row in corpus.target if row.domain == domain]
        count = min(run.metrics["target"][domain]["rows"], _MOST_ROWS)
        yield (
            on_labels(predictor, corpus.target_labels.get(domain)),
            fixed_sample(rows, count, seed),
        )
