"""Logistic regression with a tuned penalty, as the head of a frozen model."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight


def tuned_logistic_regression(features, rows, by_domain=False):
    """Its penalty is chosen on each source held out in turn, or with one source on four folds.

    Every label counts alike, or with `by_domain` every pairing of a domain and a label.
    """
    labels, domains = [row.label for row in rows], [row.domain for row in rows]
    folds = LeaveOneGroupOut() if len(set(domains)) > 1 else StratifiedKFold(4)
    model = make_pipeline(
        StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=500)
    )
    grid = {"logisticregression__C": np.logspace(-5, 0, 11)}
    search = GridSearchCV(model, grid, scoring="balanced_accuracy", cv=folds)
    groups = [f"{row.domain} {row.label}" if by_domain else "" for row in rows]
    weights = {"logisticregression__sample_weight": compute_sample_weight("balanced", groups)}
    return search.fit(features, labels, groups=domains, **weights).best_estimator_


def logistic_regression(predictor, rows, by_domain):
    """Makes it the head of a frozen model's `predictor`, so that it faces the same attacks."""
    features = predictor.features(rows)["head"].numpy()
    scaler, model = tuned_logistic_regression(features, rows, by_domain)
    weight, bias = torch.tensor(model.coef_.T), torch.tensor(model.intercept_)
    if len(bias) == 1:
        weight, bias = torch.cat([0 * weight, weight], 1), torch.cat([0 * bias, bias])
    assert list(model.classes_) == predictor.task.labels
    standard = {"centre": torch.tensor(scaler.mean_), "scale": torch.tensor(scaler.scale_)}
    linear = {"invariant": weight, "weight": torch.eye(len(bias)), "bias": bias}
    predictor.model.readout(0).load(standard | linear)
