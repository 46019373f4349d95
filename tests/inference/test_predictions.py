import datasets
import openpyxl
import pandas as pd
import pytest

import arpo
from arpo.errors import ArpoWarning, DataError, InputError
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
    with pytest.warns(ArpoWarning, match="put ' before 2 cell"):
        model.predict_file(file, out := file.with_name("answers.csv"))
    table = pd.read_csv(out, dtype=str)
    assert (list(table.id), list(table.text)) == (
        list(TABLE.id),
        [TEXTS[0], f"'{TEXTS[1]}", f"'{TEXTS[2]}"],
    )


def test_a_failure_loses_nothing(model, file, toy_run):
    before = file.read_bytes()
    with pytest.raises(DataError, match="the file that is being read"):
        model.predict_file(file, file)
    with pytest.raises(DataError, match="Cannot read"):
        model.predict_file(file.with_name("absent.csv"), file)
    assert ([own.name for own in file.parent.iterdir()], file.read_bytes()) == (["new.csv"], before)
    assert "Did you mean '.xlsx'" in command("predict", toy_run.path, file, "--out", "a.xls").stderr


def test_predict_takes_what_fit_takes(model, file):
    want, labelled = model.predict(TEXTS), [(text, "Good") for text in TEXTS]
    forms = [file, str(file), [file], TABLE, TABLE.text, TABLE.text.to_numpy(), labelled]
    forms += [{"a": TABLE[:1], "b": TABLE[1:]}, datasets.Dataset.from_pandas(TABLE)]
    assert [model.predict(own) for own in forms] == [want] * len(forms)
    with pytest.raises(InputError, match="must be a str"):
        model.predict([("one text", "and another")])


def test_a_huge_text_is_read_as_its_start_is(model):
    start = "plot was great " * 100
    assert model.predict_proba([start + "dull " * 800_000]).equal(model.predict_proba([start]))
    assert model._predictor.task.tokeniser._remembered_tokens < 20_000
