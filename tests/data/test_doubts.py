"""Where a file could mean something else, the reader says so and names what settles it."""

import bz2
import json
import lzma
import warnings

import pytest

from arpo.data import RowReader
from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import ArpoWarning, DataError

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
ROWS = [(f"film number {i} was shown", ["good", "bad"][i % 2]) for i in range(8)]


def lines(form, rows=ROWS):
    return "".join(form.format(*row, i=i, bit=i % 2) + "\n" for i, row in enumerate(rows))


def records(form):
    return "".join(json.dumps(form(*row)) + "\n" for row in ROWS)


CLEAN = "text,label\n" + lines("{0},{1}")


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def pairs(path):
    return [(row.text, row.label) for row in read_file(path, ReadOptions()).examples]


def texts(path):
    return [row.text for row in RowReader().given(path)]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (lines("__label__{1}\t{0}"), "data.txt"),
        (lines("{0}\t__label__{1}"), "data.txt"),
        (lines("https://example.org/a/very/long/path/of/film/{i},{0},{1}"), "data.csv"),
        (lines("1/{i}/2020 10:00 AM GMT,{0},{1}"), "data.csv"),
        (CLEAN.replace(",good", ",good\u200b", 1), "data.csv"),
        (CLEAN + "one more film,#WERT!\nand another,Err:502\n", "data.csv"),
    ],
    ids=range(6),
)
def test_reads_as_the_clean_file_does(saved, content, name):
    assert pairs(saved(content, name)) == ROWS


@pytest.mark.parametrize("mark", ["NA", "<NA>", "NULL", "\\N"])
def test_a_missing_value_among_numbered_classes_is_no_label(saved, mark):
    path = saved("text,label\n" + lines("{0},{bit}") + f"one more film,{mark}\n")
    assert pairs(path) == [(text, str(i % 2)) for i, (text, _) in enumerate(ROWS)]


@pytest.mark.parametrize("cell", ['c("a", "b")', "('a', 'b')", "{'a', 'b'}", "{a,b}", "[a, b]"])
def test_lists_of_labels_as_other_languages_write_them(saved, cell):
    path = saved(f"text\tlabel\none film\t{cell}\ntwo films\ta\nthree films\tb\n", "data.tsv")
    assert [json.loads(labels) for _, labels in pairs(path)] == [["a", "b"], ["a"], ["b"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (bz2.compress(CLEAN.encode()), "Unpack it first"),
        (lzma.compress(CLEAN.encode()), "Unpack it first"),
        (CLEAN + "label,text\n" + lines("{1},{0}"), "line 10, looks like a second header"),
        ("text,label\n" + lines("{i},{0},{1}"), "as R writes it"),
        ('text,label\n"it was, well,good\nslow, so slow,bad\nfine, 5",good\n' + CLEAN, "a quote"),
    ],
    ids=range(5),
)
def test_refusals_name_the_cause(saved, content, cause):
    with pytest.raises(DataError, match=cause):
        pairs(saved(content))


@pytest.mark.parametrize(
    ("content", "name", "key"),
    [
        (CLEAN + "one more film,NA\n", "data.csv", "data.no_label"),
        (CLEAN + "one more film,good/bad\n", "data.csv", "data.multi_label"),
        (CLEAN + "one more film,new;odd\n", "data.csv", "data.multi_label=true"),
        (lines("{0}\t{bit}") + "Total\t4\n", "data.tsv", "line 9.*total"),
        ("text,story,label\n" + lines("t{i},{0},{1}"), "data.csv", "data.text"),
        (
            records(lambda text, label: {"text": {"en": text}, "label": label}),
            "a.jsonl",
            "JSON text",
        ),
    ],
    ids=range(6),
)
def test_notices_name_the_key(saved, content, name, key):
    with pytest.warns(ArpoWarning, match=key):
        pairs(saved(content, name))


def test_a_clean_file_gets_no_notice(saved):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert pairs(saved(CLEAN)) == ROWS
        assert texts(saved(CLEAN)) == [text for text, _ in ROWS]


def test_the_only_line_of_json_lines_is_a_row(saved):
    row = {"text": "a fine film", "entities": [{"text": "film"}, {"text": "fine"}]}
    assert texts(saved(json.dumps(row), "data.jsonl")) == ["a fine film"]


def test_a_header_over_row_numbers_gets_no_answer(saved):
    assert texts(saved(",remark\n" + lines("{i},{0}"))) == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("label\ttext\n", "\t{0}, and {1}"),
        ("Films, March\nBy Ann, Bo\nid;text\n", "{i};{0}, and {1}"),
        ('"id", "text"\n', '{i}, "{0}, and {1}"'),
        ("", "{0}, and {1}\t{bit}"),
    ],
)
def test_a_comma_in_every_text_is_no_delimiter(saved, header, form):
    assert texts(saved(header + lines(form))) == [f"{text}, and {word}" for text, word in ROWS]


def test_indented_prose_is_not_a_table(saved):
    path = saved(lines("\t{0}, and {1}"), "data.txt")
    assert [text.strip() for text in texts(path)] == [f"{text}, and {word}" for text, word in ROWS]


@pytest.mark.parametrize(
    ("content", "notice"),
    [
        ("Remark\nfine\ndull\nslow\n", "data.header"),
        ("text\none film\n\nanother film\n", "a blank row .* gets no answer"),
    ],
)
def test_answers_that_would_slip_by_a_row_are_announced(saved, content, notice):
    with pytest.warns(ArpoWarning, match=notice):
        texts(saved(content))
