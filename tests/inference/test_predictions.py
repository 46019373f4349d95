import json
import shutil
import warnings

import datasets
import openpyxl
import pandas as pd
import pytest

import arpo
from arpo.errors import ArpoWarning, DataError, InputError
from arpo.spelling import Respeller
from arpo.types import Example
from tests.cli.test_commands import arpo as command

TEXTS = [
    "plot cast script was great",
    '=HYPERLINK("x") cable screen is dull',
    "-a\x0b_x0041_ great",
]
TABLE = pd.DataFrame({"id": ["007", "-3", "x"], "text": TEXTS, "label": ["Bad", "Bad", ""]})


@pytest.fixture(scope="module")
def model(toy_run):
    return arpo.load(toy_run)


@pytest.fixture
def file(tmp_path):
    TABLE.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "xlsx"])
def test_the_inputs_columns_come_back_as_they_were(model, file, kind):
    out = file.with_name(f"answers.{kind}")
    assert model.predict_file(file, out) == 3
    table = arpo.data.read_table(out, arpo.data.ReadOptions())
    assert table.columns == ["id", "text", "label", "predicted_label", "probability"]
    assert [row[:3] for row in table.rows] == TABLE.to_numpy().tolist()
    assert table.cells(3) == model.predict(TEXTS)
    assert list(map(float, table.cells(4))) == pytest.approx(
        model.predict_proba(TEXTS).amax(1), abs=1e-5
    )
    if kind == "xlsx":
        assert {cell.data_type for cell in openpyxl.load_workbook(out).active["B"]} == {"s"}


def test_a_csv_holds_no_formula_and_keeps_its_numbers(model, file):
    out = file.with_name("answers.csv")
    with pytest.warns(ArpoWarning, match="put ' before 2 cell"):
        model.predict_file(file, out)
    table = pd.read_csv(out, dtype=str)
    assert list(table.id) == list(TABLE.id)
    assert list(table.text) == [TEXTS[0], f"'{TEXTS[1]}", f"'{TEXTS[2]}"]


def test_a_failure_loses_nothing(model, file, toy_run):
    before = file.read_bytes()
    with pytest.raises(DataError, match="is the input"):
        model.predict_file(file, file)
    with pytest.raises(DataError, match="Cannot read"):
        model.predict_file(file.with_name("absent.csv"), file, overwrite=True)
    assert [path.name for path in file.parent.iterdir()] == ["new.csv"]
    assert file.read_bytes() == before
    assert "Did you mean '.xlsx'" in command("predict", toy_run.path, file, "--out", "a.xls").stderr


def test_only_our_own_unchanged_answers_are_replaced_unasked(model, file):
    out = file.with_name("answers.csv")
    assert model.predict_file(file, out) == model.predict_file(file, out) == 3
    copy = shutil.copy(out, file.with_name("kept.csv"))
    out.write_text(out.read_text().replace("007", "008"))
    for users in (copy, out):
        before = users.read_bytes()
        with pytest.raises(DataError, match=r"--overwrite.*overwrite=True"):
            model.predict_file(file.with_name("never read.csv"), users)
        assert users.read_bytes() == before
    model.predict_file(file, out, overwrite=True)
    assert out.read_bytes() == copy.read_bytes()


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_no_input_is_replaced_even_with_overwrite(toy_run, file, tmp_path, link):
    run = shutil.copytree(toy_run.path, tmp_path / "run")
    (run / "log.jsonl").write_text("{}\n")
    getattr(tmp_path / "same.csv", link)(file)
    getattr(tmp_path / "log.jsonl", link)(run / "log.jsonl")
    model = arpo.load(run)
    for out in (tmp_path / "same.csv", tmp_path / "log.jsonl", run / "log.jsonl"):
        before = out.read_bytes()
        with pytest.raises(DataError, match=r"is the input|belongs to"):
            model.predict_file(file, out, overwrite=True)
        assert out.read_bytes() == before
    for _ in range(2):
        assert model.predict_file(file, run / "answers.jsonl") == 3


def test_the_text_that_was_read_is_shown_and_respelt_once(model, tmp_path, monkeypatch):
    seen = []

    class Mender(Respeller):
        def __init__(self):
            pass

        def __call__(self, rows):
            seen.extend(rows)
            return [Example(row.text.replace("graet", "great")) for row in rows]

    want = model.predict_proba(["plot was great"]).max().item()
    monkeypatch.setitem(model.model.respellers, "main", Mender())
    (tmp_path / "new.txt").write_text("plot was graet\n")
    model.predict_file(tmp_path / "new.txt", tmp_path / "out.jsonl", show_text=True)
    written = json.loads((tmp_path / "out.jsonl").read_text())
    assert (written["text"], written["read"], len(seen)) == ("plot was graet", "plot was great", 1)
    assert written["probability"] == pytest.approx(want, abs=1e-5)
    (shown,) = model.records(tmp_path / "new.txt", (), show_text=True)
    (hidden,) = model.records(tmp_path / "new.txt", ())
    assert shown == hidden | {"read": "plot was great"}
    assert "read" not in hidden


def test_cut_rows_are_counted_in_python_and_over_all_blocks(model, tmp_path, monkeypatch):
    texts = ["plot was great"] * 20 + ["dull " * 600, "plot was dull"] * 2
    (tmp_path / "new.txt").write_text("\n".join(texts))
    monkeypatch.setattr("arpo.data._stream.BLOCK_BYTES", 64)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(texts)
        model.predict_proba(texts)
        model.predict_file(tmp_path / "new.txt", tmp_path / "out.csv")
        list(model.records(tmp_path / "new.txt", ()))
    assert [str(notice.message)[:20] for notice in caught] == ["2 of 24 rows are cut"] * 4


@pytest.mark.parametrize(
    "rows",
    [{"a": "I love it"}, {"row 1": "I love it"}, {0: "I love it"}, {"text": {"a b": "I love it"}}],
)
def test_the_keys_of_a_dict_of_texts_are_not_classified(model, rows):
    with pytest.raises(InputError, match=r"list\(rows.values\(\)\)"):
        model.predict_proba(rows)


def test_half_a_surrogate_pair_is_answered_as_in_a_file(model, tmp_path):
    text = "plot was great \ud83d"
    (tmp_path / "new.jsonl").write_text(json.dumps({"text": text}))
    want = model.predict_proba(tmp_path / "new.jsonl")
    for rows in ([text], [Example(text)], [(text, "Good")], [{"text": text}]):
        assert model.predict_proba(rows).equal(want)


def test_predict_takes_what_fit_takes(model, file):
    want = model.predict(TEXTS)
    labelled = [(text, "Good") for text in TEXTS]
    forms = [file, str(file), [file], TABLE, TABLE.text, TABLE.text.to_numpy(), labelled]
    forms += [{"a": TABLE[:1], "b": TABLE[1:]}, datasets.Dataset.from_pandas(TABLE)]
    assert [model.predict(form) for form in forms] == [want] * len(forms)
    with pytest.raises(InputError, match="must be a str"):
        model.predict([("one text", "and another")])


def test_a_huge_text_is_read_as_its_ends_are(model):
    start = "plot was great " * 100
    huge = start + "dull " * 800_000
    short = start + "dull " * 100
    assert model.predict_proba([huge]).equal(model.predict_proba([short]))
    assert model.predictor.task.tokeniser._remembered_tokens < 20_000
