"""Each task through the whole of `fit`, on rows that a tiny model can learn."""

import random

import pytest
import torch

import arpo
from arpo.data._reader import read_file
from arpo.data._table import ReadOptions
from arpo.errors import ConfigError, InputError
from arpo.evaluation import _character_attacks
from arpo.models._backbone import open_backbone
from arpo.tasks import tasks
from arpo.tasks._spans import _GOLD
from arpo.tasks._tokeniser import Tokeniser
from arpo.types import Example, ModelOutput
from tests.support import EVERY_TERM

NOUNS = ["battery", "screen", "charger", "cable", "plot", "script", "cast", "room", "staff", "pool"]
pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


def rows(make, count=120):
    rng = random.Random(0)
    return [make(rng, " ".join(rng.sample(NOUNS, 3))) for _ in range(count)]


def scored(rng, nouns):
    word, score = rng.choice([("terrible", 100), ("dull", 200), ("fine", 300), ("great", 400)])
    return {"text": f"{nouns} is {word}", "score": score + rng.random()}


def chosen(rng, nouns):
    choices = ["great", *rng.sample(["dull", "slow", "thin"], rng.choice([1, 2]))]
    rng.shuffle(choices)
    return {"question": nouns, "choices": choices, "answer": "ABC"[choices.index("great")]}


def located(rng, nouns):
    words = rng.choices(NOUNS, k=30)
    answer = rng.choice(["great", "lovely"])
    words.insert(rng.randrange(30), answer)
    return {"question": nouns, "context": " ".join(words), "answers": [answer]}


def written(rng, nouns):
    word, number = rng.choice([("great", 7), ("dull", 3)])
    return {
        "question": f"{nouns} {word}",
        "answer": f"{nouns.split()[0]} {rng.random():.2f} #### {number}",
    }


@pytest.fixture
def learn(fit, make_model):
    def run(family, make, settings=None):
        defaults = {
            "method": "arpo",
            "model.name": make_model(family),
            "model.tuning": "lora",
            "data.source": rows(make),
            "data.target": [],
            "data.validation": 0.15,
            "train.steps": 60,
            "train.lr": 0.01,
            "gate.name": "warmup",
            "gate.options.warmup": 55,
        }
        result = fit(defaults | EVERY_TERM | (settings or {}))
        return result.metrics["source"]["source"], arpo.load(result)

    return run


@pytest.mark.parametrize("family", ["bert", "llama", "t5"])
def test_regression(learn, family):
    scores, model = learn(family, scored)
    assert scores["pearson"] >= scores["robust_pearson"]
    assert min(scores["pearson"], scores["spearman"]) > 0.8
    assert model.predict(["cast plot room is great"]) == [pytest.approx(400, abs=70)]
    with pytest.raises(InputError, match="no labels"):
        model.predict_proba(["fine"])


@pytest.mark.parametrize("family", ["distilbert", "gpt2"])
def test_multiple_choice(learn, family):
    scores, model = learn(family, chosen)
    assert scores["accuracy"] == 1
    questions = [
        ("cast room plot", ["dull", "great", "slow"]),
        ("cast room plot", ["great", "thin"]),
    ]
    assert model.predict(questions) == ["great", "great"]
    under_pgd = model.evaluate(rows(chosen, 8), sample=8)["embedding_pgd"]
    assert under_pgd["radii"]["0.02"]["accuracy"] > 0.5


@pytest.mark.parametrize("family", ["roberta", "qwen3", "t5"])
def test_extractive_qa_finds_an_answer_in_any_window(learn, family):
    scores, model = learn(family, located, {"data.max_length": 24, "train.batch_size": 6})
    assert min(scores["f1"], scores["exact_match"]) > 0.85
    passages = [" ".join([*(NOUNS * 6)[:at], "Lovely", *(NOUNS * 6)[at:]]) for at in (2, 31, 55)]
    answers = model.predict([("cast room plot", passage) for passage in [*passages, ""]])
    assert answers == ["Lovely", "Lovely", "Lovely", ""]


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_generation(learn, family):
    settings = {"model.tuning": "full", "train.steps": 110, "task.options.max_new_tokens": 14}
    scores, model = learn(family, written, settings | {"gate.options.warmup": 105})
    assert scores["accuracy"] > 0.85
    assert model.predict(["cast plot room great"])[0].endswith("7")


