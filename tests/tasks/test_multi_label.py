import json
import random

import pytest
import torch
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import arpo
from tests.cli.test_commands import arpo as command

TOPICS = {"power": "battery", "story": "plot", "sleep": "bed"}


def rows(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        labels = rng.sample(sorted(TOPICS), rng.choice([1, 1, 2]))
        words = [*map(TOPICS.get, labels), *rng.sample(["the", "was", "great", "dull", "and"], 2)]
        yield " ".join(rng.sample(words, len(words))), labels


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("topics")
    lines = [json.dumps({"text": text, "labels": labels}) for text, labels in rows(150, 0)]
    (folder / "lists.jsonl").write_text("\n".join(lines))
    for name, seed in (("cells.csv", 1), ("target.csv", 2)):
        cells = [f"{text},{'|'.join(labels).upper()}" for text, labels in rows(100, seed)]
        (folder / name).write_text("\n".join(["text,labels", *cells]))
    config = {"data.source": [folder / "lists.jsonl", folder / "cells.csv"], "out": folder / "run"}
    config |= {"data.target": folder / "target.csv", "model.name": tiny_model}
    config |= {"model.pooling": "mean", "train.steps": 24, "head.independence": 0.5}
    return arpo.compose(config | {"evaluation": {"sample": 6, "attacks": "typo_search"}}).fit()


def test_it_learns_and_its_figures_are_scikit_learns(run):
    model = arpo.load(run)
    scores = run.metrics["target"]["target"]
    texts, truth = zip(*rows(100, 2), strict=True)
    flags = MultiLabelBinarizer(classes=model.labels).fit_transform
    said = model.predict(texts)
    thresholds = run.metrics["stages"]["main"]["calibration"]["thresholds"]
    for average in ("micro", "macro"):
        want = f1_score(flags(truth), flags(said), average=average)
        assert scores[f"{average}_f1"] == pytest.approx(want)
    assert scores["micro_f1"] > 0.9 > 0.7 > scores["majority"]
    assert scores["robust_micro_f1"] < scores["micro_f1"]
    assert scores["typo_search"]["rows"] == scores["embedding_pgd"]["rows"] == 6
    above = model.predict_proba(texts) > torch.tensor([*thresholds.values()])
    assert above.tolist() == flags(said).tolist()
    page = (run.path / "report.html").read_text()
    assert all(words in page for words in ("micro F1 is", "Thresholds run", "Recall, attacked"))


def test_the_commands_give_lists(run, tmp_path):
    (tmp_path / "new.txt").write_text("the battery and plot\n")
    answer = json.loads(command("predict", run.path, tmp_path / "new.txt").stdout)
    assert answer["labels"] == ["power", "story"]
    command("predict", run.path, tmp_path / "new.txt", "--out", tmp_path / "answers.jsonl")
    assert json.loads((tmp_path / "answers.jsonl").read_text())["labels"] == "power; story"
    printed = command("audit", run.path, run.path.with_name("target.csv"), "--rows=9", "--sample=0")
    assert "micro F1 is" in printed.stdout
