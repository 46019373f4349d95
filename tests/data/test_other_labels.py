"""Targets whose labels are not the source's."""

import json

import pytest

from arpo.data import RowReader, read_corpus
from arpo.errors import ArpoWarning, ConfigError, DataError

THREE = ("entailment", "neutral", "contradiction")
TWO = ("entailment", "not_entailment")
MERGE = {"neutral": "not_entailment", "contradiction": "not_entailment"}


def pairs(labels, start=0, **other_columns):
    return [
        {"premise": f"this is text {start + i}", "hypothesis": f"and pair {i}", "label": label}
        | other_columns
        for i, label in enumerate(labels * 8)
    ]


def read(target, source=THREE, **options):
    return read_corpus(pairs(source), {"new": pairs(target, 100)}, **options)


def test_a_map_merges_the_sources_labels_for_the_target_alone():
    targets = {"rte": pairs(TWO, 100), "mnli": pairs(THREE, 200)}
    corpus = read_corpus(pairs(THREE), targets, label_map=MERGE, target_template="So {text}")
    assert corpus.target_labels == {
        "rte": {"entailment": ("entailment",), "not_entailment": ("contradiction", "neutral")}
    }
    assert {row.label for row in corpus.train} == set(corpus.labels) == set(THREE)
    assert {(row.domain, row.template) for row in corpus.target} == {
        ("rte", "So {text}"),
        ("mnli", "{text}"),
    }
    stored = json.loads(json.dumps(corpus.reader.get_config()))
    rows, space, _ = RowReader.from_config(stored).target({"rte": targets["rte"]})
    assert (rows, space) == (corpus.target[:16], corpus.target_labels["rte"])


def test_the_same_map_merges_a_targets_labels():
    corpus = read(THREE, TWO, label_map=MERGE)
    assert [row.label for row in corpus.target[:3]] == ["entailment", *["not_entailment"] * 2]


def test_a_map_holds_where_both_tasks_number_their_classes():
    assert read((0, 1), (0, 1), label_map={0: 1, 1: 0}).target_labels == {
        "new": {"1": ("0",), "0": ("1",)}
    }
    assert read((0, 1), (0, 1, 2), label_map={2: 1}).target_labels["new"]["1"] == ("1", "2")


def test_a_label_that_the_map_forgets_is_named():
    with pytest.warns(ArpoWarning, match=r"\['contradiction'\].*always wrong"):
        read(TWO, label_map={"neutral": "not_entailment"})


def test_another_task_may_have_other_columns():
    single = [{"text": f"a film {i}", "label": ("bad", "good")[i % 2]} for i in range(12)]
    words = {"bad": "no", "good": "yes"}
    corpus = read_corpus(pairs(THREE, genre="x"), single, domain="genre", label_words=words)
    assert corpus.target_labels == {"target": {"bad": (), "good": ()}}
    assert corpus.target[0].pair is None
    with pytest.raises(DataError, match="two texts"):  # which the source's own task may not
        read_corpus(pairs(("bad", "good")), single, label_words=words)


@pytest.mark.parametrize(
    ("target", "options", "error", "message"),
    [
        (TWO, {}, DataError, r"data.label_map.contradiction=not_entailment.*label_words.not_ent"),
        (TWO, {"label_map": {"nuetral": "not_entailment"}}, DataError, "turns into"),
        (THREE, {"label_map": {"nuetral": "x"}}, ConfigError, "label_map.*Did you mean 'neutral'"),
        (THREE, {"label_map": MERGE}, ConfigError, "fits the labels of no target"),
        (("x",), {"label_map": dict.fromkeys(THREE, "x")}, DataError, "leaves only"),
        (("x",), {"label_words": {"x": "yes"}}, DataError, "two or more"),
        (THREE, {"label_words": {"nuetral": "x"}}, ConfigError, "label_words.*Did you mean"),
        (THREE, {"target_template": "So {text}"}, ConfigError, "is for a target of another task"),
        (TWO, {"label_map": {"neutral": None}}, ConfigError, "takes one name"),
        (TWO, {"label_map": ["neutral"]}, ConfigError, "takes pairs"),
        (TWO, {"label_map": MERGE, "task": "generation"}, ConfigError, "for classification"),
    ],
)
def test_a_mistake_is_named(target, options, error, message):
    with pytest.raises(error, match=message):
        read(target, **options)


def test_mnli_meets_rte_in_both_of_its_real_spellings(shared):
    source = shared / "mnli_genres/dev.jsonl"
    rte = shared / "rte/dev.tsv"
    numbers = {"entailment": 0, "neutral": 1, "contradiction": 1}
    corpus = read_corpus(source, rte, domain="genre", label_map=numbers)
    assert len(corpus.target) == 277
    assert corpus.target_labels["dev"] == {"0": ("entailment",), "1": ("contradiction", "neutral")}
    overrides = ["data.section=rte", f"data.label_map={json.dumps(MERGE)}"]
    rows, space, _ = corpus.reader.target(shared / "advglue/dev.json", overrides)
    assert len(rows) == 81
    assert {row.label for row in rows} == set(space) == set(TWO)
