"""The default recipe as a scikit-learn estimator."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from arpo._classifier._labels import (
    RowLabels,
    all_labels,
    is_missing,
    labels_of_rows,
    mixes_text,
    read_labels,
)
from arpo._classifier._weights import read_weights
from arpo.composer import Job
from arpo.data import ExactLabels
from arpo.errors import require
from arpo.inference import TrainedModel
from arpo.types import Example

_DEFAULT_DOMAIN = "source"


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Classifies texts, or pairs of them. It writes no file, and its pickle names the backbone.

    Args:
        model: A Hugging Face model, or its folder. None chooses one that suits the texts.
        method: A preset of `arpo fit`. "head" tunes nothing, and is many times as fast.
        steps: The number of tuning steps. None is up to three passes over the rows.
        lr: The peak learning rate. None is the tuning's default.
        penalty: The ridge penalty of the closed-form head. None searches for the best.
        max_length: Tokens kept from each text. None is the model's limit.
        config: Any other keys of `arpo fit`, such as `{"model.respell": False}`.
        device: Such as "cpu". None is the accelerator, if there is one.
        random_state: The seed, or a `RandomState` to draw it from. None is NumPy's global one.

    Attributes:
        classes_: The labels, sorted. For multi-label text, the label of each column.
        model_: The `TrainedModel`, which can also `decide`, `check`, `embed`, `evaluate` and
            `export`. It has the same labels, as text.

    Example:
        >>> texts = [f"{word} plot {n}" for n in range(20) for word in ("great", "dull")]
        >>> classifier = arpo.TextClassifier(method="head").fit(texts, [1, 0] * 20)
        >>> classifier.predict(["great plot 3"]).tolist()
        [1]
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        method: str = "arpo",
        steps: int | None = None,
        lr: float | None = None,
        penalty: float | None = None,
        max_length: int | None = None,
        config: Mapping[str, Any] | None = None,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.method = method
        self.steps = steps
        self.lr = lr
        self.penalty = penalty
        self.max_length = max_length
        self.config = config
        self.device = device
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        domains: Any = None,
        unlabelled: Any = None,
        sample_weight: Any = None,
    ) -> "TextClassifier":
        """Trains a new model. If that fails, the estimator stays as it was.

        Args:
            X: The texts, or (text, pair) rows.
            y: Each text's label. For multi-label text, a (texts, labels) array of 0s and 1s, or a
                list of labels for each. A row with None, NaN or a blank is left out, as in a file.
            domains: The domain that each text comes from.
            unlabelled: Texts of the domain that the model is for.
            sample_weight: How much each text counts beside the others. A weight of 2 is much like
                two copies of the row, and a row with 0 is left out.
        """
        rows = _examples(X)
        labels = read_labels(y)
        domains = [None] * len(rows) if domains is None else list(domains)
        require(
            len(rows) == len(labels.rows) == len(domains),
            f"Got {len(rows)} texts, {len(labels.rows)} labels and {len(domains)} domains.",
        )
        weights = read_weights(sample_weight, len(rows))
        names = [str(label) for label in labels.classes]
        name_of = dict(zip(labels.classes, names, strict=True))
        source = [
            Example(
                row.text,
                label=_example_label(row_labels, name_of, labels.is_multi_label),
                domain=_DEFAULT_DOMAIN if is_missing(domain) else str(domain),
                pair=row.pair,
                weight=weight,
            )
            for row, row_labels, domain, weight in zip(
                rows, labels.rows, domains, weights, strict=True
            )
            if weight > 0
        ]
        settings = {
            "task.name": "multi_label" if labels.is_multi_label else "classification",
            "data.source": ExactLabels(_DEFAULT_DOMAIN, source, tuple(names)),
            "data.unlabelled": [] if unlabelled is None else _examples(unlabelled),
            "data.multi_label": labels.is_multi_label,
        }
        trainer = Job(settings, self._parameters(), self.config or {}).train()
        trainer.model.backbone.forget_states()

        self.model_ = TrainedModel(trainer.model)
        self.classes_ = labels.classes
        self.multilabel_ = labels.is_multi_label
        self._names = names
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Returns (texts,) labels, or for multi-label text (texts, labels) of 0s and 1s."""
        check_is_fitted(self, "model_")
        predictions = self.model_.predict(_examples(X))
        if self.multilabel_:
            flags = [[name in labels for name in self._names] for labels in predictions]
            return np.array(flags, int)
        return self.classes_[[self._names.index(label) for label in predictions]]

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Returns (texts, labels) probabilities, in the order of `classes_`."""
        check_is_fitted(self, "model_")
        probabilities = self.model_.predict_proba(_examples(X)).double()
        columns = [self._names.index(label) for label in self.model_.labels]
        table = np.zeros((len(probabilities), len(self._names)))
        table[:, columns] = probabilities
        return table if self.multilabel_ else table / table.sum(1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of rows whose labels are all right. A row with no label is left out.

        Args:
            X: The texts.
            y: Their labels, in any form that `fit` takes.
            sample_weight: Each row's weight.
        """
        predicted = labels_of_rows(self.predict(X), self.classes_)
        truth = labels_of_rows(y, self.classes_)
        weights = np.ones(len(predicted)) if sample_weight is None else np.asarray(sample_weight)
        require(
            len(predicted) == len(truth) == len(weights),
            f"Got {len(predicted)} texts, {len(truth)} labels and {len(weights)} weights.",
        )
        given = all_labels(truth)
        require(
            not mixes_text([*self.classes_, *given]),
            f"y has labels such as {given[:1]}, and the classes are {self.classes_.tolist()[:9]}.",
        )
        scored = [index for index, labels in enumerate(truth) if labels is not None]
        require(bool(scored), "No row has a label to be scored against.")
        is_right = [set(predicted[index] or ()) == set(truth[index] or ()) for index in scored]
        return float(np.average(is_right, weights=weights[scored]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.classifier_tags.multi_label = True
        return tags

    def _parameters(self) -> dict[str, Any]:
        """Returns the parameters that are set, under their config keys."""
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = check_random_state(seed).randint(np.iinfo(np.int32).max)
        parameters = {
            "method": self.method,
            "model.name": self.model,
            "train.steps": self.steps,
            "train.lr": self.lr,
            "head.penalty": self.penalty,
            "data.max_length": self.max_length,
            "device": self.device,
            "seed": seed,
        }
        return {key: value for key, value in parameters.items() if value is not None}


def _example_label(
    labels: RowLabels, name_of: Mapping[Any, str], is_multi_label: bool
) -> str | None:
    """Returns a row's labels as `Example.label` holds them: a name, or a JSON list of names."""
    if labels is None:
        return None
    names = [name_of[label] for label in labels]
    return json.dumps(names) if is_multi_label else names[0]


def _examples(texts: Any) -> list[Example]:
    """Returns unlabelled rows from a list, array or data frame with one or two columns of text."""
    require(not isinstance(texts, str | Mapping), "Pass a list of texts, as in predict([text]).")
    table = np.asarray(texts if hasattr(texts, "shape") else list(texts), object)
    if table.ndim == 1:
        table = table[:, None]
    require(
        table.ndim == 2
        and table.shape[1] <= 2
        and all(isinstance(cell, str) for cell in table.flat),
        "Each row must be a text or a pair of texts, with none missing.",
    )
    return [Example(str(row[0]), pair=str(row[1]) if len(row) > 1 else None) for row in table]
