"""`decide`, `novelty`, `check` and the wrong labels, on a run of the default recipe."""

import csv
import json
import pickle
import random
import shutil

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import arpo
from arpo.cli._app import app
from arpo.errors import DataError, ReliabilityWarning, RunError
from arpo.trust import Limits, Traffic
from arpo.types import Example

TOPICS = {
    "gadgets": ["battery", "screen", "charger", "cable", "router", "laptop"],
    "films": ["plot", "script", "cast", "ending", "sequel", "villain"],
    "hotels": ["room", "staff", "pool", "bed", "shower", "breakfast"],
}
FOREIGN = ["great", "lovely", "terrible", "dull"]
MISLABELLED = {
    "<b>battery</b> screen charger cable router laptop": "films",
    "=plot script cast ending sequel villain": "hotels",
}


def tickets(rows, seed):
    rng = random.Random(seed)
    labels = rng.choices(list(TOPICS), k=rows)
    return [" ".join(rng.choices(TOPICS[label], k=6)) for label in labels], labels


def foreign(rows):
    rng = random.Random(0)
    return [" ".join(rng.choices(FOREIGN, k=6)) for _ in range(rows)]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def as_file(path, texts):
    pd.DataFrame({"id": range(100, 100 + len(texts)), "text": texts}).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    rows = [*zip(*tickets(400, seed=0), strict=True), *MISLABELLED.items()]
    settings = {
        "model.name": tiny_model,
        "model.pooling": "mean",
        "data.source": rows,
        "train.steps": 3,
        "evaluation": {"suite_rows": 0, "probes": False, "baseline": False},
        "out": tmp_path_factory.mktemp("trust") / "run",
    }
    return arpo.compose(settings).fit()


@pytest.fixture(scope="module")
def model(run):
    return arpo.load(run)


def test_decide_answers_familiar_rows_and_passes_on_foreign_ones(model):
    texts, labels = tickets(200, seed=1)
    decisions = model.decide(texts + foreign(20), accuracy=0.95)
    answered = [pair for pair in zip(decisions, labels, strict=False) if pair[0] is not None]
    assert len(answered) >= 180
    assert sum(answer == label for answer, label in answered) >= 0.95 * len(answered)
    assert decisions[200:] == [None] * 20
    assert model.decide([]) == []
    with pytest.warns(ReliabilityWarning, match="too few rows: it takes at least 1644"):
        assert model.decide(texts[:3], accuracy=0.999) == [None] * 3


def test_embed_is_what_the_head_reads_and_novelty_ranks_it(model):
    texts, _ = tickets(200, seed=2)
    logits = model.model.readout(0)(model.embed(texts))[0]
    torch.testing.assert_close(logits.softmax(1), model.predict_proba(texts))
    assert model.novelty(texts).mean() == pytest.approx(0.5, abs=0.1)
    assert (model.novelty(foreign(10)) > 0.98).all()
    assert model.embed([]).shape == (0, model.embed(texts[:1]).shape[1])


def test_the_statistics_hold_no_text_and_travel_with_the_model(run, model):
    stored = (run.path / "limits.safetensors").read_bytes()
    assert not any(word.encode() in stored for word in ("battery", "sequel", "breakfast"))
    texts, _ = tickets(5, seed=3)
    assert torch.equal(pickle.loads(pickle.dumps(model)).novelty(texts), model.novelty(texts))


def test_predict_with_an_accuracy_leaves_the_label_blank_and_says_why(run, model, tmp_path):
    texts = [*tickets(30, seed=4)[0], *foreign(1)]
    file = as_file(tmp_path / "new.csv", texts)
    printed = command("predict", run.path, file, "--accuracy", 0.9)
    records = [json.loads(line) for line in printed.stdout.splitlines()]
    assert [record["label"] for record in records] == model.decide(texts, accuracy=0.9)
    assert records[-1]["passed_on"] == "novel"
    assert records[-1]["suggested"] == model.predict(texts)[-1]

    command("predict", run.path, file, "--accuracy", 0.9, "--out", tmp_path / "answers.csv")
    table = pd.read_csv(tmp_path / "answers.csv")
    assert table["label"].isna().tolist() == [record["label"] is None for record in records]
    assert table["novelty"].tolist() == [record["novelty"] for record in records]
    assert command("predict", run.path, file, "--accuracy", 95).exit_code == 2


def test_check_passes_the_same_traffic(run, model, tmp_path):
    texts, labels = tickets(300, seed=5)
    result = command("check", run.path, as_file(tmp_path / "new.csv", texts), "--json")
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["rows"], figures["drifted"]) == (0, 300, False)
    for label, share in figures["label_shares"].items():
        assert share == pytest.approx(labels.count(label) / 300, abs=0.03)
    accuracy = sum(map(str.__eq__, model.predict(texts), labels)) / 300
    assert figures["interval"][0] <= accuracy <= figures["interval"][1]
    assert model.check(texts)["drift_pvalue"] == figures["drift_pvalue"]


