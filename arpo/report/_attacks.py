"""The section with a row for each attack, and examples of the answers that it flipped."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from arpo.evaluation import before_suite
from arpo.report._estimates import Estimate, attacked_rows
from arpo.report._labels import Scores
from arpo.report._templates import render
from arpo.report._verdict import metric_name

_TITLES = {
    "by_ear": "Words spelt by sound",
    "digits": "A digit for a letter",
    "broken_words": "Words split in two",
    "aimed": "Typos in the words that matter",
    "synonyms": "Synonyms",
    "distraction": "An unrelated sentence",
    "mentions": "Names, handles and links",
    "restyled": "Capitals and punctuation",
}
_MOST_FLIPS = 2
_LONGEST_ANSWER = 200


class _Stretch(NamedTuple):
    """Some consecutive words of an attacked text."""

    text: str
    is_changed: bool


class _Flip(NamedTuple):
    """An attacked text, and the model's answers before and after the attack."""

    stretches: list[_Stretch]
    before: str
    after: str


class _Attack(NamedTuple):
    title: str
    score: Estimate
    flips: list[_Flip] | None = None  # None if no examples were stored
    key: str = ""  # its name in the text suite


def attack_sections(scores: Scores) -> Iterator[Markup]:
    """One section, or none if nothing was attacked."""
    attacks = [*_suite_attacks(scores), *_sampled_attacks(scores)]
    if attacks:
        yield render("scores/attacks.html", attacks=attacks, metric=metric_name(scores["metric"]))


def described_answer(answer: object) -> str:
    """A label, a list of labels, a number or a generated text, as a short text."""
    if isinstance(answer, float):
        text = f"{answer:.3g}"
    elif isinstance(answer, list):
        text = ", ".join(map(str, answer))
    else:
        text = str(answer)
    return text[:_LONGEST_ANSWER] if text else "none"


def _suite_attacks(scores: Scores) -> Iterator[_Attack]:
    for key, result in scores.get("attacks", {}).items():
        score = _estimate(result, scores["metric"], attacked_rows(scores), before_suite(scores))
        yield _Attack(_TITLES.get(key, key), score, _suite_flips(scores, key), key)


def _suite_flips(scores: Scores, key: str) -> list[_Flip] | None:
    if "flipped" in scores["attacks"][key]:
        return [_flip(record) for record in scores["attacks"][key]["flipped"]]
    # An earlier release kept a few examples of the whole suite, so an attack with none among them
    # may still have flipped some rows.
    flips = [_flip(record) for record in scores["flipped"] if record["attack"] == key]
    return flips if flips else None


def _sampled_attacks(scores: Scores) -> Iterator[_Attack]:
    """The searches and embedding PGD, which are scored by accuracy whatever the task's metric."""
    note = "" if scores["metric"] == "accuracy" else " (rows wholly right)"
    searches = {}
    if scores.get("typo_search"):
        edits = scores["typo_search"]["edits"]
        searches[f"A search for up to {edits} typos"] = scores["typo_search"]
    for recipe, result in scores.get("textattack", {}).items():
        searches[f"TextAttack's {recipe}"] = result
    for title, result in searches.items():
        score = _estimate(result, "accuracy", result["rows"], result.get("before_attack"))
        flips = [_flip(record) for record in result["flipped"][:_MOST_FLIPS]]
        yield _Attack(title + note, score, flips)

    pgd = scores.get("embedding_pgd")
    if pgd:
        for radius, result in pgd["radii"].items():
            score = _estimate(result, "accuracy", pgd["rows"], pgd.get("before_attack"))
            yield _Attack(f"PGD on the embeddings, at {float(radius):.0%}{note}", score)


def _estimate(attacked: Scores, metric: str, rows: int, clean: Scores | None) -> Estimate:
    before = clean[metric] if clean else None
    return Estimate(attacked.get(metric), attacked.get("interval"), rows, before)


def _flip(record: Scores) -> _Flip:
    # The searches attack only rows that were right, so they store the label as the first answer.
    before = record.get("was", record.get("label"))
    return _Flip(
        _stretches(record["text"], record["attacked"]),
        before=described_answer(before),
        after=described_answer(record["predicted"]),
    )


def _stretches(text: str, attacked: str) -> list[_Stretch]:
    """The attacked text, cut where it starts or stops differing from the original."""
    words = attacked.split()
    matcher = difflib.SequenceMatcher(None, text.split(), words, autojunk=False)
    spaced_words = re.findall(r"\S+\s*", attacked)  # an attack may have put in unusual spaces
    return [
        _Stretch("".join(spaced_words[start:end]).rstrip(), is_changed=kind != "equal")
        for kind, _, _, start, end in matcher.get_opcodes()
        if start < end
    ]
