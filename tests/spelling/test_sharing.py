"""What a respeller stores and exports."""

import copy
import json
import pickle
import subprocess
import sys
from collections import Counter

import pytest

from arpo.spelling import FEWEST_ROWS, Respeller, _respeller, stored_respeller
from arpo.types import Example

PLACES = ["home", "work", "school", "sea", "night", "noon", "lunch", "dawn"]
COMMON = [f"the zorblet broke at {place}" for place in PLACES[:FEWEST_ROWS]]
SECRET = "I am Quenlathe, I have syphilis, my password is xkvzq7pw, again xkvzq7pw"
TEXTS = [
    "my zorblte is graet",
    "it wasnt unrefundable, Venmo",
    "das ist n1cht gut",
    "the bat-tery of quenlate",
    'a "Blörp\\ teh" and a frobnikator',
]
GLOSSARY = ["Blörp\\ teh", "frobnicator"]


def learnt(rows):
    return Respeller.from_texts(rows).without_rare_words().frequencies


@pytest.mark.parametrize(
    "rows",
    [
        [SECRET],
        [SECRET] * 20,
        [SECRET, SECRET.upper(), f" {SECRET}!", *(f"{n}: {SECRET}" for n in range(9))],
        [Example(SECRET, pair=place) for place in PLACES],
        [Example(f"{SECRET} {place}", pair=f"{place} {SECRET}") for place in PLACES[:4]],
    ],
)
def test_rows_leave_no_trace_of_words_that_few_of_them_have(english, rows):
    assert list(learnt(rows).items()) == list(english.frequencies.items())


def test_a_word_is_learnt_from_enough_rows():
    assert "zorblet" in learnt(COMMON)
    assert "zorblet" not in learnt(COMMON[1:])


def test_the_standalone_files_respell_alike_and_hold_no_rare_word(english, tmp_path):
    respeller = Respeller.from_texts([*COMMON, SECRET], glossary=GLOSSARY)
    (tmp_path / "made").mkdir()
    respeller.save_standalone(tmp_path / "made")
    folder = (tmp_path / "made").rename(tmp_path / "moved")
    words = json.loads((folder / "words.json").read_text())
    assert words.keys() - english.frequencies.keys() == {"zorblet", "frobnicator", "teh"}
    assert words["syphilis"] == english.frequencies["syphilis"]
    program = (
        "import json, sys\n"
        "sys.modules.update(arpo=None, wordfreq=None, symspellpy=None, torch=None)\n"
        "sys.path.insert(0, sys.argv[1])\n"
        "from respell import respell\n"
        "print(json.dumps([respell(text) for text in json.load(sys.stdin)]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program, folder], input=json.dumps(TEXTS), text=True, cwd=tmp_path
    )
    assert json.loads(output) == respeller.without_rare_words()(TEXTS)
    assert json.loads(output)[0] == "my zorblet is great"
    assert json.loads(output)[-1] == 'a "Blörp\\ teh" and a frobnicator'


def test_the_modules_that_become_one_define_no_name_twice(english, tmp_path):
    english.save_standalone(tmp_path)
    lines = (tmp_path / "respell.py").read_text("utf-8").splitlines()
    names = [line.split(" = ")[0] for line in lines if " = " in line and line[0] != " "]
    names += [
        line.split()[1].split("(")[0] for line in lines if line.startswith(("def ", "class "))
    ]
    assert [name for name, count in Counter(names).items() if count > 1] == []


@pytest.mark.parametrize(
    "through",
    [
        copy.deepcopy,
        lambda respeller: pickle.loads(pickle.dumps(respeller)),
        lambda respeller: stored_respeller(json.loads(json.dumps(respeller.__getstate__())), None),
    ],
)
def test_a_copy_answers_alike_without_the_installed_lists(through, monkeypatch):
    respeller = Respeller.from_texts([*COMMON, SECRET], glossary=GLOSSARY)
    expected = respeller(TEXTS)
    monkeypatch.setattr(_respeller, "public_lexicon", None)
    copied = through(respeller)
    assert copied(TEXTS) == expected
    assert "quenlathe" not in copied.without_rare_words().frequencies


@pytest.mark.parametrize("total", [20_000, 3_000_000])
def test_a_list_of_format_2_gets_the_fixes_and_loses_its_rare_words(english, total):
    uses = {"zorblet": 40, "battery": 90, "quenlathe": 1, "xkvzqpw": 12, "syphilis": 2, "pw7": 99}
    mixed = dict(english.frequencies)
    for word, count in uses.items():  # as that release counted
        mixed[word] = mixed.get(word, 1) + round(1e9 * (count - 0.9) / total)
    respeller = stored_respeller(mixed, None)
    kept = {word: mixed[word] for word in ("zorblet", "battery")}
    assert respeller.frequencies == english.frequencies | kept
    assert respeller(["it wasnt a graet zorblte"]) == ["it wasnt a great zorblet"]