def test_check_fails_on_foreign_rows_names_them_and_draws_rows_to_label(run, model, tmp_path):
    usual = tickets(360, seed=5)[0]
    texts = [*usual, *foreign(39), "<script>great lovely terrible dull</script>"]
    file = as_file(tmp_path / "new.csv", texts)
    page = tmp_path / "check.html"
    out = tmp_path / "next.csv"
    result = command("check", run.path, file, "--report", page, "--label-next", 50, "--out", out)
    assert result.exit_code == 1
    assert "have drifted" in result.stdout
    assert "&lt;script&gt;" in page.read_text()
    assert "<script>" not in page.read_text()

    figures = model.check(texts)
    assert all(row["row"] > 360 for row in figures["novel_rows"][:30])
    assert all(texts[row["row"] - 1] == row["text"] for row in figures["novel_rows"])
    assert figures["novel_share"] == pytest.approx(0.12, abs=0.03)

    def width(figures):
        return figures["expected_accuracy"] - figures["interval"][0]

    assert width(model.check(usual)) < width(figures) < width(model.check(foreign(400)))

    chosen = pd.read_csv(out)
    assert list(chosen.columns) == ["id", "text", "label"]
    assert chosen["id"].nunique() == 50
    assert chosen["text"].tolist() == [texts[number - 100] for number in chosen["id"]]


def test_check_reads_in_blocks_and_replaces_no_input_or_labelled_work(model, tmp_path, monkeypatch):
    texts = tickets(60, seed=6)[0]
    file = as_file(tmp_path / "new.csv", texts)
    whole = model.check(file, label_next=20, out=tmp_path / "whole.jsonl")
    monkeypatch.setattr("arpo.data._stream.BLOCK_BYTES", 256)
    out = tmp_path / "blocks.jsonl"
    assert model.check(file, label_next=20, out=out) == whole
    assert out.read_text() == (tmp_path / "whole.jsonl").read_text()

    out.write_text(out.read_text().replace('"label": ""', '"label": "films"'))
    with pytest.raises(DataError, match="changed since"):
        model.check(file, label_next=20, out=out)
    with pytest.raises(ValueError, match="is the input"):
        model.check(file, report=file, overwrite=True)
    with pytest.raises(ValueError, match="at least 20 rows"):
        model.check(texts[:5])


def test_traffic_keeps_a_bounded_sample_of_all_its_rows(model):
    limits = Limits.from_tensors(model.model.limits["main"])
    traffic = Traffic(model.predictor.task, limits, level=0.05)
    centre = limits.novelty.centre
    for block in range(20):
        rows = [Example(f"{block} {row}") for row in range(1000)]
        traffic.add(rows, torch.zeros(1000, 3), (centre + 100 * (block >= 15)).expand(1000, -1))
    is_late = traffic._sample.norm(dim=1) > 1
    assert len(is_late) == 4000
    assert is_late.double().mean() == pytest.approx(0.25, abs=0.03)
    assert len(traffic.summary()["novel_rows"]) == 100


def test_the_wrong_labels_come_first_in_the_table_and_the_report(run):
    with (run.path / "wrong_labels.csv").open(encoding="utf-8-sig") as file:
        first = list(csv.DictReader(file))[:2]
    assert {(row["text"].lstrip("'"), row["label"]) for row in first} == set(MISLABELLED.items())
    assert {row["suggested"] for row in first} == {"gadgets", "films"}
    assert not any(row["text"].startswith("=") for row in first)
    page = (run.path / "report.html").read_text()
    assert "&lt;b&gt;battery" in page.partition("Likely wrong labels")[2]
    assert "At 95% accuracy it can answer" in page


def test_several_labels_a_row_are_decided_as_one_answer(tiny_model):
    first, first_labels = tickets(300, seed=7)
    second, second_labels = tickets(300, seed=8)
    texts = [f"{a} {b}" for a, b in zip(first, second, strict=True)]
    labels = [sorted({a, b}) for a, b in zip(first_labels, second_labels, strict=True)]
    classifier = arpo.TextClassifier(tiny_model, method="head", config={"model.pooling": "mean"})
    model = classifier.fit(texts[:200], labels[:200]).model_
    decisions = zip(model.decide(texts[200:], accuracy=0.9), labels[200:], strict=True)
    is_right = [sorted(answer) == truth for answer, truth in decisions if answer is not None]
    assert len(is_right) > 50
    assert sum(is_right) >= 0.88 * len(is_right)


def test_a_run_without_the_statistics_says_how_to_get_them(run, tmp_path):
    old = tmp_path / "old"
    shutil.copytree(run.path, old)
    manifest = json.loads((old / "manifest.json").read_text())
    (old / "limits.safetensors").write_bytes(b"")
    with pytest.raises(RunError, match=r"limits\.safetensors.*again"):
        arpo.load(old)
    del manifest["has_limits"]
    (old / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(RunError, match=r"earlier release.*new --out"):
        arpo.load(old).decide(["plot"])
    with pytest.raises(ValueError, match="run's own label shares"):
        arpo.load(run).with_shares({"films": 0.9}).decide(["plot"])
