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
_MOST_ROWS = 1000
_MOST_POINTS = 240
_TARGETS = ("domain", "label")


def probe(
    features: Tensor, targets: Sequence[Hashable] | Tensor, *, seed: int = 0
) -> dict[str, float]:
    """How well a linear model and an MLP tell `targets` from (n, d) `features`.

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
    x, y = features.detach().cpu().float().numpy(), [classes[value] for value in values]
    folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
    models = {
        "linear": LogisticRegression(max_iter=300),
        "mlp": MLPClassifier((64,), learning_rate_init=3e-3, max_iter=150, random_state=seed),
    }
    with warnings.catch_warnings(action="ignore"):
        scores = {
            name: float(
                cross_val_score(
                    make_pipeline(StandardScaler(), model),
                    x,
                    y,
                    cv=folds,
                    scoring="balanced_accuracy",
                ).mean()
            )
            for name, model in models.items()
        }
    return scores | {"chance": 1 / len(classes)}


def probe_model(predictor: Predictor, examples: Sequence[Example]) -> dict[str, Any] | None:
    """Probes for the domain and the label, or None where there are too few rows.

    Each domain gives equally many rows of each label, so that neither stands in for the other.
    """
    cells: dict[tuple[str, str], list[Example]] = defaultdict(list)
    for example in examples:
        cells[example.domain, _label(predictor, example)].append(example)
    counts = {name: len({key[part] for key in cells}) for part, name in enumerate(_TARGETS)}
    each = min(_MOST_ROWS // len(cells), *map(len, cells.values()))
    if each < _FOLDS or len(cells) < max(2, counts["domain"] * counts["label"]):
        return None
    rng = random.Random(0)
    rows = [row for cell in cells.values() for row in rng.sample(cell, each)]
    features = predictor.features(rows)
    return {"rows": len(rows)} | {
        name: {key: probe(z, [getattr(row, name) for row in rows]) for key, z in features.items()}
        for name, count in counts.items()
        if count > 1
    }


def projection(predictor: Predictor, examples: Sequence[Example]) -> dict[str, Any]:
    """Some rows' domains and labels, and the two leading principal components of their features."""
    rng, domains = random.Random(0), defaultdict(list)
    for example in examples:
        domains[example.domain].append(example)
    each = max(1, _MOST_POINTS // len(domains))
    rows = [row for own in domains.values() for row in rng.sample(own, min(each, len(own)))]
    points = {}
    for name, z in predictor.features(rows).items():
        left, spread, _ = torch.linalg.svd((z - z.mean(0)).double(), full_matrices=False)
        leading = torch.nn.functional.pad(left * spread, (0, 1))[:, :2]  # one row has only one
        points[name] = leading.round(decimals=3).tolist()
    labels = [_label(predictor, row) for row in rows]
    return {"domain": [row.domain for row in rows], "label": labels, "points": points}


def _label(predictor: Predictor, row: Example) -> str:
    return (row.label or "") if predictor.task.layout == "classification" else ""
