import csv
import gzip
import io
import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import ArpoWarning, DataError

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
ROWS = [
    ('A "fine" café, really', "pos"),
    ("NA", "neg"),
    ("dull; slow | long", "neg"),
    ("null", "pos"),
]


@pytest.fixture
def read(tmp_path):
    def run(content, name="data.csv", labelled=True, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rows = read_file(tmp_path / name, ReadOptions(**options), labelled=labelled).examples
        return [(row.text, row.label) if labelled else row.text for row in rows]

    return run


def written(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


CLEAN = written([("text", "label"), *ROWS])
RECORDS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        written(ROWS),
        written([row[::-1] for row in ROWS], delimiter="\t"),
        written(
            [(" Label", "ID", "TEXT "), *((label, 7, text) for text, label in ROWS)], delimiter=";"
        ),
        written([("remark", "verdict"), *ROWS], delimiter="|", quoting=csv.QUOTE_ALL),
        "".join(f"{text}\t{label}\n" for text, label in ROWS),
        "Reviews for March\n,\n" + CLEAN + "\n,\n",
        "sep=,\n" + CLEAN,
        CLEAN.replace("\r\n", "\r"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        gzip.compress(CLEAN.encode(), mtime=0),
        json.dumps(RECORDS, indent=1),
        json.dumps({"data": RECORDS}),
        "\n".join(map(json.dumps, RECORDS)),
    ],
    ids=range(17),
)
def test_every_way_of_saving_reads_alike(read, content):
    assert read(content) == ROWS


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    texts=st.lists(
        st.text('ab ,;|\t"\n\x85é', min_size=1, max_size=12).map(lambda t: f"x{t}y"),
        min_size=2,
        max_size=6,
    ),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, texts, delimiter, quoting):
    rows = [(text, str(i % 2)) for i, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_bytes(
        written([("text", "label"), *rows], delimiter=delimiter, quoting=quoting).encode()
    )
    assert [(row.text, row.label) for row in read_file(path, ReadOptions()).examples] == rows


def test_spellings_of_a_label_merge_with_a_notice(read):
    with pytest.warns(ArpoWarning, match="'Positive'/'positive '"):
        rows = read("a\tPositive\nb\tpositive \nc\t1\nd\t1.0\n")
    assert [label for _, label in rows] == ["Positive", "Positive", "1", "1"]


def test_rows_with_no_label_are_counted_but_minus_one_can_be_a_class(read):
    with pytest.warns(ArpoWarning, match=r"left out 3 row\(s\) with no label"):
        assert read("text,label\na,yes\nb,\nc,-\nd,-1\ne,no\n") == [("a", "yes"), ("e", "no")]
    assert read("text,label\na,-1\nb,1\n") == [("a", "-1"), ("b", "1")]
    assert len(read("text,label\na,-1\nb,0\nc,1\n", no_label=())) == 3


def test_texts_to_predict_keep_their_commas_and_their_empty_rows(read):
    lines = ["Good phone, works well", "Bad, broke at once"]
    assert read("\n".join(lines), "new.txt", labelled=False) == lines
    assert read("id,text\n1,fine\n2,\n3,poor\n", labelled=False) == ["fine", "", "poor"]
    assert read(written(ROWS), labelled=False) == [text for text, _ in ROWS]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "has no rows"),
        ("", {"name": "data.jsonl"}, "has no rows"),
        ("just a text\nand another\n", {}, "no labels"),
        ("text,label\nfine,1\nwell, maybe,0\nok,1\n", {}, "line 3, has 3 fields"),
        ('text,label\n"open quote,1\nfine,0\n"shut, here",1\n', {}, "line 2.*data.quoting"),
        (CLEAN, {"label": "lable"}, "Did you mean 'label'"),
        ("text,label\na,-1\nb,0\nc,1\n", {}, r"data.no_label=\[\]"),
        ("one long text\ta second long one\tand a third\t1\n", {}, "Set data.text"),
        ('{"text": "a", "label": 1}\n{"text": \n', {}, "line 2"),
        (b"PK\x03\x04", {}, "Save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "Cannot read"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_in_one_way_is_refused(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("name", "rows", "labels", "pairs"),
    [
        ("uci_sentences/amazon_cells_labelled.txt", 1000, 2, False),
        ("uci_sentences/imdb_labelled.txt", 1000, 2, False),
        ("fdu_mtl/MR.task.test", 400, 2, False),
        ("fdu_mtl/dvd.task.test", 400, 2, False),
        ("rte/train.tsv", 2490, 2, True),
        ("rte/dev.tsv", 277, 2, True),
        ("rte/glue_layout_dev_half.tsv", 139, 2, True),
        ("mnli_genres/glue_layout_sample.tsv", 5, 3, True),
        ("mnli_genres/dev.jsonl", 9815, 3, True),
        ("cola/in_domain_train.tsv", 8551, 2, False),
        ("cola/out_of_domain_dev.tsv", 516, 2, False),
        ("boolq/dev.jsonl", 3270, 2, True),
    ],
)
def test_real_files(shared, name, rows, labels, pairs):
    data = read_file(shared / name, ReadOptions())
    assert (len(data.examples), len(data.labels), data.has_pairs) == (rows, labels, pairs)


def test_real_quoting_encodings_and_sections(shared):
    def texts(name):
        return "\n".join(row.text for row in read_file(shared / name, ReadOptions()).examples)

    assert '""' not in texts("rte/train.tsv")
    imdb = "uci_sentences/imdb_labelled.txt"
    assert texts(imdb).count('"') == (shared / imdb).read_bytes().count(b'"')
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert "é" in texts("fdu_mtl/MR.task.train")
    assert ["cp1252" in str(warning.message) for warning in caught] == [True]
    sizes = {"sst2": 148, "qqp": 78, "mnli": 121, "mnli-mm": 162, "qnli": 148, "rte": 81}
    for section, size in sizes.items():
        data = read_file(shared / "advglue/dev.json", ReadOptions(section=section))
        assert len(data.examples) == size


@pytest.mark.parametrize(
    "cell", ["2024-01-0{}", "1{}:30:00", "2024-01-05T10:0{}:00Z", "$1,20{}.50"]
)
def test_a_column_of_figures_is_never_guessed_to_be_the_text(cell, tmp_path):
    rows = "".join(f"{i}\t{'pos' if i % 2 else 'neg'}\t{cell.format(i)}\n" for i in range(1, 7))
    (tmp_path / "a.tsv").write_text("id\tlabel\twhen\n" + rows)
    with pytest.raises(DataError, match=r"Set data\.text"):
        read_file(tmp_path / "a.tsv", ReadOptions())
    assert len(read_file(tmp_path / "a.tsv", ReadOptions(text=("when",))).examples) == 6
