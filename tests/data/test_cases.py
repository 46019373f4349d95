"""Files as people save them: each is read rightly, or the line and the key are named."""

import gzip
import json
import re
import time
import tracemalloc
from pathlib import Path

import clevercsv  # noqa: F401 (or the reader's import of it would be timed)
import pandas as pd
import pytest

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import ArpoWarning, DataError
from tests.data.test_formats import parquet, spreadsheet

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
CASES = Path(__file__).with_name("cases")
FILMS = {"negative": 6, "positive": 6}
ROWS = [(f"film number {i} was shown", ["good", "bad"][i % 2]) for i in range(6)]
BODY = "".join(f"{text},{label}\n" for text, label in ROWS)


@pytest.fixture
def read(tmp_path):
    """Reads the case of that name, or else that content."""

    def run(content, name="data.csv", **options):
        path = tmp_path / name
        if isinstance(content, str) and "\n" not in content and content[-1] not in "]}":
            path = CASES / content
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path, ReadOptions(**options))

    return run


def pairs(data):
    return [(row.text, row.label) for row in data.examples]


@pytest.mark.parametrize(
    ("name", "task", "rows", "labels"),
    [
        ("score_col.csv", "classification", 12, FILMS),
        ("summary_col.csv", "classification", 12, FILMS),
        ("title_comma.csv", "classification", 12, FILMS),
        ("long_header.csv", "classification", 12, FILMS),
        ("bom_join.csv", "classification", 12, FILMS),
        ("na.csv", "classification", 14, FILMS | {"NA": 2}),
        ("pm.csv", "classification", 12, {"-1": 6, "1": 6}),
        ("fasttext.txt", "classification", 8, {"neg": 4, "pos": 4}),
        ("label_lists.jsonl", "multi_label", 8, {"late": 6, "rude": 6}),
        ("ragged_tail.tsv", "regression", 14, {}),
        ("reply_col.csv", "classification", 12, {"bad": 6, "good": 6}),
    ],
)
def test_task_rows_and_labels_also_with_the_label_column_named(read, name, task, rows, labels):
    data = read(name)
    assert (data.layout, len(data.examples), data.summary()["labels"]) == (task, rows, labels)
    named = read(name, label=data.how["label"])
    assert (named.examples, named.how) == (data.examples, data.how)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("carriage_return.tsv", ("I hated it \r and so did my friend", None)),
        ("cr.xlsx", ("A dull story, badly told.\nmore", None)),
        ("cp1252_pair.csv", ("Il a dit «RATÉ» hier", None)),
        ("fasttext.txt", ("the parcel number 1 came", None)),
        ("ragged_tail.tsv", ("Cook number 1 stirs a pot.", "Someone stirs pot number 1.")),
    ],
)
def test_texts_come_whole(read, name, texts):
    row = read(name).examples[1]
    assert (row.text, row.pair) == texts


