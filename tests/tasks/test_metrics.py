import itertools
import json
import random

import pytest
import scipy.stats
from transformers.data.metrics import squad_metrics

from arpo.tasks import _metrics


def test_f1_and_matthews_have_their_closed_forms():
    truth = "aaaaaabbbb"
    said = "aaaabbabbb"  # 4 and 3 right; 2 and 1 wrong
    want = ((8 / 11 + 6 / 9) / 2, (4 * 3 - 2 * 1) / (6 * 4 * 5 * 5) ** 0.5)
    assert _metrics.f1_and_matthews(list(truth), list(said)) == pytest.approx(want)


def test_correlations_equal_scipys_with_ties_and_are_0_for_a_constant():
    rng = random.Random(0)
    a = [round(rng.gauss(0, 1)) for _ in range(50)]
    b = [value**3 + round(rng.gauss(0, 1)) for value in a]
    assert _metrics.pearson(a, b) == pytest.approx(scipy.stats.pearsonr(a, b)[0])
    assert _metrics.spearman(a, b) == pytest.approx(scipy.stats.spearmanr(a, b)[0])
    assert _metrics.pearson(a, [1.0] * 50) == _metrics.spearman([1.0] * 50, b) == 0


def test_exact_match_and_f1_equal_squads():
    texts = [
        "The  Panthers!",
        "panthers",
        "a red, red rose",
        "red rose bush",
        "",
        "the",
        "U.S. 1,000",
    ]
    for said, right in itertools.product(texts, repeat=2):
        assert _metrics.exact_match(said, right) == squad_metrics.compute_exact(right, said)
        assert _metrics.token_f1(said, right) == pytest.approx(
            squad_metrics.compute_f1(right, said)
        )


@pytest.mark.parametrize(
    ("said", "answer", "right"),
    [
        ("so 1000 in all", "2 * 500\n#### 1,000", True),
        ("#### $1,000.00\nNext: 7 #### 3", "#### 1000", True),
        ("18 at first, and then 19.", "#### 18", False),
        ("she has 20-18", "#### -18", False),
        ("it fell to -18.", "#### -18", True),
        ("1,2,3", "#### 3", True),
        ("no idea", "#### 0", False),
        ("the Nile.", "Nile", True),
        ("the Niger", "Nile", False),
    ],
)
def test_final_answers(said, answer, right):
    assert _metrics.final_answer_match(said, answer) == right


def test_every_gsm8k_answer_matches_itself_without_its_commas(shared):
    answers = [
        json.loads(line)["answer"]
        for line in (shared / "gsm8k/test.jsonl").read_text().splitlines()
    ]
    finals = [int(answer.rpartition("####")[2].replace(",", "")) for answer in answers]
    assert sum("," in answer.rpartition("####")[2] for answer in answers) == 14
    assert all(
        _metrics.final_answer_match(f"It is {n}.", a) for n, a in zip(finals, answers, strict=True)
    )
    assert not any(
        _metrics.final_answer_match(f"{n + 1}", a) for n, a in zip(finals, answers, strict=True)
    )


@pytest.mark.parametrize(("k", "passed"), [(1, 2), (3, 2), (5, 2), (3, 0)])
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(k, passed):
    subsets = list(itertools.combinations(range(6), k))
    assert _metrics.pass_at(k, 6, passed) == pytest.approx(
        sum(min(s) < passed for s in subsets) / len(subsets)
    )


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *[("12", "1/2"), ("2", "1/2"), ("$500", "$5.00"), ("5%", "-5%"), ("5", "-$5"), ("5", ".5")],
        *[("x-1", "x+1"), ("x - 1", "x + 1"), ("x-y", "xy"), ("2(x+1)", "2x+1"), ("a+1", "+1")],
        *[("3:45", "345"), ("x<2", "x>2"), ("2^3", "23"), ("C", "C++"), ("1990-91", "199091")],
    ],
)
def test_signs_that_change_the_value_count(a, b):
    for said, answer in ((a, b), (b, a)):
        assert not _metrics.exact_match(said, answer)
        assert not _metrics.final_answer_match(said, answer)
        assert _metrics.token_f1(said, answer) < 1


@pytest.mark.parametrize(
    ("a", "b"),
    [("x + 1", "X+1."), ("\u22125%", "-5%"), ("1,000.", "1000"), ("**Nile**", "(the Nile)")],
)
def test_other_marks_do_not(a, b):
    assert _metrics.exact_match(a, b)
