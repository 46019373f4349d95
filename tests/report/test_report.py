"""The page, as a browser builds it."""

import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import jinja2
import numpy as np
import pytest

import arpo
from arpo.cli import _tables
from arpo.errors import RunError
from arpo.evaluation import BEFORE_SUITE, comparison_table
from arpo.report import _run, _search, figure_names, run_verdict, write_comparison, write_report
from arpo.report._templates import render
from arpo.runs import RunFolder
from tests.support import ROOT

HOSTILE = "<script>document.title='hacked'</script><img src=x onerror=alert(1)>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(html)
        self.text = re.sub(r"[ \n]+", " ", self.text)  # as a browser shows it

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def in_chromium(tmp_path):
    """The DOM of a file, in the narrowest window that chromium opens."""
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is not on the PATH")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update", "disable-sync"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    flags += ["window-size=500,800", f"user-data-dir={tmp_path / 'profile'}"]

    def built(path):
        command = [browser, *(f"--{flag}" for flag in flags), path.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=120).stdout

    return built


def stored_run(name, tmp_path):
    return shutil.copytree(ROOT / "tests/compatibility" / name / "run", tmp_path / "run")


def scored(accuracy, rows=20, **more):
    return {"metric": "accuracy", "accuracy": accuracy, "rows": rows, "majority": 0.5} | more


def test_the_verdict_compares_the_target_with_the_baseline_and_ranks_every_domain():
    attacked = {"suite": "text-v2", "robust_accuracy": 0.8, "suite_rows": 10}
    lines = run_verdict(
        {
            "target": {"hotels": scored(1.0, **attacked)},
            "source": {"films": scored(0.9), "gadgets": scored(0.95)},
            "baseline": {"target": {"hotels": scored(0.95)}},
        }
    )
    assert lines[0].endswith("is 100.0%, over 20 rows.")
    assert lines[1].startswith("That is within noise of the frozen baseline")  # one row in 20
    assert lines[3].endswith("80.0%, over a sample of 10 rows.")
    assert lines[4] == "The weakest domain is films (source): 90.0%, over 20 rows."


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_is_shown_with_or_without_repeated_rows(version, tmp_path, capsys):
    run = stored_run(f"format_{version}", tmp_path)
    metrics = json.loads((run / "metrics.json").read_text())
    name, scores = next(iter(metrics["source"].items()))
    for repeated in (0, 39):
        metrics["target"] = {name: scores | {"repeated_rows": repeated}}
        (run / "metrics.json").write_text(json.dumps(metrics))
        _tables.print_run(metrics, run)
        for text in (Page(write_report(RunFolder(run)).read_text()).text, capsys.readouterr().out):
            assert f"{scores['accuracy']:.3f}" in text
            assert (f"{repeated} of the target rows, for repeating" in text) == bool(repeated)


