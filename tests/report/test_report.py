"""The page, as a browser builds it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

HOSTILE = "<script>document.title='hacked'</script><img src=x onerror=alert(1)>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_leads_with_the_answer_and_needs_nothing_else(toy_run):
    page = Page((toy_run.path / "report.html").read_text())
    scores = toy_run.metrics["target"]["hotels"]
    order = ["Verdict", f"{scores['accuracy']:.3f}", "Labels", "Confusion matrix", "Calibration"]
    order += ["Attacked examples", f"Trial {toy_run.metrics['trial'] + 1} of 5", "Pareto front"]
    order += ["Hypervolume by trial", "Task loss", "DI is the domain-invariant", "DS by label"]
    assert [page.text.index(text) for text in order] == sorted(
        page.text.index(text) for text in order
    )
    assert "no perturbation" in page.text
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_in_chromium_a_script_in_a_text_or_a_label_stays_text(fit, toy_files, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    lines = [line.split("\t") for line in toy_files[0].read_text().splitlines()]
    rows = [
        (f"{text} <script>1</script>", HOSTILE if label == "Good" else label)
        for text, label in lines
    ]
    run = fit(
        {"data.source": {HOSTILE: rows}, "data.target": [], "train.steps": 50, "method": "prompt"}
    )
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "dump-dom",
    ]
    flags += ["no-sandbox"] * (os.geteuid() == 0) + [f"user-data-dir={tmp_path / 'profile'}"]
    address = (run.path / "report.html").as_uri()
    built = subprocess.run(
        [browser, *(f"--{flag}" for flag in flags), address],
        capture_output=True,
        text=True,
        timeout=120,
    )
    page = Page(built.stdout)
    assert HOSTILE in page.text
    assert "</script>" in page.text.partition("Attacked examples")[2]
    assert {"script", "img"}.isdisjoint(tag for tag, _ in page.tags)
    assert "<title>run" in built.stdout
