"""Reads the files that the pages are made from, and checks the parts that they show.

Only this step calls a file damaged, so an error in a section or a template surfaces as itself.
`_shapes.py` explains the notation. A key that an earlier release did not store is optional.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from arpo.errors import RunError
from arpo.report._shapes import OrNone, check_shape
from arpo.runs import FULL, HISTORY, MANIFEST, METRICS, RunFolder, trial_file

COMPARISON = "comparison.json"
COMPARISON_PAGE = "comparison.html"

_PAIR = (float, float)
_STEP = {str: float}  # the terms of the loss, and the gate's weight

# The scores of one set of rows.
_LABEL = {
    "rows": int,
    "predicted": int,
    "attacked_rows": int,
    "precision": OrNone(float),
    "precision_interval": OrNone(_PAIR),
    "recall": OrNone(float),
    "recall_interval": OrNone(_PAIR),
    "robust_recall": OrNone(float),
    "robust_recall_interval": OrNone(_PAIR),
    "recall_before_attack?": OrNone(float),
    "average_precision?": OrNone(float),
    "precision_recall_curve?": {"precision": [float], "recall": [float]},
}
_LABEL_CALIBRATION = {
    "share": float,
    "probability": float,
    "error": float,
    "bins": [{"rows": int, "probability": float, "share": float}],
}
_CALIBRATION = {
    "error": float,
    "bins": [{"rows": int, "confidence": float, "accuracy": float}],
    "log_loss?": float,
    "constant_log_loss?": float,
    "labels?": {str: _LABEL_CALIBRATION},
}
_FLIP = {"text": str, "attacked": str, "predicted": object}
_SHARE = {"accuracy": float, "interval?": _PAIR}
_SEARCHING_ATTACK = _SHARE | {"rows": int, "flipped": [_FLIP], "before_attack?": _SHARE}
_SCORES = {
    "rows": int,
    "metric": str,
    "interval?": _PAIR,
    "robust_interval?": _PAIR,
    "majority?": float,
    "suite_rows?": int,
    "repeated_rows?": int,
    "cut_rows?": int,
    "unreadable_rows?": int,
    "before_attack?": dict,
    "classes?": {str: _LABEL},
    "confusion?": [(str, str, int)],
    "calibration?": OrNone(_CALIBRATION),
    "mistakes?": [{"text": str, "label": object, "predicted": object, "probability": float}],
    "attacks?": {str: {"interval?": _PAIR, "flipped?": [_FLIP]}},
    "flipped?": [_FLIP | {"attack": str}],
    "typo_search?": _SEARCHING_ATTACK | {"edits": int},
    "textattack?": {str: _SEARCHING_ATTACK},
    "embedding_pgd?": OrNone({"rows": int, "radii": {str: _SHARE}, "before_attack?": _SHARE}),
}
_BY_ROLE = {"source": {str: _SCORES}, "target": {str: _SCORES}}

# The metrics.json of `arpo fit`.
_OBJECTIVES = {"accuracy": float, "robustness": float, "cost": float}
_STRATEGY = {"operators": {str: float}, "alpha": float, "theta": OrNone(float), "settings": dict}
_TRIAL = {
    "number": int,
    "strategy": _STRATEGY,
    "scores": OrNone(_OBJECTIVES),
    "full_scores": OrNone(_OBJECTIVES),
    "error": OrNone(str),
}
_SEARCH = {
    "trials": [_TRIAL],
    "front": [int],
    "hypervolumes": [float],
    "effects": {str: _OBJECTIVES},
}
_CANDIDATE = {
    "number": int,
    "keys": dict,
    "values?": {"accuracy": float, "robustness": float, "latency": float},
}
_PROBES = {str: {"linear": float, "mlp": float, "chance": float}}
_WRONG_LABEL = {"text": str, "label": str, "suggested": str, "probability": float}
_TRUST = {"rows": int, "coverage": [{"accuracy": float, "answered": float}]}
_RUN_METRICS = _BY_ROLE | {
    "trial": int,
    "trials": int,
    "strategy": _STRATEGY,
    "objectives": {"cost": float},
    "search": OrNone(_SEARCH),
    "probes": OrNone({"rows": int, "domain?": _PROBES, "label?": _PROBES}),
    "projection": OrNone({"domain": [str], "label": [str], "points": {str: [_PAIR]}}),
    "baseline?": OrNone(_BY_ROLE),
    "budget?": OrNone({"seconds": float, "trials": [_CANDIDATE], "front": [int], "chosen": int}),
    "kept?": OrNone({"step": int, "averaged": object, "score": float, "scores": [_PAIR]}),
    "stages?": {str: {"trust?": _TRUST}},  # a user's stage may record anything
    "wholly_repeated?": {str: int},
    "wrong_labels?": OrNone({"listed": int, "first": [_WRONG_LABEL]}),
}

# The metrics.json of `arpo distill`.
_ATTACKED_IMAGE = {"f1": float, "f2": float, "mistake": OrNone(int)}
_KEPT_STATE = OrNone({"step": int, "rows": int, "checks": [{"step": int}]})
_DISTILL_METRICS = {
    "start?": {str: {"rows": int}},
    "kept?": _KEPT_STATE,
    "teacher_kept?": _KEPT_STATE,
    "method": str,
    "attack": {"radius": float, "steps": int},
    "scores": {str: {"rows": int}},
    "survey": OrNone({"names": [str], "adversaries": {str: [_ATTACKED_IMAGE]}}),
}

# comparison.json.
_FIGURES = {str: {"mean": float, "difference?": float, "interval?": OrNone(_PAIR)}}
_METHOD = {"figures": _FIGURES, "cost": float}
_COMPARED_RUN = {
    "method": str,
    "held_out": OrNone(str),
    "seed": int,
    "lr_factor": float,
    "figures": {str: float},
    "folder?": str,
}
_COMPARISON = {
    "baseline": str,
    "table": {str: _METHOD},
    "runs": [_COMPARED_RUN],
    "training_rows?": {str: int},
    "curves?": {str: {"loss": [_PAIR], "validation": [_PAIR]}},
    "levels?": {str: {str: _FIGURES}},
    "sweeps?": {str: {str: {str: OrNone(_METHOD | {"method": str, "training_rows": int})}}},
    "sweep_runs?": [_COMPARED_RUN],
}


class StoredRun(NamedTuple):
    manifest: Mapping[str, Any]
    metrics: Mapping[str, Any]
    steps: list[dict[str, float]]  # of the chosen training


def read_run(folder: RunFolder) -> StoredRun:
    manifest = _read(folder, MANIFEST, {"backbone": {"name": str}})
    metrics = _read(folder, METRICS, _RUN_METRICS)
    for role in _BY_ROLE:
        for domain, scores in metrics[role].items():
            # These keys are named after the task's metric.
            shape = {scores["metric"]: float}
            if "suite" in scores:
                shape[f"robust_{scores['metric']}"] = float
            check_shape(scores, shape, folder.path / METRICS, f"{role}/{domain}")
    history = _read(folder, trial_file(metrics["trial"], FULL), {"steps": [_STEP]})
    return StoredRun(manifest, metrics, history["steps"])


def read_distillation(folder: RunFolder) -> StoredRun:
    model = {"name": object}
    return StoredRun(
        manifest=_read(folder, MANIFEST, {"student": model, "teacher": OrNone(model)}),
        metrics=_read(folder, METRICS, _DISTILL_METRICS),
        steps=_read(folder, HISTORY, [_STEP]),
    )


def read_comparison(folder: RunFolder) -> Mapping[str, Any]:
    results = _read(folder, COMPARISON, _COMPARISON)
    if not results["runs"] or results["baseline"] not in results["table"]:
        raise RunError(f"{folder.path / COMPARISON} is damaged: it has no run of its baseline.")
    return results


def _read(folder: RunFolder, name: str, shape: Any) -> Any:
    content = folder.read_json(name)
    check_shape(content, shape, folder.path / name)
    return content