@pytest.mark.parametrize("before", [0.95, 0.72])
def test_a_comparison_sets_the_attacked_rows_beside_their_clean_figure(before, tmp_path):
    figures = {"accuracy": 0.72, BEFORE_SUITE: before, "text attack": 0.6, "tokens": 1}
    place = {"held_out": None, "seed": 0, "lr_factor": 1, "figures": figures}
    runs = [place | {"method": method} for method in "ab"]
    results = {"baseline": "a", "table": comparison_table(runs, "ab"), "runs": runs}
    (tmp_path / "comparison.json").write_text(json.dumps(results))
    text = Page(write_comparison(RunFolder(tmp_path)).read_text()).text
    is_sample = before != 0.72
    assert (BEFORE_SUITE in figure_names(results)) == is_sample
    assert ("clean on the attacked rows 0.950, under text attack 0.600" in text) == is_sample


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("format_3", "metrics.json", '"objectives"', '"other"', "it has no 'objectives'"),
        ("format_3", "metrics.json", '"rows": 2', '"rows": "2"', "gadgets/rows is not a whole"),
        ("format_3", "metrics.json", '"interval": [', '"interval": [0,', "does not have 2 items"),
        ("format_3", "metrics.json", ': "accuracy"', ': "auc"', "source/gadgets has no 'auc'"),
        ("format_3", "manifest.json", '"backbone": {', '"other": {', "it has no 'backbone'"),
        ("distill_2", "history.json", "[", "[null,", "0 is not a mapping"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(name, file, old, new, message, tmp_path):
    run = stored_run(name, tmp_path)
    (run / file).write_text((run / file).read_text().replace(old, new))
    with pytest.raises(RunError, match=f"{file} is damaged: .*{message}"):
        write_report(RunFolder(run))
    assert not (run / "report.html").exists()


@pytest.mark.parametrize("bug", [KeyError, TypeError, IndexError, AttributeError, ValueError])
def test_a_bug_in_a_section_is_not_called_a_damaged_folder(bug, tmp_path, monkeypatch):
    def fail(metrics):
        raise bug("a bug of ours")

    monkeypatch.setattr(_run, "run_verdict", fail)
    with pytest.raises(bug, match="a bug of ours"):
        write_report(RunFolder(stored_run("format_3", tmp_path)))


def test_a_value_that_a_template_is_not_given_is_an_error():
    with pytest.raises(jinja2.UndefinedError, match="'lines' is undefined"):
        render("shared/verdict.html", line=["A misspelt name."])


def test_a_long_name_stays_text_in_a_cell_and_in_its_tooltip():
    name = '"><img src=x>_{{ 7 * 7 }}&amp;'
    mistake = {"text": HOSTILE, "label": name, "answer": name, "probability": 0.5}
    page = Page(str(render("scores/mistakes.html", mistakes=[mistake])))
    assert f"{HOSTILE} {name} {name}" in page.text
    assert ("span", {"class": "name", "title": name}) in page.tags
    assert {"script", "img"}.isdisjoint(tag for tag, _ in page.tags)


def test_a_search_too_short_for_estimates_has_no_empty_table(toy_run):
    search = toy_run.metrics["search"] | {"effects": {}}
    assert "<table" not in _search.effect_section(search)


def test_77_long_labels_fit_a_phone(in_chromium, tmp_path):
    labels = [f"balance_not_updated_after_cheque_or_cash_deposit_{n}" for n in range(77)]
    rows = [(f"the text {word} {n}", label) for n, label in enumerate(labels) for word in "ab"]

    def model(texts):
        numbers = [int(re.search(r"[ab] (\d+)", text)[1]) + (" b " in text) for text in texts]
        return np.eye(77)[np.mod(numbers, 77)]

    path = tmp_path / "audit.html"
    arpo.audit(model, rows, labels=labels, sample=0, suite="text-v1", report=path)
    html = path.read_text()
    text = Page(html).text
    assert all(part in text for part in (*labels, "77.\u00a0", "154 rows", "It turned no row."))
    measure = """<script>
        document.body.style.width = "390px";
        for (const part of document.querySelectorAll("details")) part.open = true;
        const boxes = [...document.querySelectorAll("main, .scroll, .stacks")];
        document.title = boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length;
    </script>"""
    path.write_text(re.sub(r"<meta http-equiv[^>]*>", "", html) + measure)
    assert "<title>0</title>" in in_chromium(path)


def test_the_page_leads_with_the_answer_and_needs_nothing_else(toy_run):
    page = Page((toy_run.path / "report.html").read_text())
    scores = toy_run.metrics["target"]["hotels"]
    order = ["Verdict", f"{scores['accuracy']:.3f}", "Labels", "Confusion matrix", "Calibration"]
    order += ["Attacked examples", f"Trial {toy_run.metrics['trial'] + 1} of 5", "Pareto front"]
    order += ["Hypervolume by trial", "Task loss", "DI is the domain-invariant", "DS by label"]
    places = [page.text.index(text) for text in order]
    assert places == sorted(places)
    assert "no perturbation" in page.text
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_in_chromium_a_script_in_a_text_or_a_label_stays_text(fit, toy_files, in_chromium):
    lines = [line.split("\t") for line in toy_files[0].read_text().splitlines()]
    rows = [
        (f"{text} <script>1</script>", HOSTILE if label == "Good" else label)
        for text, label in lines
    ]
    run = fit(
        {"data.source": {HOSTILE: rows}, "data.target": [], "train.steps": 50, "method": "prompt"}
    )
    built = in_chromium(run.path / "report.html")
    page = Page(built)
    assert HOSTILE in page.text
    assert "</script>" in page.text.partition("Attacked examples")[2]
    assert {"script", "img"}.isdisjoint(tag for tag, _ in page.tags)
    assert "<title>run" in built
