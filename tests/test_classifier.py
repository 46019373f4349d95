import io
import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import arpo
from arpo.errors import ArpoError, ArpoWarning, InputError


@pytest.fixture(scope="module")
def table(toy_files):
    return pd.read_csv(toy_files[0], sep="\t", names=["text", "label"])


@pytest.fixture
def quick(tiny_model):
    return arpo.TextClassifier(tiny_model, method="head", config={"model.pooling": "mean"})


def test_the_default_learns_and_survives_joblib(tiny_model, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier = arpo.TextClassifier(tiny_model, steps=4, config={"model.pooling": "mean"})
    classifier.fit(table.text[:120], table.label[:120], unlabelled=table.text[120:])
    assert classifier.score(table.text[120:], table.label[120:]) > 0.9
    stored = io.BytesIO()
    joblib.dump(classifier, stored)
    twin = joblib.load(io.BytesIO(stored.getvalue()))
    np.testing.assert_array_equal(
        twin.predict_proba(["graet"]), classifier.predict_proba(["great"])
    )
    assert not list(tmp_path.iterdir())


def test_it_works_with_scikit_learns_tools(quick, table):
    assert is_classifier(quick)
    assert clone(quick).get_params() == quick.get_params()
    assert cross_val_score(quick, table.text, table.label, cv=2, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(quick, {"penalty": np.array([0.1, 1e6])}, cv=2)
    search.fit(table.text, table.label, domains=np.arange(len(table)) // 4 % 2)
    assert search.best_params_["penalty"] == 0.1


@pytest.mark.parametrize(
    "pair",
    [
        *[(-1, 1), (True, False), (10, 9), (4.5, 1.0), ("-1", "0"), ("very good", "sch\u00f6n")],
        *[("-", "#N/A"), ("nan", "None"), ("a;b", "[c]"), ("a", "A"), ("1", "1.0")],
    ],
    ids=str,
)
def test_any_labels_come_back_as_they_went_in(quick, table, pair):
    labels = np.where(table.label == "Good", *pair)
    said = quick.fit(table.text, labels).predict(table.text)
    chances = quick.predict_proba(table.text)
    assert said.dtype == labels.dtype
    assert (said == labels).mean() > 0.9
    np.testing.assert_array_equal(quick.classes_[chances.argmax(1)], said)

    assert quick.model_.labels == [str(label) for label in sorted(pair)]
    assert quick.model_.predict(table.text.tolist()) == said.astype(str).tolist()
    assert quick.score(table.text, labels) == (said == labels).mean()
    rows = pd.DataFrame({"text": table.text, "label": labels})[:12]
    scores = quick.model_.evaluate(rows, sample=0)
    assert (scores["rows"], scores["accuracy"]) == (12, (said == labels)[:12].mean())


def test_an_export_and_the_config_name_the_users_labels(quick, table, tmp_path):
    stars = np.where(table.label == "Good", 5, 1)
    stars[:4] = 0
    quick.set_params(config=quick.config | {"data.no_label": [0]})
    with pytest.warns(ArpoWarning, match="left out 4 row"):
        quick.fit(table.text, stars).model_.export(tmp_path, format="transformers")
    assert json.loads((tmp_path / "config.json").read_text())["id2label"] == {"0": "1", "1": "5"}


@pytest.mark.parametrize(
    "with_gaps",
    [
        lambda labels: [None, np.nan, " ", *map(str, labels[3:])],
        lambda labels: pd.Series([pd.NA] * 3 + labels[3:], dtype="Int64"),
        lambda labels: np.array([np.nan] * 3 + labels[3:]),
    ],
)
def test_rows_with_no_label_are_left_out_as_in_a_file(quick, table, with_gaps):
    labels = with_gaps([int(label == "Good") for label in table.label])
    with pytest.warns(ArpoWarning, match=r"left out 3 row\(s\) with no label"):
        quick.fit(table.text, labels)
    without = clone(quick).fit(table.text[3:], labels[3:])
    np.testing.assert_array_equal(quick.classes_, without.classes_)
    np.testing.assert_allclose(quick.predict_proba(["great"]), without.predict_proba(["great"]))
    assert quick.score(table.text, labels) == without.score(table.text[3:], labels[3:]) > 0.9


def test_numpys_numbers_and_random_states_are_taken(quick, table):
    def seed_of(random_state):
        config = {"data.validation": np.float32(0.25), "model.respell": np.False_}
        quick.set_params(max_length=np.int64(64), method=np.str_("head"), config=config)
        model = quick.set_params(random_state=random_state).fit(table.text, table.label).model_
        assert model.model.specs["main"].max_length == 64
        return model.model.get_config()["seed"]

    assert seed_of(np.int64(7)) == 7
    state = np.random.RandomState(0)
    assert seed_of(np.random.RandomState(0)) == seed_of(state) != seed_of(state)


def test_a_refit_that_fails_changes_nothing(quick, table):
    before = dict(vars(quick.fit(table.text, table.label)))
    for labels in (["x"] * 160, [["x"], ["x", "x"]] * 80, np.linspace(0, 1, 160), [1, "a"] * 80):
        with pytest.raises(ArpoError):
            quick.fit(table.text, labels)
        assert all(value is before[name] for name, value in vars(quick).items())


def test_half_a_surrogate_pair_is_read_as_in_a_file(quick, table):
    quick.fit([f"{text} \ud83d" for text in table.text], table.label, unlabelled=["dull \ud83d"])
    broken, replaced = quick.predict_proba(["great \ud83d", "great \ufffd"])
    np.testing.assert_allclose(broken, replaced)


def test_several_labels_as_flags_or_lists(quick, table):
    flags = np.array([[word in text for word in ("great", "cable")] for text in table.text], int)

    def as_lists(flags):
        return [list(np.array(["a", "b, c"])[row == 1]) for row in flags]

    named = clone(quick).fit(table.text, as_lists(flags))
    said = quick.fit(table.text, flags).predict(table.text)
    assert (said == flags).mean() > 0.85
    np.testing.assert_array_equal(named.predict(table.text), said)

    flags[:5] = 1 - flags[:5]
    weights = np.arange(len(flags))
    expected = accuracy_score(flags, said, sample_weight=weights)
    assert quick.score(table.text, flags, weights) == pytest.approx(expected)
    assert named.score(table.text, as_lists(flags), weights) == pytest.approx(expected)
    assert named.model_.labels == ["a", "b, c"]
    assert named.score(table.text[:2], [["unknown"], None]) == 0


def test_bad_input_is_named(quick):
    with pytest.raises(NotFittedError):
        quick.predict(["a"])
    with pytest.raises(InputError, match="2 texts, 3 labels"):
        quick.fit(["a", "b"], [0, 1, 0])
    with pytest.raises(InputError, match="none missing"):
        quick.fit(["a", None], [0, 1])
    with pytest.raises(InputError, match="Pass a list of texts"):
        quick.fit({"a": "great", "b": "dull"}, [0, 1])
