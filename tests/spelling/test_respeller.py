import doctest
import time

import pytest
import transformers

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import InputError
from arpo.spelling import Respeller, _respeller
from arpo.types import Example
from tests.support import DEMO


@pytest.fixture(scope="module")
def respell():
    respeller = Respeller.from_texts(["The zorblet was great.", "A great, terrible zorblet."] * 3)
    return lambda row: respeller([row])[0]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a graet phone", "a great phone"),
        ("a gr3at ph0ne", "a great phone"),
        ("a gr eat, te-rrible bat.tery", "a great, terrible battery"),
        ("greeeeat and goooood", "great and good"),
        ("Terible. TERIBLE. tXrrible", "Terrible. TERRIBLE. terrible"),
        ("so disapointig", "so disappointing"),
        ("my zorblte", "my zorblet"),
    ],
)
def test_typos_are_mended(respell, typed, meant):
    assert respell(typed) == meant


@pytest.mark.parametrize(
    "text",
    [
        "",
        "It cost 1,299.50 on the 4th at 10am, for 5lbs",
        "an iphone5, mp3s, an X200b, h2o, ORD-77a1, x86_64 and sku_graet",
        "see https://example.com/graet, www.graet.org, graet@graet.io, @graet and #graet",
        "`graet` and ```\nteh\n``` and [MASK] and <graet> and {graet}",
        "\u042d\u0442\u043e, \u5f88\u597d, naïveté, graetés and grae\u0301t",
        "Kowalczyk of the BBCX",
        "[e]ventually, with qtype=graet",
        "it may be a way in to some one; I don't, it wasn't, we'll",
        "an unwatchable, well-made, long-term zorblet",
    ],
)
def test_what_is_meant_stays(respell, text):
    assert respell(text) == text


def test_a_pair_is_respelt_but_for_its_protected_spans(respell):
    row = Example(
        "graet fone teh", "a", "d", "a terible, graet ph one", protected=("graet f", "ph")
    )
    new = respell(row)
    assert (new.text, new.pair) == ("graet fone the", "a terrible, great ph one")
    assert (new.label, new.domain) == ("a", "d")


def test_clean_text_is_left_nearly_alone(respell):
    texts = [row.text for row in read_file(DEMO / "hotels.tsv", ReadOptions()).examples]
    assert sum(respell(text) != text for text in texts) <= 1


def test_the_vocabulary_is_the_texts_the_tokenizers_and_english(tiny_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    respeller = Respeller.from_texts(["das Wetter"] * 3, tokenizer, english=False)
    assert {"wetter", "battery"} < respeller.frequencies.keys()
    assert respeller(["Weter, elefant"]) == ["Wetter, elefant"]
    assert Respeller(respeller.frequencies)(["weter"]) == ["wetter"]


@pytest.mark.parametrize("piece", ["a", "a.", "`", "@", "/a", "<", "\u0301"])
def test_a_long_line_takes_linear_time(respell, piece):
    began = time.process_time()
    respell(piece * 50_000)
    assert time.process_time() - began < 5  # a quadratic scan takes minutes


def test_one_string_is_refused():
    with pytest.raises(InputError, match="Pass a list"):
        Respeller({})("text")


def test_the_example_runs():
    assert doctest.testmod(_respeller) == (0, 2)
