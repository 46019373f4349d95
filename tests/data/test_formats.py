"""Binary files, rows in memory, other tasks' layouts, limits and streaming."""

import gzip
import io
import json
import tracemalloc

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from arpo.data import _limits, _stream
from arpo.data._reader import examples_and_how, read_file
from arpo.data._records import InMemory, as_sources
from arpo.data._table import ReadOptions
from arpo.errors import DataError
from arpo.types import Example
from tests.data.test_reader import RECORDS, ROWS, written

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
FRAME = pd.DataFrame([*RECORDS, {"text": "no label", "label": None}])
DATASET = datasets.Dataset.from_dict(
    {"text": list(FRAME.text), "label": [1, 0, 0, 1, -1]},
    datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"])
    ),
)
SEEDED = settings(max_examples=100, deadline=None, derandomize=True, database=None)


def spreadsheet(**sheets):
    book = openpyxl.Workbook()
    file = io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def parquet(table):
    file = io.BytesIO()
    table.to_parquet(file)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def run(content, name="data", **options):
        if not isinstance(content, bytes | str):
            content = "\n".join(map(json.dumps, content))
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(tmp_path / name, ReadOptions(**options))

    return run


def pairs(data):
    return [(row.text, row.label) for row in data.examples]


@pytest.mark.parametrize(
    "content",
    [
        lambda: parquet(FRAME),
        lambda: parquet(DATASET),
        lambda: gzip.compress(parquet(FRAME)),
        lambda: spreadsheet(one=ROWS),
        lambda: spreadsheet(
            one=[[], [None, "March"], [None, "Label", "TEXT"], [], *([None, b, a] for a, b in ROWS)]
        ),
    ],
)
def test_binary_files_read_as_text_files_do(read, content):
    assert pairs(read(content())) == ROWS


def test_sheets_are_chosen_by_name_and_numbers_are_labels(read):
    content = spreadsheet(train=[("good", 1), ("bad", 0.0), ("fine", 1.0)], test=ROWS)
    with pytest.raises(DataError, match=r"train \(3 rows\), test \(4 rows\).*data\.section"):
        read(content)
    assert pairs(read(content, section="train")) == [("good", "1"), ("bad", "0"), ("fine", "1")]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        RECORDS,
        FRAME,
        DATASET,
        FRAME.to_dict("list"),
        [Example(*row) for row in ROWS],
        [FRAME],
    ],
    ids=range(7),
)
def test_rows_in_memory_read_alike(rows):
    (source,) = as_sources(rows, "source")
    assert pairs(read_file(source, ReadOptions())) == ROWS


def test_half_a_surrogate_pair_reads_as_it_does_in_a_file(read):
    (source,) = as_sources([Example("fine \ud83d", "a\ud83d", template="Q: {text}")], "source")
    in_memory = read_file(source, ReadOptions())
    in_file = read([{"text": "fine \ud83d", "label": "a\ud83d"}])
    assert pairs(in_memory) == pairs(in_file) == [("fine \ufffd", "a\ufffd")]
    assert in_memory.examples[0].template == "Q: {text}"


@pytest.mark.parametrize(
    "content",
    [
        [{"question": "q", "choices": ["x", "y", "z"], "label": label} for label in (2, 0)],
        [{"question": "q", "choices": ["x", "y", "z"], "answer": label} for label in (3, 1)],
        [{"question": "q", "choices": {"text": ["x", "y", "z"]}, "answerKey": key} for key in "CA"],
        "Question,A,B,C,D,Answer\nq,x,y,z,,Z\nq,x,y,z,,x\n",
        "answer,C,B,A,question\nC,z,y,x,q\nA,z,y,x,q\n",
    ],
    ids=range(5),
)
def test_a_choice_is_named_by_position_letter_or_text(read, content):
    assert [(row.choices, row.label) for row in read(content).examples] == [
        (("x", "y", "z"), label) for label in "20"
    ]


@pytest.mark.parametrize(
    "answers",
    [
        {"answers": [{"text": "red", "answer_start": 11}]},
        {"answers": {"text": ["red"], "answer_start": [11]}},
        {"answers": {"text": ["red"], "answer_start": 11}},
        {"answers": ["RED"], "detected_answers": [{"text": "RED", "char_spans": [[11, 13]]}]},
    ],
)
def test_an_answer_keeps_its_place_among_its_like(read, answers):
    passage = {"context": "red, and a red rose"}
    flat = [passage | {"question": "q"} | answers] * 2
    nested = [
        {"header": {}},
        passage | {"qas": [{"question": "q"} | answers, {"question": "?", "answers": []}]},
    ]
    in_memory = read_file(InMemory("rows", flat), ReadOptions())
    for data in (read(flat), read(nested), in_memory):
        row = data.examples[-1]
        assert (row.text, row.label, row.occurrence, row.protected) == ("q", "red", 1, ("red",))


