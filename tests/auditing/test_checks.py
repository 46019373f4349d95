"""The checks of names and of negation, and the examples of each attack."""

import re

import pytest

import arpo
from arpo.evaluation._names import with_swapped_names
from arpo.evaluation._negation import negated
from arpo.types import Example
from tests.auditing.test_audit import LABELS, keyword

THINGS = ("plot", "cast", "bed", "room", "food", "sound", "screen", "view", "music", "price")


def statements(opening=""):
    good = [(f"{opening}the {thing} was great today", "Good") for thing in THINGS]
    return good + [(f"{opening}the {thing} was dull today", "Bad") for thing in THINGS]


def reads_negation(texts):
    is_good = [("great" in text.split()) != ("not" in text.split()) for text in texts]
    return [0.99 if good else 0.01 for good in is_good]


def audited(model, rows, **options):
    return arpo.audit(model, rows, **{"labels": LABELS, "sample": 0} | options)


@pytest.mark.parametrize(
    ("text", "opposite"),
    [
        ("The food was really good.", "The food was not good."),
        ("It's slim and light!", "It's not slim or light!"),
        (
            "The bed is soft, and I love the view.",
            "The bed is not soft, and I do not love the view.",
        ),
        ("Works great.", "Does not work great."),
        ("THIS IS AWFUL", "THIS IS NOT AWFUL"),
        ("You won't regret it.", "You will regret it."),
        ("the plot wasnt funny", "the plot was funny"),
        ("Not good.", "Good."),
        ("Great phone. It is fast.", None),
        ("Is it good?", None),
        ("It was good because it was short.", None),
        ("It is never loud.", None),
        ("I can't recommend it enough.", None),
        ("it was n't good", None),
        ("...", None),
    ],
)
def test_a_row_is_negated_wholly_or_not_at_all(text, opposite):
    assert negated(Example(text)) == (Example(opposite) if opposite else None)


def test_of_a_pair_the_second_text_is_negated():
    row = negated(Example("He is asleep.", pair="He is resting."))
    assert (row.text, row.pair) == ("He is asleep.", "He is not resting.")


def test_each_mention_of_a_name_gets_the_same_new_one_in_its_case():
    versions = with_swapped_names(Example("Mary met John. MARY and john left @mary at Mary.com"))
    assert len(versions) == 3
    for row in versions:
        match = re.fullmatch(r"(\w+) met (\w+)\. (\w+) and (\w+) left @mary at Mary.com", row.text)
        woman, man, woman_again, man_again = match.groups()
        assert (woman_again, man_again) == (woman.upper(), man.lower())
        assert not {woman, man} & {"Mary", "John"}


@pytest.mark.parametrize(
    "row",
    [
        Example("Mark the rose turkey"),
        Example("Vietnam Airlines flies to St. Paul"),
        Example("He lives in France.", pair="He is French."),
        Example("Ask John", protected=("John",)),
    ],
)
def test_what_is_no_free_name_is_not_swapped(row):
    assert with_swapped_names(row) == []


def test_negation_tells_a_model_that_reads_it_from_one_that_does_not(tmp_path):
    page = tmp_path / "audit.html"
    rows = [*statements(), ("the pool was lovely", "Good"), ("great", "Good")]
    deaf = audited(keyword, rows, report=page)
    check = deaf["checks"]["negation"]
    # The model is wrong on "lovely", and "great" has no verb.
    assert (check["rows"], check["changed"], check["flipped"]) == (20, 0, [])
    assert "20 of 20 negated rows keep their answer" in deaf["advice"]["negation"]
    html = page.read_text()
    assert all(part in html for part in ("What would help", "The answer stayed", "<mark>not<"))
    assert "Swapping names applied to no row" in html

    attentive = audited(reads_negation, statements())
    every_row = {"rows": 10, "changed_rows": 10}
    assert attentive["checks"]["negation"]["labels"] == {"Bad": every_row, "Good": every_row}
    assert "negation" not in attentive["advice"]


def test_topics_that_ignore_negation_get_no_advice_on_it():
    rows = [(text, {"Good": "art", "Bad": "law"}[label]) for text, label in statements()]
    scores = audited(keyword, rows, labels=["law", "art"])
    assert scores["checks"]["negation"]["unchanged"] == 1
    assert "negation" not in scores["advice"]


def test_a_bias_by_name_is_found_and_leaves_the_suites_score_alone():
    def likes_anne(texts):
        return [0.9 if "great" in text and "Anne" in text else 0.1 for text in texts]

    rows = statements("for Anne ")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("arpo.evaluation._checks.with_swapped_names", lambda row: [])
        without = audited(likes_anne, rows)
    scores = audited(likes_anne, rows)
    names = scores["checks"]["names"]
    assert (names["rows"], names["changed_rows"]) == (20, 10)
    assert "10 of 20 rows" in scores["advice"]["names"]
    assert scores["attacks"] == without["attacks"]
    assert scores["robust_accuracy"] == without["robust_accuracy"]
    assert audited(keyword, rows)["checks"]["names"]["changed"] == 0


def test_too_few_rows_and_other_languages_are_told(tmp_path):
    page = tmp_path / "audit.html"
    audited(keyword, statements()[8:12], report=page)
    assert "applied to 4 rows, and changed the answer on 0. That is too few" in page.read_text()
    german = [(f"Peter weiß nicht, was er am {day}. Tag kaufen soll", "Bad") for day in range(4)]
    checks = audited(keyword, german, report=page)["checks"]
    assert (checks["english"], checks["names"]["rows"], checks["negation"]["rows"]) == (False, 0, 0)
    assert "are not English" in page.read_text()


def test_different_attacks_show_different_rows():
    rows = [(f"great {thing} {number}", "Good") for thing in THINGS for number in range(3)]
    scores = audited(keyword, [*rows, ("dull", "Bad")], sample=31)
    results = [*scores["attacks"].values(), scores["typo_search"]]
    shown = [flip["text"] for result in results for flip in result["flipped"]]
    assert len(shown) == len(set(shown)) > 12
    assert len({flip["attack"] for flip in scores["flipped"]}) == 4
