"""Tells what kind of classifier an object is."""

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arpo.auditing._hugging_face import HuggingFace, load_classifier
from arpo.auditing._queries import Classifier
from arpo.errors import ArpoWarning, InputError
from arpo.inference import TrainedModel
from arpo.types import Example

_BATCH_ROWS = 256
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".bin")


def whole_model(model: Any) -> Any:
    """A run or a `TextClassifier` in place of its bound `predict_proba`, for its thresholds."""
    if getattr(model, "__name__", None) == "predict_proba" and hasattr(model, "__self__"):
        owner = model.__self__
        if isinstance(owner, TrainedModel) or hasattr(owner, "model_"):
            return owner
    return model


def as_classifier(
    model: Any, tokenizer: Any, device: Any, stack: contextlib.ExitStack
) -> Classifier:
    """`stack` puts the model back as it was."""
    if isinstance(model, str | os.PathLike):
        if Path(model).suffix in _PICKLES:
            raise InputError(
                f"{model} is a pickle, which can run any code, so arpo does not load it. If you "
                "trust it, load it in Python and pass the model to arpo.audit."
            )
        return load_classifier(os.fspath(model), device)
    if isinstance(model, TrainedModel):
        several = model._predictor.task.layout == "multi_label"
        classifier = _Function(model.predict_proba, model.labels, multi_label=several)
        classifier.stand_for(model, model.labels)
        return classifier
    if hasattr(model, "tokenizer") and hasattr(model, "model"):  # a pipeline of transformers
        model, tokenizer = model.model, tokenizer or model.tokenizer
    if isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        for part in model.modules():
            stack.callback(setattr, part, "training", part.training)
        return HuggingFace(model.eval(), tokenizer)
    if hasattr(model, "predict") or hasattr(model, "predict_proba"):
        return _estimator(model)
    if callable(model):
        owner = getattr(model, "__self__", None)  # of a bound method
        return _Function(model, list(map(str, getattr(owner, "classes_", ()))))
    raise InputError(
        f"A {type(model).__name__} is no classifier that arpo knows. Pass a function from a list "
        "of texts to their probabilities."
    )


def _classes(model: Any) -> list[str]:
    """The names of its columns, if it has them."""
    if hasattr(model, "classes_"):
        return list(map(str, model.classes_))
    return list(map(str, getattr(model, "labels", None) or ()))


def _estimator(model: Any) -> Classifier:
    labels = _classes(model)
    if hasattr(model, "predict_proba"):
        several = getattr(model, "multilabel_", False)
        estimator = _Function(model.predict_proba, labels, multi_label=several)
        if isinstance(getattr(model, "model_", None), TrainedModel):  # a TextClassifier
            estimator.stand_for(model.model_, model._names)
        return estimator
    if not labels:
        raise InputError(f"The {type(model).__name__} has no classes_. Is it fitted?")

    def as_probabilities(texts: list[Any]) -> Any:
        if not hasattr(model, "decision_function"):
            return np.equal.outer(np.asarray(model.predict(texts)).astype(str), labels)
        scores = torch.as_tensor(model.decision_function(texts))
        return scores.sigmoid() if scores.ndim == 1 else scores.softmax(1)

    classifier = _Function(as_probabilities, labels)
    classifier.has_probabilities = False
    return classifier


class _Function(Classifier):
    def __init__(
        self,
        function: Callable[[list[Any]], Any],
        labels: Sequence[str] = (),
        *,
        multi_label: bool = False,
    ) -> None:
        self._function = function
        self.labels = labels or None
        self.multi_label = multi_label

    def stand_for(self, run: TrainedModel, columns: Sequence[str]) -> None:
        """Decides as that run does. `columns` are its names for the function's outputs."""
        self.run = run
        task = run._predictor.task
        if thresholds := getattr(task, "thresholds", None):
            by_label = dict(zip(task.labels, thresholds, strict=True))
            self.thresholds = [by_label.get(name, 0.5) for name in columns]

    def logits(self, rows: Sequence[Example]) -> Tensor:
        texts = [row.text if row.pair is None else (row.text, row.pair) for row in rows]
        batches = (texts[at : at + _BATCH_ROWS] for at in range(0, len(texts), _BATCH_ROWS))
        # A model of ours would give notice of the cut rows in each batch of attacked texts.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* rows are (cut|unreadable)", ArpoWarning)
            chances = torch.cat([self._as_table(self._function(batch)) for batch in batches])
        sums_to_one = self.multi_label or (chances.sum(1) - 1).abs().max() < 0.02
        if not (sums_to_one and chances.min() >= 0 and chances.max() <= 1.001):
            raise InputError(
                "The model must give probabilities, from 0 to 1 and with a sum of 1 for each text. "
                "It gave "
                f"{chances[(chances.sum(1) - 1).abs().nan_to_num(2).argmax()].tolist()[:8]}. For "
                "logits, apply a softmax."
            )
        return (
            chances.logit(1e-12) if self.multi_label else chances.clamp_min(1e-30).log()
        ).float()

    def _as_table(self, answer: Any) -> Tensor:
        """From an array, a data frame, dicts by label, or for two labels the second's share."""
        if hasattr(answer, "columns"):
            answer = answer.to_dict("records")
        if isinstance(answer, list) and answer and isinstance(answer[0], Mapping):
            answer = [{str(name): value for name, value in row.items()} for row in answer]
            self.labels = self.labels or list(answer[0])
            answer = [[row.get(name, 0.0) for name in self.labels] for row in answer]
        try:
            table = (
                answer.detach().cpu().double()
                if isinstance(answer, Tensor)
                else torch.tensor(np.array(answer, float))
            )
        except (ValueError, TypeError):
            raise InputError(
                f"The model must give numbers, but it gave {str(answer)[:80]}."
            ) from None
        if table.ndim not in (1, 2):
            raise InputError(
                f"The model must give a row for each text, got shape {tuple(table.shape)}."
            )
        table = table.view(len(table), -1)
        return torch.cat([1 - table, table], 1) if table.shape[1] == 1 else table
