"""The default recipe as a scikit-learn estimator."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from arpo.composer import Job
from arpo.errors import require
from arpo.inference import TrainedModel
from arpo.types import Example


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Classifies texts, or pairs of them. It writes no file, and its pickle names the backbone.

    Args:
        model: A Hugging Face model, or its folder. None is e5-small-v2.
        method: A preset of `arpo fit`. "head" tunes nothing, and is many times as fast.
        steps: Of the tuning. None is one pass over the rows.
        lr: Its peak learning rate. None is the tuning's own.
        penalty: Of the closed-form head. None is searched for.
        max_length: Tokens kept from each text.
        config: Any other keys of `arpo fit`, such as `{"model.respell": False}`.
        device: Such as "cpu". None is the accelerator, if there is one.
        random_state: The seed.

    Attributes:
        classes_: The labels, sorted. For multi-label text, those of the columns.
        model_: The `TrainedModel`, which can also `evaluate` and `export`.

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
        max_length: int = 128,
        config: Mapping[str, Any] | None = None,
        device: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.model, self.method, self.steps, self.lr = model, method, steps, lr
        self.penalty, self.max_length, self.config = penalty, max_length, config
        self.device, self.random_state = device, random_state

    def fit(self, X: Any, y: Any, domains: Any = None, unlabelled: Any = None) -> "TextClassifier":
        """Trains a new model.

        Args:
            X: The texts, or (text, pair) rows.
            y: Each one's label. For multi-label text, a (texts, labels) array of 0s and 1s, or a
                list of labels for each.
            domains: Where each comes from.
            unlabelled: Texts of the domain that the model is for.
        """
        rows, cells = _examples(X), self._encode_labels(y)
        names = ["source"] * len(rows) if domains is None else list(map(str, domains))
        require(
            len(rows) == len(cells) == len(names),
            f"Got {len(rows)} texts, {len(cells)} labels and {len(names)} domains.",
        )
        source = [Example(r.text, c, d, r.pair) for r, c, d in zip(rows, cells, names, strict=True)]
        extra = [] if unlabelled is None else _examples(unlabelled)
        own = {"model.name": self.model, "train.steps": self.steps, "train.lr": self.lr}
        own |= {"head.penalty": self.penalty, "device": self.device, "seed": self.random_state}
        settings = {
            "method": self.method,
            "task.name": "multi_label" if self.multilabel_ else "classification",
            "data": {"source": source, "unlabelled": extra, "max_length": self.max_length},
            "data.multi_label": self.multilabel_,
            # A grid of parameters may hold NumPy's numbers.
            **{key: np.asarray(value).item() for key, value in own.items() if value is not None},
        }
        trainer = Job(settings, self.config or {})._fit_in_memory()
        trainer.model.backbone.untuned_states.clear()
        self.model_ = TrainedModel(trainer.model)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """(texts,) labels, or for multi-label text (texts, labels) of 0s and 1s."""
        check_is_fitted(self, "model_")
        said = self.model_.predict(_examples(X))
        if self.multilabel_:
            return np.array([[name in own for name in self._names] for own in said], int)
        return self.classes_[list(map(self._names.index, said))]

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """(texts, labels), in the order of `classes_`."""
        check_is_fitted(self, "model_")
        chances, known = self.model_.predict_proba(_examples(X)).double(), self.model_.labels
        table = np.zeros((len(chances), len(self._names)))
        table[:, list(map(self._names.index, known))] = chances
        return table if self.multilabel_ else table / table.sum(1, keepdims=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        return tags

    def _encode_labels(self, y: Any) -> list[str]:
        """Under names that the readers cannot merge or take for marks, where they might."""
        from sklearn.preprocessing import MultiLabelBinarizer

        y = y.toarray() if hasattr(y, "toarray") else y
        is_lists = isinstance(
            next(iter(np.asarray(y, object)), None), list | set | tuple | np.ndarray
        )
        flags = np.asarray(y, object)
        is_flags = flags.ndim == 2 and flags.shape[1] > 1 and set(flags.flat) <= {0, 1}
        self.multilabel_ = is_flags or (is_lists and flags.shape[1:] != (1,))
        if is_flags:
            self.classes_ = np.arange(flags.shape[1])
        elif self.multilabel_:
            flags = (binarizer := MultiLabelBinarizer()).fit_transform(y)
            self.classes_ = binarizer.classes_
        else:
            check_classification_targets(y := column_or_1d(y, warn=True))
            self.classes_, indices = np.unique(y, return_inverse=True)
        names = list(map(str, self.classes_))
        plain = len({own.casefold() for own in names}) == len(names) and all(
            own.isascii() and own.isidentifier() and own != "nan" for own in names
        )
        self._names = names if plain else [str(index) for index in range(len(names))]
        if not self.multilabel_:
            return [self._names[index] for index in indices]
        return [json.dumps([self._names[index] for index in np.flatnonzero(row)]) for row in flags]


def _examples(texts: Any) -> list[Example]:
    require(not isinstance(texts, str), "Pass a list of texts, as in predict([text]).")
    table = np.asarray(texts if hasattr(texts, "shape") else list(texts), object)
    table = table[:, None] if table.ndim == 1 else table
    require(
        table.ndim == 2 and table.shape[1] <= 2 and all(isinstance(own, str) for own in table.flat),
        "Each row must be a text or a pair of texts, with none missing.",
    )
    return [Example(str(row[0]), pair=str(row[1]) if len(row) > 1 else None) for row in table]
