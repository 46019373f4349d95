"""The section with a row for each attack, and examples of the answers that it flipped."""

from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup

from arpo.evaluation import before_suite
from arpo.report._edited_rows import EditedRow, edited_row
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


class _Attack(NamedTuple):
    title: str
    score: Estimate
    flips: list[EditedRow] | None = None  # None if no examples were stored
    key: str = ""  # its name in the text suite


def attack_sections(scores: Scores) -> Iterator[Markup]:
    """One section, or none if nothing was attacked."""
    attacks = list(_without_repeats([*_suite_attacks(scores), *_sampled_attacks(scores)]))
    if attacks:
        yield render("scores/attacks.html", attacks=attacks, metric=metric_name(scores["metric"]))


def _without_repeats(attacks: list[_Attack]) -> Iterator[_Attack]:
    """Each attack keeps its first example, and a second only of a row that no other one shows."""
    shown = {attack.flips[0].original for attack in attacks if attack.flips}
    for attack in attacks:
        if not attack.flips:
            yield attack
            continue
        first, *others = attack.flips
        fresh = [flip for flip in others if flip.original not in shown][: _MOST_FLIPS - 1]
        shown.update(flip.original for flip in fresh)
        yield attack._replace(flips=[first, *fresh])


def _suite_attacks(scores: Scores) -> Iterator[_Attack]:
    for key, result in scores.get("attacks", {}).items():
        score = _estimate(result, scores["metric"], attacked_rows(scores), before_suite(scores))
        yield _Attack(_TITLES.get(key, key), score, _suite_flips(scores, key), key)


def _suite_flips(scores: Scores, key: str) -> list[EditedRow] | None:
    if "flipped" in scores["attacks"][key]:
        return [edited_row(record) for record in scores["attacks"][key]["flipped"]]
    # An earlier release kept a few examples of the whole suite, so an attack with none among them
    # may still have flipped some rows.
    flips = [edited_row(record) for record in scores["flipped"] if record["attack"] == key]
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
        flips = [edited_row(record) for record in result["flipped"]]
        yield _Attack(title + note, score, flips)

    pgd = scores.get("embedding_pgd")
    if pgd:
        for radius, result in pgd["radii"].items():
            score = _estimate(result, "accuracy", pgd["rows"], pgd.get("before_attack"))
            yield _Attack(f"PGD on the embeddings, at {float(radius):.0%}{note}", score)


def _estimate(attacked: Scores, metric: str, rows: int, clean: Scores | None) -> Estimate:
    before = clean[metric] if clean else None
    return Estimate(attacked.get(metric), attacked.get("interval"), rows, before)
