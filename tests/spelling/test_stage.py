import json

import pytest

import arpo
from arpo.data import read_corpus
from arpo.errors import RunError
from arpo.models import PromptedModel
from arpo.training import ClosedFormHead, Respelling, Trainer, TrainingArguments

PLACES = ["home", "work", "school", "sea", "night", "noon", "lunch", "dawn", "dusk", "last"]


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_run_learns_from_its_training_and_unlabelled_rows_alone(tiny_model, tmp_path):
    source = [
        (f"the zorblet was {word} at {place}", word)
        for place in PLACES
        for word in ("great", "dull")
    ]
    source += [(f"{word} password xkvzq{word}", word) for word in ("great", "dull")]
    corpus = read_corpus(
        source,
        target=[(f"a great wumplix at {place}", "great") for place in PLACES],
        unlabelled=[{"text": f"my quandrel at {place}"} for place in PLACES],
    )
    model = PromptedModel.from_pretrained(tiny_model, corpus, tuning="none")
    stages = [ClosedFormHead(), Respelling(glossary=["Frobnicator"])]
    trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
    trainer.train()
    trainer.save(tmp_path)
    assert trainer.stage_records["main"]["respelling"].keys() == {"used", "accuracy", "without"}
    stored = tmp_path / "respelling.json"
    assert "xkvzq" not in stored.read_text()
    assert "wumplix" not in stored.read_text()
    respelt = arpo.load(tmp_path).respeller(["zorblte, quandrle, frobnikator, wumplxi"])
    assert respelt == ["zorblet, quandrel, frobnicator, wumplxi"]

    states = json.loads(stored.read_text())
    states["main"]["lexicon"] = states["main"]["lexicon"][:4000]
    stored.write_text(json.dumps(states))
    with pytest.raises(RunError, match=r"respelling\.json is damaged"):
        arpo.load(tmp_path)