@pytest.mark.parametrize(
    ("content", "message", "settled", "rows"),
    [
        ("stray.csv", "line 2 runs to line 5.*data.quoting=none", {"quoting": "none"}, 6),
        ("one_bad_quote.csv", "line 3.*data.quoting", None, 0),
        ("two_class_ids.tsv", "line 3.*data.multi_label=true", {"multi_label": True}, 32),
        ('0\t"Great\n1\tpoor\n0\t12"\n1\tfine\n', "line 1 runs to line 3", {"quoting": "none"}, 4),
        (f"text,label\n{BODY}so so,good,bad\n", "line 8, has 3 fields", None, 0),
        (f"text,label\n{BODY}so so,good\rdull,bad\n", "line 8, has 3 fields", None, 0),
        ("label,text\ngood,Fine\nbad,Dull, long\ngood,Fun\n", "line 3, has 3 fields", None, 0),
        ("text,label\na,1\nb,4,5\nc,2\n", "line 3, has 3 fields", None, 0),
        (f"text,label\n{BODY}so so,bad,checked by Ann\n", "line 8, has 3 fields", None, 0),
        (f"text\tlabel\n{BODY}so\nso,bad\n".replace(",", "\t"), "line 8, has 1 fields", None, 0),
        ("1\tfine film\n0\tdull\tand long\n1\tgood\n", "line 2, has 3 fields", None, 0),
        ("fine!,0;0\ndull!,1;1\n", "Cannot tell.*data.delimiter", {"delimiter": ","}, 2),
        ("few_negatives.csv", r"6 row.*label -1.*data.no_label=\[\]", {"no_label": ()}, 86),
        ("few_negatives.csv", r"data.no_label=\[-1\]", {"no_label": ("-1",)}, 80),
        ("text,label\na,3\nb,4\nc,5\nd,-1\n", "data.no_label", {"no_label": ()}, 4),
        ("text,label\na,spam\nb,ad\nc,-\nd,-\n", "data.no_label", {"no_label": ()}, 4),
    ],
    ids=range(16),
)
def test_a_doubt_is_named_and_its_key_settles_it(read, content, message, settled, rows):
    with pytest.raises(DataError, match=message):
        read(content)
    if settled is not None:
        assert len(read(content, **settled).examples) == rows


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("score_col.csv", "'sentiment' as the label, and not 'score'. Set data.label"),
        ("summary_col.csv", "'Sentiment' as the label, and not 'Summary'. Set data.label"),
        ("long_header.csv", "line 1 as the header.*data.header=false"),
        ("ragged_tail.tsv", "2 row.*from line 13, have more than 3 fields"),
        ("na.csv", "2 row.*no label, from line 16"),
        ("cp1252_pair.csv", "line 2.*cp1252.*data.encoding"),
    ],
)
def test_a_choice_between_readings_is_said(read, name, notice):
    with pytest.warns(ArpoWarning) as caught:
        read(name)
    assert any(re.search(notice, str(warning.message)) for warning in caught)


FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


@pytest.mark.parametrize(
    "content",
    [
        f"Films, March 2026\nRemark,Verdict\n{BODY}",
        f"Films\n\nRemark,Verdict\n{BODY}",
        f"Text, by month\ntext,label\n{BODY}",
        f"text,label,\n{BODY}",
        f"text,label\n{BODY}".replace("bad\n", "bad,,\n", 1),
        f"0,1\n{BODY}",
        f"text,label\n{BODY}".replace("bad\n", "bad.\n", 1),
        f"text,label\n{BODY}x,#DIV/0!\n",
        "".join(f"{text} __label__{label}\n" for text, label in ROWS),
        "".join(f"__label__{label} , {text}\n" for text, label in ROWS),
        "".join(json.dumps({"text": text, "label": [label]}) + "\n" for text, label in ROWS),
        *(FRAME.to_json(orient=orient) for orient in ("columns", "index", "split", "table")),
        spreadsheet(notes=[["Read me"], ["Made in March"]], films=[("text", "label"), *ROWS]),
    ],
    ids=range(16),
)
def test_more_ways_of_saving_read_alike(read, content):
    assert pairs(read(content)) == ROWS


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("how so,question\nlike this,answer\nand why,question\nno idea,answer\n", 4),
        (f"This one has a label of its own.,odd\n{BODY}", 7),
    ],
)
def test_a_first_row_that_is_data_is_kept(read, content, labels):
    assert len(read(content).examples) == labels


@pytest.mark.parametrize(("stray", "counts"), [("nan", [6, 6]), ("n/a", [6, 6, 1])])
def test_one_stray_cell_leaves_minus_one_a_class(read, stray, counts):
    data = read("text,label\n" + "a,1\nb,-1.0e+00\n" * 6 + f"c,{stray}\n")
    assert list(data.summary()["labels"].values()) == counts


@pytest.mark.parametrize("text", ["★!!!😀\x85ß¿", "$#Ж\u200b’ü", "é", "\x1b;|"])  # noqa: RUF001
def test_utf8_is_never_taken_for_another_encoding(read, text):
    assert pairs(read(f"text,label\n{text},1\n{text * 3},0\n"))[0] == (text, "1")


