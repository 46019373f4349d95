"""How the labels' names are read, a model from names alone, and the refit on every row."""

import json
from dataclasses import replace

import pytest
import torch

import arpo
from arpo.data import name_sentences, read_corpus
from arpo.errors import ConfigError, DataError
from arpo.evaluation import Predictor
from arpo.models import PromptedModel
from arpo.training import ClosedFormHead, Refit, Trainer, TrainingArguments
from tests.cli.test_commands import arpo as command

TOPICS = {
    "sport": ["The striker scored twice in the cup final.", "She won the marathon in record time."],
    "cooking": ["Fry the onions, then add the rice.", "Bake the loaf for forty minutes."],
    "money": ["The bank raised its interest rate.", "Shares fell after the profit warning."],
}


def test_names_are_read_as_words_and_numbers_are_no_names():
    assert name_sentences(["lost_card", "NewPin"], {"NewPin": "A PIN for my iPhone."}) == [
        "This text is about lost card.",
        "This text is about A PIN for my iPhone.",
    ]
    assert name_sentences(["0", "1"], {}) is None


@pytest.mark.parametrize("names", [["bad", "good"], {0: "bad", 1: "good"}])
def test_numbered_labels_take_a_list_or_a_mapping(names, tmp_path):
    rows = [(f"row {n}", n % 2) for n in range(20)]
    job = arpo.compose({"data.source": rows, "data.label_names": names, "out": tmp_path})
    assert job.corpus.label_names == {"0": "bad", "1": "good"}
    with pytest.raises(DataError, match=r"data\.label_names: .*'2'"):
        read_corpus(rows, label_names={"2": "good"})


def test_names_alone_give_a_model_that_reads_real_text(tmp_path):
    target = tmp_path / "target.jsonl"
    rows = [{"text": text, "label": label} for label, texts in TOPICS.items() for text in texts]
    target.write_text("\n".join(map(json.dumps, rows)))
    names = "data.label_names=[sport, cooking, money]"

    alone = command("fit", "--out", tmp_path / "alone", names)
    assert "no labelled row has tested it" in " ".join(alone.stdout.split())
    said = arpo.load(tmp_path / "alone").predict([row["text"] for row in rows])
    assert said == [row["label"] for row in rows]

    config = {"data.target": target, "data.unlabelled": target, "out": tmp_path / "scored"}
    metrics = arpo.compose(config | {"evaluation.suite_rows": 0}, [names]).fit().metrics
    assert metrics["source"] == {}
    assert [scores["accuracy"] for scores in metrics["target"].values()] == [1]


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"train.steps": 5}, ConfigError, "no tuning"),
        ({"head.threshold": "f1"}, ConfigError, "needs labelled rows"),
        ({"search.budget": 9}, ConfigError, "for labelled rows"),
        ({"data.label_names": ["great"]}, DataError, "two labels or more"),
        ({"data.label_names": [1, 2]}, DataError, "words of its own"),
    ],
)
def test_what_names_alone_cannot_do_is_refused(tiny_model, tmp_path, settings, error, message):
    config = {"model.name": tiny_model, "data.label_names": ["great", "dull"], "out": tmp_path}
    with pytest.raises(error, match=message):
        arpo.compose(config | settings).fit()


def fitted(name, corpus, stages):
    model = PromptedModel.from_pretrained(name, corpus)
    trainer = Trainer(model, corpus, TrainingArguments(steps=0, prior=False), stages=stages)
    trainer.train()
    return trainer


def test_the_refitted_head_is_the_fit_to_every_row(tiny_model, toy_files):
    corpus = read_corpus(toy_files[0], toy_files[1], validation=0.8)
    every = replace(corpus, train=corpus.train + corpus.validation)

    def margins(corpus, *later):
        model = fitted(tiny_model, corpus, [ClosedFormHead(1.0), *later]).model
        return Predictor.of(model, "main").logits(corpus.target).diff()[:, 0]

    fits = torch.stack([margins(every), margins(corpus, Refit()), margins(corpus)])
    _, refitted, plain = torch.corrcoef(fits)[0]
    assert 1 - refitted < (1 - plain) / 3


def test_the_sources_scores_are_of_a_head_that_never_saw_those_rows(tiny_model):
    words = ["plot", "cast", "room", "pool", "cable", "screen", "bed", "staff"]
    triples = [f"{a} {b} {c}" for a in words[:4] for b in words[2:] for c in words[4:6]]
    labels = torch.randperm(len(triples), generator=torch.Generator().manual_seed(0)) % 2
    corpus = read_corpus(list(zip(triples, labels.tolist(), strict=True)), validation=0.5)
    plain = fitted(tiny_model, corpus, [ClosedFormHead(0.01)])
    refitted = fitted(tiny_model, corpus, [ClosedFormHead(0.01), Refit()])
    weights = refitted.model.trained_weights()
    assert refitted.evaluate(probes=False)["source"] == plain.evaluate(probes=False)["source"]
    torch.testing.assert_close(refitted.model.trained_weights(), weights, atol=0, rtol=0)
    assert not torch.equal(weights["readouts.0.bias"], plain.model.readout(0).bias)


def test_with_shots_no_other_row_is_learnt_from(tiny_model, toy_files):
    trainer = fitted(tiny_model, read_corpus(toy_files[0], shots=4), [ClosedFormHead(), Refit()])
    assert "refit" not in trainer.stage_records["main"]
