import io

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import arpo
from arpo.errors import InputError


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
    joblib.dump(classifier, stored := io.BytesIO())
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


@pytest.mark.parametrize("pair", [(-1, 1), (True, False), ("a", "A"), ("-", "#N/A"), (10, 9)])
def test_any_labels_come_back_as_they_went_in(quick, table, pair):
    labels = np.where(table.label == "Good", *pair)
    said, chances = (
        quick.fit(table.text, labels).predict(table.text),
        quick.predict_proba(table.text),
    )
    assert said.dtype == labels.dtype
    assert (said == labels).mean() > 0.9
    np.testing.assert_array_equal(quick.classes_[chances.argmax(1)], said)


def test_several_labels_as_flags_or_lists(quick, table):
    flags = np.array([[word in text for word in ("great", "cable")] for text in table.text], int)
    lists = [[name for name, on in zip("ab", row, strict=True) if on] for row in flags]
    said = quick.fit(table.text, flags).predict(table.text)
    assert (said == flags).mean() > 0.85
    np.testing.assert_array_equal(clone(quick).fit(table.text, lists).predict(table.text), said)


def test_bad_input_is_named(quick):
    with pytest.raises(NotFittedError):
        quick.predict(["a"])
    with pytest.raises(InputError, match="2 texts, 3 labels"):
        quick.fit(["a", "b"], [0, 1, 0])
    with pytest.raises(InputError, match="none missing"):
        quick.fit(["a", None], [0, 1])