def test_decimals_are_regression_and_whole_numbers_only_if_asked(read):
    decimals = read("text;score\n" + "".join(f"row {i};{i - 1},5\n" for i in range(12)))
    assert (decimals.layout, decimals.examples[0].label) == ("regression", "-1.5")
    whole = "text,label\n" + "".join(f"row {i},{i - 1}\n" for i in range(12))
    assert read(whole).layout == "classification"
    assert len(read(whole, layout="regression").examples) == 12


@pytest.mark.parametrize(
    ("name", "layout", "rows"),
    [
        ("xquad_en/xquad.en.json", "extractive_qa", 1190),
        ("mrqa_sample/NewsQA_sample.jsonl", "extractive_qa", 17),
        ("gsm8k/test.jsonl", "generation", 1319),
        ("humaneval/HumanEval.jsonl.gz", "code", 164),
        ("boolq/dev.jsonl", "classification", 3270),
    ],
)
def test_real_files_name_their_task(shared, name, layout, rows):
    data = read_file(shared / name, ReadOptions())
    assert (data.layout, len(data.examples)) == (layout, rows)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            lambda: [{"question": "q", "choices": ["x", "y", "z"], "label": 1}],
            {},
            "from 0 or by a position from 1",
        ),
        (lambda: "text\tscore\na\t1,500\n", {"layout": "regression"}, "thousands or a decimal"),
        (lambda: "text,score\na,n/a\n" + "".join(f"b,{i}.5\n" for i in range(11)), {}, "is 'n/a'"),
        (lambda: parquet(FRAME)[:-9], {}, "does not read as Parquet"),
        (lambda: b"\xd0\xcf\x11\xe0", {}, "Save it as .xlsx"),
        (lambda: "[" * 10**5, {"name": "a.json"}, "nested too deeply"),
        (lambda: f"text,label\n{'a' * 2**22},1\n", {}, "line 2 has over"),
        (lambda: [{f"key{i}": 1} for i in range(5000)], {}, "At most 4,096 columns"),
    ],
    ids=range(8),
)
def test_what_is_ambiguous_damaged_or_too_large_is_refused(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content(), **options)


@pytest.mark.parametrize(
    "pack",
    [lambda text: gzip.compress(text.encode()), lambda text: spreadsheet(a=[[text[:30_000]]] * 99)],
)
def test_the_size_limit_counts_bytes_after_decompression(read, monkeypatch, pack):
    monkeypatch.setattr(_limits, "MOST_BYTES", 2**15)
    with pytest.raises(DataError, match="the most that is read"):
        read(pack("a" * 2**20))


@SEEDED
@given(
    st.lists(
        st.sampled_from(
            [*'ab1,;\t|"\n\r[]{}:\0', "text", "label", "\xff\xfe", "choices", "qas", "PAR1"]
        ),
        max_size=40,
    )
)
def test_any_bytes_give_rows_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "noise"
    path.write_bytes("".join(pieces).encode("latin-1"))
    try:
        outcome = read_file(path, ReadOptions()).examples[0].label
    except DataError as error:
        outcome = str(path) in str(error)
    assert outcome


def streamed(path, options):
    """Yields the texts of each block."""
    for table in _stream.stream_tables(path, options, pairs=None):
        if table.rows:
            examples, _ = examples_and_how(table, ReadOptions(), path, labelled=False, pairs=None)
            yield [row.text for row in examples]


@SEEDED
@given(
    texts=st.lists(
        st.text('ab ,;\t"\né', max_size=12).map(lambda text: f"x{text}y"), min_size=9, max_size=30
    ),
    form=st.sampled_from([",", "\t", ";", "jsonl"]),
    encoding=st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_a_file_in_blocks_reads_as_it_does_whole(tmp_path_factory, texts, form, encoding):
    if form == "jsonl":
        content = "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    else:
        content = written([("id", "text"), *enumerate(texts)], delimiter=form)
    path = tmp_path_factory.getbasetemp() / "blocks"
    path.write_bytes(content.encode(encoding))
    # A stray letter is too little to tell a code page by.
    options = ReadOptions(encoding=encoding if encoding == "cp1252" else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_stream, "BLOCK_BYTES", 50)
        assert [text for block in streamed(path, options) for text in block] == texts


def test_streaming_holds_one_block(tmp_path, monkeypatch):
    def peak(rows):
        (tmp_path / "long.txt").write_text("a text to be labelled\n" * rows)
        tracemalloc.start()
        assert sum(map(len, streamed(tmp_path / "long.txt", ReadOptions()))) == rows
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    monkeypatch.setattr(_stream, "BLOCK_BYTES", 2**13)
    assert peak(20_000) < 1.5 * peak(2_000)