@pytest.mark.parametrize(
    "content",
    [
        "sentence_A\tsentence_B\tlabel\none two three\tfour five six\t1\n",
        '"3","one two three","four five six"\n"4","a title of sorts","and then its body"\n',
        "Class Index,Title,Description\n3,one two three,four five six\n",
    ],
)
def test_pairs_need_no_key(read, content):
    row = read(content).examples[0]
    assert (row.text, row.pair) == ("one two three", "four five six")


@pytest.mark.parametrize(
    ("cells", "counts"),
    [
        (["a", "a|b", "b", "b|a"], {"a": 3, "b": 3}),
        (["a, b", "b, c", "c, a"], {"a": 2, "b": 2, "c": 2}),
        (["['a', 'b']", "['b' 'c']", "[]"], {"a": 1, "b": 2, "c": 1}),
        (["1,2,3", "2"], {"1": 1, "2": 2, "3": 1}),
        (["[0, 1, 1]", "[0, 0, 1]"], {"1": 1, "2": 2}),
        (["a", "a;c", "b", "b;d"], {"a": 2, "b": 2, "c": 1, "d": 1}),
        (["Arts, Culture", "Sport", "Sport"], None),
    ],
)
def test_cells_with_several_labels(read, cells, counts):
    data = read("text\tlabel\n" + "".join(f"a text\t{cell}\n" for cell in cells))
    assert (data.summary()["labels"] if data.layout == "multi_label" else None) == counts


def test_labels_that_never_come_alone_are_labels_too(read):
    counts = read("ml_rare.csv").summary()["labels"]
    assert (counts["billing"], counts["refund"], len(counts)) == (12, 6, 6)


@pytest.mark.parametrize(
    ("column", "reply", "task"),
    [
        ("category", "We are sorry to hear of it, {kind}.", "classification"),
        ("queue", "Thank you for writing to us.", "classification"),
        ("category", "Here is what we know of {text}.", "generation"),
    ],
)
def test_stock_replies_beside_classes_are_not_the_task(read, column, reply, task):
    rows = [(f"film number {i} was shown", "ab"[i % 2]) for i in range(12)]
    lines = [f"{text}\t{kind}\t{reply.format(text=text, kind=kind)}\n" for text, kind in rows]
    data = read(f"text\t{column}\tresponse\n" + "".join(lines))
    assert data.layout == task
    assert data.how["label"] == ("response" if task == "generation" else column)


def test_fasttext_rows_with_several_labels(read):
    data = read("__label__a __label__b one text\n__label__b another\n", "train.txt")
    assert [(row.text, data.labels_of(row)) for row in data.examples] == [
        ("one text", ["a", "b"]),
        ("another", ["b"]),
    ]


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        (lambda: "farrow.xlsx", "No row .* has both"),
        (lambda: "newlines.csv.gz", "200 times its size"),
        (lambda: "styled.xlsx", "1000 rows"),
        (lambda: f"a b c,0{',7' * 5000}\n" * 4, "At most 4,096 columns"),
        (lambda: f"{'a' * 30_000}!,b c\n" * 3, "3 rows"),
        (lambda: gzip.compress(b"a,1\n" * 10**6), "200 times its size"),
        (lambda: "".join(f'{{"k{i % 4000}":1}}\n' for i in range(5000)), "few rows have"),
        (lambda: parquet(pd.DataFrame({"text": pd.Categorical(["a" * 10**5] * 200)})), "200 times"),
    ],
    ids=range(8),
)
def test_a_small_file_is_cheap(read, content, outcome):
    content = content()
    start = time.process_time()
    tracemalloc.start()
    try:
        result = f"{len(read(content).examples)} rows"
    except DataError as error:
        result = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert re.search(outcome, result)
    assert time.process_time() - start < 5
    assert peak < 100e6
