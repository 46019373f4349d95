"""How much a fresh classifier can read from a set of features."""

import random
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from arpo.errors import require
from arpo.evaluation._predictor import Predictor
from arpo.types import Example

_FOLDS = 5
_MAX_PROBED_ROWS = 1000
_MAX_PROJECTED_ROWS = 240


def probe(
    features: Tensor, targets: Sequence[Hashable] | Tensor, *, seed: int = 0
) -> dict[str, float]:
    """Measures how well a linear model and an MLP predict `targets` from (n, d) `features`.

    Returns their balanced accuracies over five folds, as "linear" and "mlp", and that of "chance".

    Example:
        >>> features = torch.randn(100, 4)
        >>> probe(features, features[:, 0] > 0)["linear"] > 0.8
        True
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    values = targets.tolist() if isinstance(targets, Tensor) else list(targets)
    classes = {value: index for index, value in enumerate(dict.fromkeys(values))}
    require(
        features.ndim == 2 and len(features) == len(values),
        f"Need one target for each row of {tuple(features.shape)}, got {len(values)}.",
    )
    require(
        len(classes) > 1 and min(map(values.count, classes)) >= _FOLDS,
        f"A probe needs two classes or more, with {_FOLDS} rows of each.",
    )
    x = features.detach().cpu().float().numpy()
    y = [classes[value] for value in values]
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
    models = {
        "linear": LogisticRegression(max_iter=300),
        "mlp": MLPClassifier((64,), learning_rate_init=3e-3, max_iter=150, random_state=seed),
    }
    scores = {}
    with warnings.catch_warnings(action="ignore"):
        for name, model in models.items():
            pipeline = make_pipeline(StandardScaler(), model)
            by_fold = cross_val_score(pipeline, x, y, cv=folds, scoring="balanced_accuracy")
            scores[name] = float(by_fold.mean())
    return scores | {"chance": 1 / len(classes)}


def probe_model(predictor: Predictor, examples: Sequence[Example]) -> dict[str, Any] | None:
    """Probes the model's features for the domain and the label. With too few rows it returns None.

    Each domain gives equally many rows of each label, so that neither stands in for the other.
    """
    cells: dict[tuple[str, str], list[Example]] = defaultdict(list)
    for example in examples:
        cells[example.domain, _label(predictor, example)].append(example)
    domains = {domain for domain, _ in cells}
    labels = {label for _, label in cells}
    rows_per_cell = min(_MAX_PROBED_ROWS // len(cells), *map(len, cells.values()))
    if rows_per_cell < _FOLDS or len(cells) < max(2, len(domains) * len(labels)):
        return None
    rng = random.Random(0)
    rows = []
    for cell in cells.values():
        rows += rng.sample(cell, rows_per_cell)

    features = predictor.features(rows)
    scores: dict[str, Any] = {"rows": len(rows)}
    if len(domains) > 1:
        scores["domain"] = _probe_all(features, [row.domain for row in rows])
    if len(labels) > 1:
        scores["label"] = _probe_all(features, [row.label for row in rows])
    return scores


def _probe_all(features: dict[str, Tensor], targets: Sequence[Hashable]) -> dict[str, Any]:
    return {name: probe(z, targets) for name, z in features.items()}


def projection(predictor: Predictor, examples: Sequence[Example]) -> dict[str, Any]:
    """Returns a sample of rows to plot: each one's domain, label and 2-D point by PCA."""
    by_domain = defaultdict(list)
    for example in examples:
        by_domain[example.domain].append(example)
    rows_per_domain = max(1, _MAX_PROJECTED_ROWS // len(by_domain))
    rng = random.Random(0)
    rows = []
    for domain_rows in by_domain.values():
        rows += rng.sample(domain_rows, min(rows_per_domain, len(domain_rows)))
    points = {name: _principal_components(z) for name, z in predictor.features(rows).items()}
    labels = [_label(predictor, row) for row in rows]
    return {"domain": [row.domain for row in rows], "label": labels, "points": points}


def _principal_components(features: Tensor) -> list[list[float]]:
    """Returns each row's coordinates along the two leading principal components."""
    centred = (features - features.mean(0)).double()
    left_vectors, singular_values, _ = torch.linalg.svd(centred, full_matrices=False)
    # A single row has only one component.
    coordinates = torch.nn.functional.pad(left_vectors * singular_values, (0, 1))
    return coordinates[:, :2].round(decimals=3).tolist()


def _label(predictor: Predictor, row: Example) -> str:
    """Returns the row's class. In a task without classes, all rows share the empty one."""
    if predictor.task.layout != "classification" or row.label is None:
        return ""
    return row.label
