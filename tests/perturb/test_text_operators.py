"""What every registered text operator must do, and then what each one is for."""

import random
import re
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from arpo.errors import InputError
from arpo.perturb import Strategy, TextOperator, WordOperator, operators
from arpo.perturb._words import editable_words
from arpo.types import Example

NAMES = [name for name in operators.names() if issubclass(operators.get(name), TextOperator)]
TEXTS = [
    "I do not think this great phone was terrible, and it isn't slow either.",
    "The plot is terrible but we did not mind the great songs at all.",
    "Our room was great and they are always glad to help with anything.",
    "It is a terrible shame that the pool wasn't open during our stay.",
]
ROWS = [Example(text, label=str(i % 2), domain=f"d{i // 2}") for i, text in enumerate(TEXTS)]
AWKWARD = [
    "",
    " ",
    "?!...",
    "the and a",
    "😀 🎉",
    "这个手机很好用",
    "สวัสดีครับ",
    "<SPLIT>",
    "a <SPLIT> SPLIT b",
    "İ ß ǅ é",
]


@pytest.fixture(scope="module", params=NAMES)
def make(request):
    name = request.param
    if "textattack" in operators.get(name).__module__:
        request.getfixturevalue("textattack")
    required = {}
    if name == "masked_lm":
        required["model"] = request.getfixturevalue("make_model")("bert")

    def build(strength, **options):
        torch.manual_seed(0)  # the tiny model's language head is drawn as it loads
        return operators.create(name, strength=strength, **required, **options)

    return build


def test_strength_zero_is_the_identity(make):
    assert make(0)(TEXTS) == TEXTS
    assert make(0)(ROWS) == ROWS


def test_it_edits_by_its_seed_and_keeps_labels_and_global_state(make):
    operator = make(0.5)
    python_state = random.getstate()
    numpy_state = np.random.get_state()[1].copy()
    versions = [operator(ROWS, seed=seed) for seed in range(6)]
    assert versions[0] == operator(ROWS, seed=0)
    assert len({tuple(version) for version in versions}) > 1
    assert all([row.label for row in version] == ["0", "1", "0", "1"] for version in versions)
    assert random.getstate() == python_state
    assert (np.random.get_state()[1] == numpy_state).all()


def test_plain_strings_come_back_as_edited_strings(make):
    edited = make(1.0)(TEXTS)
    assert [type(text) for text in edited] == [str] * 4
    assert edited != TEXTS


def test_awkward_texts_pass(make):
    assert len(make(1.0)(AWKWARD)) == len(AWKWARD)


def test_protected_parts_survive(make):
    kept = [
        "[MASK]",
        "</s>",
        "1,000.50",
        "x_max",
        "`print(total)`",
        "New York",
        "{name}",
        "```\nreturn value\n```",
    ]
    text = " some great words do not matter ".join(kept)
    row = Example(text, "0", "d0", pair=text, template="Review: {text}", protected=("New York",))
    operator = make(1.0)
    donor = replace(row, domain="d1")
    for seed in range(3):
        (edited,) = operator([row], seed=seed, pool=[donor])
        assert all(part in edited.text and part in edited.pair for part in kept)
        assert edited.template == row.template or edited.text == text


def test_worst_of_k_beats_random(make):
    def loss(rows):
        return [zlib.crc32(repr(row).encode()) for row in rows]

    for seed in range(3):
        worst = loss(make(0.5, choose="worst")(ROWS, seed=seed, loss=loss))
        first = loss(make(0.5)(ROWS, seed=seed, loss=loss))
        assert all(a >= b for a, b in zip(worst, first, strict=True))
        if worst != first:
            return
    pytest.fail("no other candidate was ever chosen")


class Shout(WordOperator):
    def rewrite(self, word, context):
        return word.upper()


def test_strength_is_the_share_of_words_even_on_short_texts():
    edited = Shout(0.1)(["one two three"] * 2000)
    shouted = sum(word.isupper() for word in " ".join(edited).split())
    assert shouted == pytest.approx(600, rel=0.1)


def test_salient_edits_hit_the_words_that_matter():
    def loss(texts):
        return ["awful" not in text for text in texts]

    aimed = Shout(0.25, choose="salient")
    text = ["this film is awful"]
    assert aimed(text, loss=loss) == ["this film is AWFUL"]
    assert aimed(text, saliency=[{"film": 2.0, "is": 1.0}]) == ["this FILM is awful"]
    with pytest.raises(InputError, match="pass loss="):
        aimed(text)


def test_cross_domain_operators_borrow_from_the_same_label_elsewhere():
    def run(name):
        return operators.create(name, strength=1.0)(ROWS)

    partners = ROWS[2:] + ROWS[:2]
    assert run("domain_swap") == partners
    for row, partner, mixed, swapped in zip(
        ROWS, partners, run("domain_mixup"), run("domain_phrase_swap"), strict=True
    ):
        assert mixed.text in (f"{row.text} {partner.text}", f"{partner.text} {row.text}")
        assert set(re.findall(r"\w+", swapped.text)) <= set(re.findall(r"\w+", partner.text))
    assert operators.create("domain_swap", strength=1.0)(ROWS[:2]) == ROWS[:2]


def test_a_distractor_is_shorter_than_the_text_it_joins():
    for row, edited in zip(ROWS, operators.create("distractor", strength=1.0)(ROWS), strict=True):
        assert row.text in edited.text
        assert 1 < len(edited.text.split()) / len(row.text.split()) <= 1.5


def test_templates_are_swapped_around_an_untouched_text():
    swap = operators.create("template_swap", strength=1.0, templates=["{text}", "Q: {text} A:"])
    assert swap(["fine {x}"]) == ["Q: fine {x} A:"]


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text(alphabet="ab c'.1`<>[]_é\n", max_size=60), st.integers(0, 99))
def test_swaps_keep_every_character_and_deletions_add_none(text, seed):
    (swapped,) = operators.create("phrase_swap", strength=0.6)([text], seed=seed)
    (cut,) = operators.create("span_deletion", strength=0.6)([text], seed=seed)
    assert Counter(swapped) == Counter(text)
    assert Counter(cut) <= Counter(text)
    assert cut.count("1") == text.count("1")
    assert any(map(str.isalpha, cut)) or not editable_words(text)


def test_a_strategy_goes_from_task_to_token():
    strategy = Strategy(
        [
            Shout(1.0),
            operators.create("fgsm", strength=0),
            operators.create("domain_swap", strength=1),
        ],
        pool=ROWS,
    )
    assert len(strategy) == 2
    assert [row.text for row in strategy.edit(ROWS[:1])] == [TEXTS[2].upper()]


def test_bad_input_is_named():
    with pytest.raises(InputError, match="list of rows"):
        Shout()("one string")
    with pytest.raises(InputError, match="at most 1"):
        Shout(5)
