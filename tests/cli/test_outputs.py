"""No output replaces an input, and a stranger's file needs --overwrite."""

import json
import shutil

import pytest

import arpo
from arpo.errors import InputError
from arpo.report import check_comparison
from arpo.runs import RunFolder
from tests.auditing.test_audit import LABELS, keyword
from tests.cli.test_commands import arpo as command
from tests.support import ROOT

ROWS = "text,label\nthe plot was great,Good\nthe cast was dull,Bad\n"
# How the last release began a page, with no line breaks in its head.
EARLIER_PAGE = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="viewport" '
    'content="width=device-width, initial-scale=1"><meta http-equiv="Content-Security-Policy" '
    'content="default-src &#39;none&#39;; style-src &#39;unsafe-inline&#39;; img-src data:">'
    "<title>{} \u00b7 arpo</title><style>"
)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Holds a stored run, its backbone, and t.csv."""
    shutil.copytree(ROOT / "tests/compatibility/format_2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "t.csv").write_text(ROWS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, message, *arguments):
    before = contents(folder)
    result = command(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    "page",
    ["t.csv", "run/../t.csv", "soft", "hard", "linked/metrics.json", "backbone/config.json"],
)
def test_an_audits_page_never_replaces_an_input(folder, page):
    (folder / "soft").symlink_to("t.csv")
    (folder / "hard").hardlink_to("t.csv")
    (folder / "linked").symlink_to("run")
    arguments = "audit", "run", "films.tsv" if "backbone" in page else "t.csv", "--report", page
    assert_refused(folder, "no output replaces an input", *arguments, "--overwrite")


def test_the_files_of_a_run_that_is_loaded_already_are_kept(folder):
    with pytest.raises(InputError, match="no output replaces an input"):
        arpo.audit(arpo.load("run"), "films.tsv", report="run/config.yaml", overwrite=True)


def test_a_strangers_file_is_refused_before_any_query_and_an_earlier_page_is_not(folder):
    page = folder / "run/audit.html"
    notes = folder / "notes.html"
    notes.write_text("<!doctype html>\n<title>Audit of my own \u00b7 arpo</title>")
    with pytest.raises(InputError, match="--overwrite"):
        arpo.audit(pytest.fail, "t.csv", report=notes)
    with pytest.raises(InputError, match=r"t\.csv is not a folder"):
        arpo.audit(pytest.fail, "t.csv", report="t.csv/audit.html")
    page.write_text(EARLIER_PAGE.format("Audit of model"), encoding="utf-8")
    (folder / "notes.html.partial").write_text(ROWS)
    for path, overwrite in ((page, False), (notes, True), (notes, False)):
        arpo.audit(keyword, "t.csv", labels=LABELS, sample=0, report=path, overwrite=overwrite)
        assert "Audit of keyword" in path.read_text()
    assert (folder / "notes.html.partial").read_text() == ROWS


def test_report_and_select_keep_a_strangers_page(folder):
    page = folder / "run/report.html"
    page.write_text("My notes")
    assert_refused(folder, "--overwrite", "report", "run")
    assert_refused(folder, "--overwrite", "select", "run", 1)
    assert command("report", "run", "--overwrite").exit_code == 0
    page.write_text(EARLIER_PAGE.format("run"), encoding="utf-8")
    assert command("report", "run").exit_code == 0
    assert "Verdict" in page.read_text()


def test_predict_passes_on_overwrite_and_show_text(folder):
    (folder / "mine.csv").write_text(ROWS)
    arguments = "predict", "run", "t.csv", "--show-text"
    assert_refused(folder, "--overwrite", *arguments, "--out", "mine.csv")
    assert command(*arguments, "--out", "mine.csv", "--overwrite").exit_code == 0
    assert (folder / "mine.csv").read_text().count("the plot was great") == 2
    assert json.loads(command(*arguments).stdout.splitlines()[0])["read"] == "the plot was great"


@pytest.mark.parametrize("out", [".", "t.csv", "backbone"])
def test_a_run_or_an_export_takes_no_folder_that_is_in_use(folder, out):
    fit = "fit", "--source", "films.tsv", "--model", "backbone"
    assert_refused(folder, "is not empty", *fit, "--out", out)
    assert_refused(folder, "is not empty", "export", "run", "--out", out)


@pytest.mark.parametrize("name", ["comparison.json", "comparison.html"])
def test_a_comparison_replaces_only_its_own_files(folder, name):
    (folder / name).write_text(json.dumps({"seed": 1}))
    arguments = "compare", "--source", "t.csv", "--out", ".", "--config", name, "--overwrite"
    assert_refused(folder, "no output replaces an input", *arguments)
    with pytest.raises(InputError, match="--overwrite"):
        check_comparison(RunFolder(folder), [], overwrite=False)
    check_comparison(RunFolder(folder), [], overwrite=True)
    (folder / "comparison.json").write_text(json.dumps({"baseline": "", "table": {}, "runs": []}))
    (folder / "comparison.html").write_text(EARLIER_PAGE.format("both"), encoding="utf-8")
    check_comparison(RunFolder(folder), [], overwrite=False)


def test_a_comparison_keeps_its_data_and_a_strangers_file(folder):
    rows = [line.split("\t") for line in (folder / "films.tsv").read_text().splitlines()]
    records = [{"text": text, "label": label} for text, label in rows]
    (folder / "comparison.json").write_text(json.dumps(records))
    arguments = "compare", "--model", "backbone", "--source", "films.tsv", "--out", ".", "--target"
    assert_refused(folder, "--overwrite", *arguments, "gadgets.tsv")
    assert_refused(folder, "is the input", *arguments, "comparison.json", "--overwrite")