def test_an_encoder_cannot_write_and_leaves_no_claim_on_the_folder(learn):
    with pytest.raises(ConfigError, match="cannot write text"):
        learn("bert", written)
    scores, _ = learn("gpt2", written, {"train.steps": 1, "task.options.max_new_tokens": 2})
    assert "accuracy" in scores


def test_label_words_are_told_apart_by_a_token_of_their_own(build):
    words = {"great": "very great", "dull": "very dull", "fine": "fine"}
    task = build("gpt2", settings={"task.label_words": words}).task
    assert task.tokeniser.tokenizer.convert_ids_to_tokens(list(task.head.words)) == list(words)
    with pytest.raises(ConfigError, match=r"task\.label_words\.fine=WORD"):
        build("gpt2", settings={"task.label_words": words | {"fine": "very"}})
    with pytest.raises(ConfigError, match="Did you mean 'great'"):
        build("gpt2", settings={"task.label_words.graet": "good"})


@pytest.mark.parametrize("name", ["xquad_en/xquad.en.json", "mrqa_sample/NewsQA_sample.jsonl"])
def test_real_answers_survive_windows_and_attacks(shared, name):
    clean = read_file(shared / name, ReadOptions()).examples[:150]
    examples = _character_attacks.ATTACKS["broken_words"](clean, None)
    tokenizer = open_backbone("sentence-transformers/all-MiniLM-L6-v2").tokenizer
    task = tasks.create("extractive_qa", tokeniser=Tokeniser(tokenizer, "encoder", 492, 128, "cpu"))

    def oracle(batch):
        return ModelOutput(9.0 * (batch.targets == _GOLD), None, None, None)

    batch = task.encode(examples)
    assert batch.input_ids.shape[1] == 128
    assert len(batch.owner) > 1.5 * len(examples)
    assert task.metrics(task.predict(oracle, examples), clean)["f1"] > 0.98
    assert task.losses(9 * oracle(batch).logits, batch).max() < 1e-3
    assert task.losses(torch.zeros_like(oracle(batch).logits), batch).min() > 2


def test_attacks_may_move_only_the_users_own_tokens(build):
    task = build("bert").task
    examples = [
        Example(
            "great [MASK] old town",
            pair="fine",
            template="the plot : {text} ?",
            protected=("old town",),
        ),
        Example("dull", pair=""),
    ]
    batch = task.encode(examples)
    kept = [ids[editable] for ids, editable in zip(batch.input_ids, batch.editable, strict=True)]
    assert task.tokeniser.tokenizer.batch_decode(kept) == ["great fine", "dull"]
    scores = task.word_scores(
        examples, torch.arange(batch.input_ids.shape[1]).expand(2, -1).float()
    )
    assert (scores[0]["great"], scores[0]["fine"], scores[1]) == (4, 10, {"dull": 1})


def test_pairs_are_tokenised_as_transformers_does_and_only_once(build):
    tokeniser = build("bert", settings={"data.max_length": 21}).task.tokeniser
    tokenizer = tokeniser.tokenizer
    pairs = [("great " * a, "dull " * b) for a in (2, 30) for b in (3, 40)]
    examples = [Example(text, pair=pair) for text, pair in pairs]
    tokeniser.whole(examples)
    tokeniser.tokenizer = None
    for tokens, pair in zip(tokeniser.whole(examples), pairs, strict=True):
        want = tokenizer(*pair, truncation=True, max_length=21)
        cut = tokeniser.cut(tokens)
        assert cut["id"].tolist() == want["input_ids"]
        assert cut["type"].tolist() == want["token_type_ids"]
