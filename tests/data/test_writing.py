"""A table that is written again keeps its names, its cells and their types."""

import csv
import datetime
import decimal
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from arpo.data import RowReader, _stream, table_writer
from arpo.errors import ArpoWarning
from tests.data.test_cases import CASES
from tests.data.test_formats import spreadsheet

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
ANSWER = {"label": "good", "probability": 0.5}
DAY = datetime.datetime(2026, 3, 1, 9, 30)


@pytest.fixture
def rewrite(tmp_path):
    def run(source, kind):
        out = tmp_path / f"out.{kind}"
        with table_writer(out) as write:
            for table, rows in RowReader().streamed(source):
                write(table, [ANSWER] * len(rows))
        return out

    return run


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n")[:-1]]


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def sheet_rows(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def parquet_rows(path):
    return pyarrow.parquet.read_table(path).to_pylist()


def test_json_keeps_its_types_in_every_format(rewrite):
    source = CASES / "nested.jsonl"
    records = [record | ANSWER for record in json_lines(source)]
    assert json_lines(rewrite(source, "jsonl")) == records
    assert '"ok": true, "p": 1.10' in rewrite(source, "jsonl").read_text()
    absent = dict.fromkeys(("meta", "x", "ok", "p", "late"))
    assert parquet_rows(rewrite(source, "parquet")) == [absent | record for record in records]
    nested = '{"a": [1, 2]}'
    assert sheet_rows(rewrite(source, "xlsx"))[1][:6] == [1, "great", nested, None, True, 1.1]
    assert csv_rows(rewrite(source, "csv"))[1][:6] == ["1", "great", nested, "", "true", "1.10"]


def test_a_late_record_may_add_fields_and_widen_types(rewrite, saved, monkeypatch):
    monkeypatch.setattr(_stream, "BLOCK_BYTES", 200)
    early = {"text": "fine", "note": None, "price": 1, "code": 7, "meta": {"a": 1}, "empty": {}}
    late = {"Text": "dull", "note": 3, "price": 1.5, "code": "x", "meta": {"b": "c"}, "label": 0}
    source = saved("in.jsonl", "".join(json.dumps(row) + "\n" for row in [early] * 6 + [late]))
    answer = {"predicted_label": "good", "probability": 0.5}
    assert json_lines(rewrite(source, "jsonl")) == [early | ANSWER] * 6 + [late | answer]
    with pytest.warns(ArpoWarning, match=r"left out the field\(s\) \['label'\]"):
        rows = parquet_rows(rewrite(source, "parquet"))
    assert [list(row.values())[:6] for row in (rows[0], rows[-1])] == [
        ["fine", None, 1.0, "7", {"a": 1, "b": None}, "{}"],
        ["dull", 3, 1.5, "x", {"a": None, "b": "c"}, None],
    ]


def test_what_a_format_cannot_hold_becomes_text_and_loses_nothing(rewrite, saved):
    records = [{"text": "a \ud83d", "id": 2**70 + 1, "mixed": True}, {"text": "b", "mixed": 1.5}]
    source = saved("in.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    assert json_lines(rewrite(source, "jsonl")) == [record | ANSWER for record in records]
    first = ["a \ufffd", str(2**70 + 1)]
    assert list(parquet_rows(rewrite(source, "parquet"))[0].values())[:3] == [*first, "true"]
    assert sheet_rows(rewrite(source, "xlsx"))[1][:3] == [*first, True]


def test_parquet_keeps_its_schema(rewrite, tmp_path):
    columns = {
        "text": pyarrow.array(["fine", None], pyarrow.large_string()),
        "stars": pyarrow.array([None, 4], pyarrow.int8()),
        "when": pyarrow.array([DAY, None], pyarrow.timestamp("ms")),
        "price": [decimal.Decimal("1.10"), None],
        "shop": pyarrow.array(["a", "b"]).dictionary_encode(),
        "tags": [["x"], []],
    }
    source = tmp_path / "in.parquet"
    pyarrow.parquet.write_table(pyarrow.concat_tables([pyarrow.table(columns)] * 1100), source)
    before = pyarrow.parquet.read_table(source)
    after = pyarrow.parquet.read_table(rewrite(source, "parquet")).drop_columns(list(ANSWER))
    assert (after.schema, after.to_pylist()) == (before.schema, before.to_pylist())
    first = {"text": "fine", "stars": None, "when": str(DAY), "price": 1.1, "shop": "a"}
    assert json_lines(rewrite(source, "jsonl"))[0] == first | {"tags": ["x"]} | ANSWER


def test_a_sheet_keeps_its_types(rewrite, saved):
    rows = [
        ["text", "id", "when", "ok", "took", "zip"],
        [" fine", 1, DAY, True, datetime.timedelta(hours=30), "007"],
        ["dull", 2.5, None, False, None, None],
    ]
    source = saved("in.xlsx", spreadsheet(one=rows))
    assert [row[:6] for row in sheet_rows(rewrite(source, "xlsx"))] == rows
    assert [list(row.values())[:6] for row in parquet_rows(rewrite(source, "parquet"))] == rows[1:]


def test_columns_of_one_name_stay_so_where_the_format_allows(rewrite):
    source = CASES / "dupcols.csv"
    names = [*csv_rows(source)[0], "predicted_label", "predicted_probability"]
    assert csv_rows(rewrite(source, "csv"))[0] == sheet_rows(rewrite(source, "xlsx"))[0] == names
    with pytest.warns(ArpoWarning, match="two columns named 'note', so one is 'note_'"):
        (record,) = json_lines(rewrite(source, "jsonl"))
    assert (record["note"], record["note_"]) == ("a", "b")


def test_spaces_around_a_cell_stay(rewrite, saved):
    source = saved("in.csv", 'id, text , note\n 1,  fine film ,"a, b"\n2,dull,   \n')
    assert [row[:3] for row in csv_rows(rewrite(source, "csv"))] == csv_rows(source)
