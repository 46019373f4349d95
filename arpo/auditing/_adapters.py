"""Recognises what kind of classifier an object is, and wraps it as a `Classifier`."""

import contextlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arpo.auditing._checkpoints import load_classifier
from arpo.auditing._function import Function
from arpo.auditing._hugging_face import HuggingFace
from arpo.auditing._queries import Classifier
from arpo.errors import InputError
from arpo.inference import TrainedModel

_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".bin")


def whole_model(model: Any) -> Any:
    """Returns the run or `TextClassifier` of a bound `predict_proba`, and anything else as it is.

    The method alone would not show the model's thresholds.
    """
    if getattr(model, "__name__", None) == "predict_proba" and hasattr(model, "__self__"):
        owner = model.__self__
        if isinstance(owner, TrainedModel) or hasattr(owner, "model_"):
            return owner
    return model


def as_classifier(
    model: Any, tokenizer: Any, device: Any, cleanup: contextlib.ExitStack
) -> Classifier:
    """Wraps any model that `audit` takes. Closing `cleanup` puts the model back as it was."""
    if isinstance(model, str | os.PathLike):
        if Path(model).suffix in _PICKLES:
            raise InputError(
                f"{model} is a pickle, which can run any code, so arpo does not load it. If you "
                "trust it, load it in Python and pass the model to arpo.audit."
            )
        return load_classifier(os.fspath(model), device)
    if isinstance(model, TrainedModel):
        multi_label = model.predictor.task.layout == "multi_label"
        classifier = Function(model.predict_proba, model.labels, multi_label=multi_label)
        classifier.attach_run(model)
        return classifier
    if hasattr(model, "tokenizer") and hasattr(model, "model"):  # a pipeline of transformers
        if tokenizer is None:
            tokenizer = model.tokenizer
        model = model.model
    if isinstance(model, torch.nn.Module) and hasattr(model, "config"):
        for module in model.modules():
            cleanup.callback(setattr, module, "training", module.training)
        return HuggingFace(model.eval(), tokenizer)
    if hasattr(model, "predict_proba"):
        return _from_predict_proba(model)
    if hasattr(model, "predict"):
        return _from_predict(model)
    if callable(model):
        owner = getattr(model, "__self__", None)  # of a bound method
        return Function(model, list(map(str, getattr(owner, "classes_", ()))))
    raise InputError(
        f"A {type(model).__name__} is no classifier that arpo knows. Pass a function from a list "
        "of texts to their probabilities."
    )


def _class_names(estimator: Any) -> list[str]:
    """Returns the names of the estimator's columns, or an empty list if it has none."""
    if hasattr(estimator, "classes_"):
        return list(map(str, estimator.classes_))
    return list(map(str, getattr(estimator, "labels", None) or ()))


def _from_predict_proba(estimator: Any) -> Classifier:
    multi_label = getattr(estimator, "multilabel_", False)
    classifier = Function(estimator.predict_proba, _class_names(estimator), multi_label=multi_label)
    if isinstance(getattr(estimator, "model_", None), TrainedModel):  # a TextClassifier
        classifier.attach_run(estimator.model_)
    return classifier


def _from_predict(estimator: Any) -> Classifier:
    """Wraps an estimator with no probabilities, by its decision function or else its answers."""
    labels = _class_names(estimator)
    if not labels:
        raise InputError(f"The {type(estimator).__name__} has no classes_. Is it fitted?")

    def as_probabilities(texts: list[Any]) -> Any:
        if not hasattr(estimator, "decision_function"):
            predictions = np.asarray(estimator.predict(texts)).astype(str)
            return np.equal.outer(predictions, labels)
        scores = torch.as_tensor(estimator.decision_function(texts))
        return scores.sigmoid() if scores.ndim == 1 else scores.softmax(1)

    classifier = Function(as_probabilities, labels)
    classifier.has_probabilities = False
    return classifier
