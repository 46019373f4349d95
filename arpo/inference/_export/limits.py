"""Exports what a run needs to pass rows to a person: its cut-offs and its novelty statistics."""

import bisect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from arpo.inference._export.subject import Subject
from arpo.trust import MOST_NOVELTY, Novelty

_FILE = "novelty.safetensors"
_PERCENTS = range(50, 100)
_QUANTILES = 200  # so the grid lowers a novelty by less than 0.005


def write_limits(subject: Subject, folder: Path, usage: Mapping[str, Any]) -> dict[str, Any]:
    """Saves the statistics, and returns the entries of usage.json that `decide` reads.

    Args:
        subject: A run with labels.
        folder: The export's.
        usage: What the format's writer gave, with its "features" and its "checks".
    """
    limits = subject.limits
    if limits is None:
        return _without_decide(
            "its run has no cut-offs or novelty statistics. To get them, fit it again on labelled "
            "rows, with the `Trust` stage that `arpo fit` has"
        )
    if not _gives_the_runs_features(subject, usage):
        return _without_decide(
            "in this form the model does not give the features that the run's head reads, and the "
            "novelty is computed from those. Another format may give them"
        )
    safetensors.torch.save_file(novelty_statistics(limits.novelty), folder / _FILE)
    least_confidence = {}
    for percent in _PERCENTS:
        accuracy = percent / 100
        cut_off = limits.held_out.cut_off(accuracy)
        least_confidence[f"{accuracy:g}"] = None if cut_off is None else cut_off.confidence
    return {
        "novelty_file": _FILE,
        "most_novelty": MOST_NOVELTY,
        "least_confidence": least_confidence,
    }


def novelty_statistics(novelty: Novelty) -> dict[str, Tensor]:
    """Returns the statistics, with a grid of quantiles in place of each training row's distance.

    A row that is farther than k of the "distances" has the novelty `novelties[k]`. One of them is
    the very distance beyond which a row is new in kind.
    """
    rows = len(novelty.training_distances)
    first_novel = bisect.bisect_right(range(rows + 1), MOST_NOVELTY, key=lambda rank: rank / rows)
    grid = torch.linspace(1, rows, _QUANTILES + 1, dtype=torch.float64).round().long()
    ranks = torch.cat([grid, torch.tensor([first_novel])]).unique()
    return {
        "centre": novelty.centre,
        "whitener": novelty.whitener.contiguous(),
        "class_means": novelty.class_means.contiguous(),
        "distances": novelty.training_distances[ranks - 1],
        "novelties": torch.nn.functional.pad(ranks, (1, 0)).double() / rows,
    }


def _gives_the_runs_features(subject: Subject, usage: Mapping[str, Any]) -> bool:
    if usage["features"] is None:
        return False
    if subject.int8:  # it rounds on purpose, and its check says what that does to the novelty
        return True
    return usage["checks"]["float32"]["feature_gap"] <= subject.tolerance


def _without_decide(reason: str) -> dict[str, Any]:
    return {"novelty_file": None, "why_no_decide": reason}
