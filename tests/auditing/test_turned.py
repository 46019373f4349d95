"""The table of turned rows."""

import json

import pytest

import arpo
from arpo.data import ReadOptions, read_file
from arpo.errors import ArpoError, DataWarning
from tests.auditing.test_audit import LABELS, keyword
from tests.auditing.test_checks import audited, reads_negation, statements
from tests.cli.test_commands import arpo as command

pytestmark = pytest.mark.filterwarnings("ignore:.*took 'text' as the text, and not 'original'")


def records(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def test_just_the_texts_that_turned_a_right_answer_are_written(tmp_path):
    def model(texts):
        return reads_negation([text if "Anne" in text else "" for text in texts])

    rows = [*statements("for Anne "), ("for Anne the pool was lovely", "Good")]
    file = tmp_path / "turned.jsonl"
    scores = audited(model, rows, sample=21, turned=file)
    written = records(file)
    assert scores.pop("turned_rows") == len(written) == len({row["text"] for row in written})
    assert scores == audited(model, rows, sample=21)
    for row in written:
        before, after = (LABELS[p > 0.5] for p in model([row["original"], row["text"]]))
        assert dict(rows)[row["original"]] == row["label"] == before != after == row["predicted"]
    attacks = {row["attack"] for row in written}
    assert {"names", "typo_search"} < attacks <= {"names", "typo_search", *scores["attacks"]}
    lost = {row["original"] for row in written if row["attack"] in scores["attacks"]}
    assert len(lost) == round(21 * (scores["accuracy"] - scores["robust_accuracy"]))


@pytest.mark.filterwarnings("ignore:.*a spreadsheet would run")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("kind", ["single", "pairs", "multi_label"])
def test_every_format_is_read_back_with_no_option(tmp_path, suffix, kind):
    class Model:
        classes_ = LABELS
        multilabel_ = kind == "multi_label"

        def predict_proba(self, texts):
            joined = [" ".join(text) if kind == "pairs" else text for text in texts]
            return [[0.9 if self.multilabel_ else bad, good] for bad, good in keyword(joined)]

    rows = [{"text": '=1+1, a "great" and great\tplot', "label": "Good"}]
    if kind == "pairs":
        rows = [{"premise": "=1+1, we saw it", "hypothesis": "a great plot", "label": "Good"}]
    if kind == "multi_label":
        rows[0]["label"] = LABELS
    for name in ("exact.jsonl", f"turned.{suffix}"):
        arpo.audit(Model(), rows, sample=0, turned=tmp_path / name)
    file = read_file(tmp_path / f"turned.{suffix}", ReadOptions())
    mark = "'" if suffix in ("csv", "tsv") else ""
    read = [(row.text, row.pair, file.labels_of(row)) for row in file.examples]
    exact = records(tmp_path / "exact.jsonl")
    assert read == [(mark + row["text"], row.get("text_pair"), rows[0]["label"]) for row in exact]


def test_the_command_writes_rows_that_fit_trains_on(toy_run, toy_files, tiny_model, tmp_path):
    file = tmp_path / "turned.csv"
    result = command(
        "audit", toy_run.path, toy_files[0], "--sample=0", "--rows=24", "--turned", file
    )
    turned = read_file(file, ReadOptions())
    assert f"Wrote {len(turned.examples)} turned rows" in result.stdout
    sources = ["--source", toy_files[0], "--source", file]
    options = ["--model", tiny_model, "--method=head", "evaluation.suite_rows=0"]
    result = command("fit", *sources, "--out", tmp_path / "run", *options)
    assert result.exit_code == 0, result.stderr
    assert arpo.load(tmp_path / "run").labels == LABELS


def test_an_input_or_a_strangers_file_is_kept_before_any_query(tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("text,label\ngreat plot,Good\ndull cast,Bad\n")
    notes = tmp_path / "notes.csv"
    notes.write_text("mine")
    for options, message in [
        ({"turned": data, "overwrite": True}, "no output replaces an input"),
        ({"turned": notes}, "--overwrite"),
        ({"turned": tmp_path / "a.txt"}, "kind of file"),
        ({"turned": tmp_path / "a.csv", "report": tmp_path / "a.csv"}, "both a report and a table"),
    ]:
        with pytest.raises(ArpoError, match=message):
            arpo.audit(pytest.fail, data, **options)
    assert notes.read_text() == "mine"
    for overwrite in (True, False):  # the second time, the file is ours
        audited(keyword, data, turned=notes, overwrite=overwrite)
    assert "great plot" in notes.read_text()


def test_a_label_that_csv_would_alter_is_refused(tmp_path):
    rows = [("great", "+ve"), ("dull", "-ve")]
    with pytest.raises(ArpoError, match=r"'-ve' would gain.*\.jsonl"):
        audited(keyword, rows, labels=["-ve", "+ve"], turned=tmp_path / "turned.csv")


def test_no_turned_row_writes_no_file(tmp_path):
    with pytest.warns(DataWarning, match="was not written"):
        scores = audited(keyword, [("dull", "Bad")], turned=tmp_path / "turned.csv")
    assert scores["turned_rows"] == 0
    assert not list(tmp_path.iterdir())
