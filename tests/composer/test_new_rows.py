"""`predict` and `evaluate` start from how the training files were read."""

import dataclasses
import errno
import io
import json
import sys

import pandas as pd
import pytest
import typer

import arpo
from arpo.cli import _using
from arpo.data import RowReader
from arpo.errors import ArpoWarning
from tests.cli.test_commands import arpo as command
from tests.data.test_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
FIRST = "A moving story, beautifully told."


def trained_on(source, settings=None, *, readings=True):
    """What `load` builds from a run's config and manifest."""
    job = arpo.compose({"data.source": str(source), "out": "unused"} | (settings or {}))
    stored = json.loads(json.dumps(job._pipeline._specs["main"].reader))
    if not readings:  # as a run of format 1 has it
        stored["readings"] = [{key: getattr(job.config.data, key) for key in ("text", "label")}]
    return RowReader.from_config(stored)


def texts(rows, path, *overrides):
    return [row.text for _, chunk in rows.streamed(path, overrides) for row in chunk]


@pytest.fixture
def write(tmp_path):
    def run(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return run


@pytest.fixture(scope="module")
def fitted(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("signs") / "run"
    keys = ("train.steps=1", "evaluation.probes=false", "evaluation.attack_sources=false")
    result = command(
        "fit", "--source", CASES / "pm.csv", "--model", tiny_model, "--out", out, *keys
    )
    return out, result.stderr


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("id_unknown.csv", 12, FIRST),
        ("name_unknown.xlsx", 12, FIRST),
        ("yesno.txt", 4, "Yes, I loved it"),
        ("thanks.txt", 4, "The room was dirty, sadly"),
        ("one_col_blank.csv", 3, "a fine film"),
        ("qnl_onecol.tsv", 3, "a fine film\nsecond line"),
        ("fasttext.txt", 8, "the parcel number 0 came"),
    ],
)
def test_each_row_gives_one_whole_text(name, count, first):
    found = texts(trained_on(CASES / "pm.csv"), CASES / name)
    assert (len(found), found[0]) == (count, first)


def test_field_names_that_differ_in_case_are_one():
    found = texts(trained_on(CASES / "pm.csv"), CASES / "case.jsonl")
    assert found == ["a fine film", "a poor film"]


def test_prose_is_not_split_even_where_it_starts_with_the_runs_labels(write):
    source = write("train.txt", "".join(f"yes,row {i} is\nno,row {i} is not\n" for i in range(9)))
    rows = trained_on(source)
    assert texts(rows, CASES / "yesno.txt")[1] == "No, it broke after a week"
    assert texts(rows, source)[0] == "row 0 is"
    assert texts(rows, source, "data.delimiter=none")[0] == "yes,row 0 is"


@pytest.mark.parametrize("readings", [True, False])
def test_the_runs_columns_win_over_detection(write, readings):
    body = "".join(f"t{i},a longer text {i},{'ab'[i % 2]},{i % 2}\n" for i in range(12))
    settings = {"data.text": "title", "data.label": "shelf"}
    source = write("train.csv", f"title,text,shelf,label\n{body}")
    rows = trained_on(source, settings, readings=readings)
    assert texts(rows, write("new.csv", "text,Title\nsome long text here,hello\n")) == ["hello"]
    assert texts(rows, write("one.txt", "title\nhello\n")) == ["hello"]
    assert [row.label for row in rows.labelled(source)[:2]] == ["a", "b"]


def test_a_header_that_was_detected_is_known_again(write):
    rows = trained_on(CASES / "long_header.csv")
    assert texts(rows, write("new.csv", "What did you think of the film?\nfine\n")) == ["fine"]


def test_column_numbers_hold_only_for_a_file_of_the_same_kind(write):
    body = "".join(f"t{i}\ta longer text {i}\t{i % 2}\n" for i in range(12))
    rows = trained_on(write("train.tsv", body), {"data.text": "0", "data.label": "2"})
    assert texts(rows, write("same.tsv", "hello\tsome long text\t1\n")) == ["hello"]
    assert texts(rows, write("ids.tsv", "7\tsome long text\n")) == ["some long text"]


def test_what_meant_no_label_still_does(write):
    body = "".join(f"row {i},{i % 2}\n" for i in range(20))
    rows = trained_on(write("train.csv", f"text,label\n{body}x,-1\n"), {"data.no_label": [-1]})
    rows = dataclasses.replace(rows, no_label=None)  # as in a run that took the mark for granted
    for content in ("a,1\nb,-1\n", "a,1\nb,-1\nc,0\n"):
        found = rows.labelled(write("new.csv", f"text,label\n{content}"), ())
        assert "b" not in [row.text for row in found]


def test_a_late_byte_still_settles_the_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr("arpo.data._stream.BLOCK_BYTES", 64)
    (tmp_path / "new.txt").write_bytes(b"plain text\n" * 40 + b"caf\xe9\n")
    with pytest.warns(ArpoWarning, match="line 41"):
        assert texts(trained_on(CASES / "pm.csv"), tmp_path / "new.txt")[-1] == "café"


def test_lists_of_labels_make_a_multi_label_task_and_inspect_shows_them():
    assert trained_on(CASES / "label_lists.jsonl").layout == "multi_label"
    summary = json.loads(command("inspect", CASES / "label_lists.jsonl", "--json").stdout)
    assert summary["first_rows"][1]["label"] == ["late", "rude"]


def test_fit_says_its_columns_and_the_run_knows_that_minus_one_is_a_class(fitted):
    run, said = fitted
    assert "classification, with text from column 'text', label from column 'label'" in said
    assert arpo.load(run).evaluate(CASES / "neg.csv", sample=0)["rows"] == 2


def test_a_table_in_memory_gives_an_answer_for_each_row(fitted):
    model = arpo.load(fitted[0])
    columns = {"id": [1, 2, 3], "text": ["great", "dull", "so so"]}
    frame = pd.DataFrame(columns)
    want = model.predict_proba(columns["text"])
    for rows in (frame, columns, frame.to_dict("records"), frame.text):
        assert model.predict_proba(rows).equal(want)


def test_a_full_disk_is_a_message(fitted, monkeypatch, capsys):
    class Full(io.StringIO):
        def flush(self):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Full())
        with pytest.raises(typer.Exit) as stop:
            _using.predict(fitted[0], CASES / "yesno.txt")
    assert stop.value.exit_code == 2
    assert "incomplete: No space left on device" in capsys.readouterr().err
