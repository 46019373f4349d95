"""`sample_weight` in `TextClassifier.fit`, and the `Example.weight` that carries it."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import arpo
from arpo.composer import Job
from arpo.data import batches, independent_batches, read_corpus
from arpo.errors import DataWarning, InputError
from arpo.types import Example


@pytest.fixture(scope="module")
def table(toy_files):
    return pd.read_csv(toy_files[0], sep="\t", names=["text", "label"])


@pytest.fixture
def quick(tiny_model):
    return arpo.TextClassifier(tiny_model, method="head", config={"model.pooling": "mean"})


@pytest.fixture
def tuned(quick):
    return clone(quick).set_params(method="arpo", steps=2)


def disputed(table):
    """Each text twice: with its label, and then with the other one."""
    is_good = (table.label == "Good").to_numpy()
    return [*table.text, *table.text], np.concatenate([is_good, ~is_good])


def test_a_weight_of_zero_leaves_a_row_out_and_equal_weights_change_nothing(tuned, table):
    plain = clone(tuned).fit(table.text, table.label)
    texts = [f"zorblet {text}" for text in table.text[:20]] + list(table.text)
    labels = ["Bad"] * 10 + ["Other"] * 10 + list(table.label)
    tuned.fit(texts, labels, sample_weight=[0] * 20 + [0.3] * len(table))

    probes = [*table.text[:20], "zorblte was graet"]
    chances = tuned.predict_proba(probes)
    assert tuned.classes_.tolist() == ["Bad", "Good", "Other"]
    np.testing.assert_array_equal(chances[:, :2], plain.predict_proba(probes))
    np.testing.assert_array_equal(chances[:, 2], 0)


def test_the_scale_of_the_weights_does_not_matter(tuned, table):
    weights = np.random.default_rng(0).exponential(size=len(table))
    weights[:2] = 1e-200

    def chances(scale):
        tuned.fit(table.text, table.label, None, table.text[:60], sample_weight=scale * weights)
        return tuned.predict_proba(table.text[:20])

    np.testing.assert_array_equal(chances(1e-7), chances(3e200))


@pytest.mark.parametrize("several", [False, True])
def test_whole_weights_are_near_copies(quick, table, several):
    texts, labels = disputed(table)
    if several:
        labels = np.stack([labels, ["cable" in text for text in texts]], 1)
    counts = np.repeat([4, 1], len(table))
    copies = clone(quick).fit(np.repeat(texts, counts), np.repeat(labels, counts, 0))
    quick.fit(texts, labels, sample_weight=counts)
    chances = quick.predict_proba(table.text)
    assert np.abs(chances - copies.predict_proba(table.text)).mean() < 0.05
    # Four fifths of each text's weight are on its true label.
    of_good = chances[:, 0 if several else 1]
    assert np.where(table.label == "Good", of_good, 1 - of_good).mean() == pytest.approx(
        0.8, abs=0.07
    )


def test_weighting_a_label_up_moves_the_answers_toward_it(quick, table):
    labels = np.random.default_rng(0).permutation(table.label == "Good")  # so the shares decide
    quick.fit(table.text, labels, sample_weight=np.where(labels, 3, 1))
    assert quick.predict_proba(table.text)[:, 1].mean() == pytest.approx(0.75, abs=0.03)
    assert quick.predict(table.text).all()


def test_the_accuracy_that_decide_holds_is_weighted(quick, table):
    is_swapped = np.arange(len(table)) % 5 == 0
    labels = (table.label == "Good") != is_swapped
    quick.fit(table.text, labels, sample_weight=np.where(is_swapped, 0.01, 1))
    decisions = quick.model_.decide(table.text.tolist(), accuracy=0.95)
    assert decisions.count(None) < 0.1 * len(table)


def test_the_tuning_and_the_kept_step_follow_the_weights(tiny_model, table):
    texts, labels = disputed(table)
    weights = np.repeat([9.0, 1.0], len(table))
    rows = [
        Example(text, str(label), weight=weight)
        for text, label, weight in zip(texts, labels, weights, strict=True)
    ]
    settings = {"model.name": tiny_model, "model.pooling": "mean", "head.closed_form": False}
    trainer = Job(settings | {"data.source": rows, "train.steps": 40, "train.lr": 0.02}).train()
    # Unweighted, any model is right on exactly half of these rows.
    assert trainer.record["kept"]["score"] == pytest.approx(0.9, abs=0.06)
    assert trainer.stage_records["main"]["respelling"]["without"] == pytest.approx(0.9, abs=0.06)


def test_batches_hold_each_row_as_often_as_its_copies():
    counts = {"a": 1, "b": 2, "c": 3, "d": 18}
    labels = {"a": "x", "b": "x", "c": "x", "d": "y"}
    rows = [Example(text, labels[text], weight=count / 7) for text, count in counts.items()]

    def shares(stream):
        drawn = Counter(row.text for row in next(stream))
        return [drawn[text] / drawn.total() for text in counts]

    expected = pytest.approx([count / 24 for count in counts.values()], abs=0.01)
    assert shares(batches(rows, 4000, balanced=False, seed=0)) == expected
    assert shares(independent_batches(rows, 4000, seed=0)) == expected
    balanced = pytest.approx([1 / 12, 2 / 12, 3 / 12, 1 / 2], abs=0.01)
    assert shares(batches(rows, 4000, balanced=True, seed=0)) == balanced


def test_a_row_keeps_its_weight_beside_a_copy_that_is_left_out():
    rows = [Example(f"text {n}", "ab"[n % 2], weight=n + 1) for n in range(20)]
    with pytest.warns(DataWarning, match="no label"):
        corpus = read_corpus([Example("text 0", weight=99), *rows])
    weights = {row.text: row.weight for row in corpus.train + corpus.validation}
    assert weights == {row.text: row.weight for row in rows}
    with pytest.raises(InputError, match="above 0"):
        Example("text", weight=0)


def test_weights_pass_through_a_pipeline_and_a_grid_search(quick, table):
    texts, labels = disputed(table)
    weights = pd.Series(np.repeat([1, 9], len(table)), index=np.arange(len(texts))[::-1])
    folds = [(np.flatnonzero(np.arange(len(texts)) % 4 < 2), np.arange(2, len(texts), 4))]
    search = GridSearchCV(quick, {"penalty": [0.1]}, cv=folds, refit=False)
    assert search.fit(texts, labels, sample_weight=weights).best_score_ > 0.8
    pipeline = Pipeline([("text", quick)]).fit(texts, labels, text__sample_weight=weights)
    assert pipeline.score(table.text, table.label == "Bad") > 0.9


def test_bad_weights_are_named_and_change_nothing(quick, table):
    before = dict(vars(quick.fit(table.text, table.label, sample_weight=2)))
    ones = [1.0] * (len(table) - 1)
    for weights, message in [
        ([*ones, -1], "not negative. Got -1.0 at index 159"),
        ([*ones, np.nan], "finite"),
        ([*ones, np.inf], "finite"),
        ([*ones, None], "finite"),
        ([*ones, "heavy"], "a number for each text"),
        ({"Good": 2}, "a number for each text"),
        (np.zeros(160), "zero for every text"),
        (ones, r"shape \(160,\).*Got \(159,\)"),
        (np.ones((160, 1)), r"Got \(160, 1\)"),
    ]:
        with pytest.raises(InputError, match=message):
            quick.fit(table.text, table.label, sample_weight=weights)
        assert all(value is before[name] for name, value in vars(quick).items())
