"""Each label's figures over several domains, and what they come to in words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

Scores = Mapping[str, Any]
_FEWEST_ROWS_OF_A_LABEL = 5
_CLEARLY_HIGHER_LOSS = 1.05


class LabelCalibration(NamedTuple):
    label: str
    share: float  # of the rows that have it
    probability: float  # the mean that the model gives it
    error: float


class RareLabel(NamedTuple):
    label: str
    share: float
    scores: Scores  # its entry in "classes"


def calibration_by_label(domains: Sequence[Scores]) -> list[LabelCalibration]:
    """Each label's calibration over all the rows, the worst first. Empty for an older run."""
    parts = defaultdict(list)
    for scores in domains:
        for label, figures in _calibration(scores).get("labels", {}).items():
            parts[label].append((figures, scores["rows"]))

    def mean(label: str, key: str) -> float:
        weights = [rows for _, rows in parts[label]]
        return fmean([figures[key] for figures, _ in parts[label]], weights)

    labels = [
        LabelCalibration(label, *(mean(label, key) for key in ("share", "probability", "error")))
        for label in parts
    ]
    ranked = sorted(labels, key=lambda entry: (-entry.error, entry.share))
    # Of two labels that exclude each other the errors are the same, and the rarer one matters.
    if len(ranked) == 2 and all("confusion" in scores for scores in domains):
        ranked.sort(key=lambda entry: entry.share)
    return ranked


def weakest_first(classes: Mapping[str, Scores]) -> list[str]:
    """The labels by rising recall. One that was only ever an answer has none, and comes last."""

    def recall(label: str) -> float:
        value = classes[label]["recall"]
        return math.inf if value is None else value

    return sorted(classes, key=recall)


def rare_labels(scores: Scores) -> list[RareLabel]:
    """The labels that have a precision-recall curve, the lowest average precision first."""
    rare = [
        RareLabel(label, figures["rows"] / scores["rows"], figures)
        for label, figures in scores.get("classes", {}).items()
        if "precision_recall_curve" in figures
    ]
    return sorted(rare, key=lambda entry: entry.scores["average_precision"])


def weakest_label_lines(domains: Sequence[Scores]) -> Iterator[str]:
    found: dict[str, float] = defaultdict(float)
    rows: dict[str, int] = defaultdict(int)
    for scores in domains:
        for label, figures in scores.get("classes", {}).items():
            rows[label] += figures["rows"]
            if figures["recall"] is not None:
                found[label] += figures["recall"] * figures["rows"]
    labels = [label for label in rows if rows[label] >= _FEWEST_ROWS_OF_A_LABEL]
    if not labels:
        labels = [label for label in rows if rows[label]]
    if not labels:
        return
    label = min(labels, key=lambda label: found[label] / rows[label])
    if round(found[label]) < rows[label]:
        yield (
            f"The weakest label is {label}: the model finds {round(found[label]):,} of its "
            f"{rows[label]:,} rows."
        )


def rare_label_lines(domains: Mapping[str, Scores]) -> Iterator[str]:
    """A line on the weakest rare label. One with very few rows is named only if all have few."""
    found = [(name, entry) for name, scores in domains.items() for entry in rare_labels(scores)]
    if not found:
        return

    def rank(item: tuple[str, RareLabel]) -> tuple[bool, float]:
        figures = item[1].scores
        return figures["rows"] < _FEWEST_ROWS_OF_A_LABEL, figures["average_precision"]

    name, (label, share, figures) = min(found, key=rank)
    where = f" in {name}" if len(domains) > 1 else ""
    if figures["predicted"]:
        point = (
            f"The model's answers have precision {figures['precision']:.2f} and recall "
            f"{figures['recall']:.2f}."
        )
    else:
        point = "The model never gives it."
    yield (
        f"The label {label} is rare{where} ({share:.1%} of rows). Its average precision is "
        f"{figures['average_precision']:.2f}, where chance has {share:.2f}. {point}"
    )


def calibration_lines(domains: Sequence[Scores]) -> Iterator[str]:
    if not all("log_loss" in _calibration(scores) for scores in domains):
        return
    sizes = [scores["rows"] for scores in domains]
    loss = fmean([scores["calibration"]["log_loss"] for scores in domains], sizes)
    constant = fmean([scores["calibration"]["constant_log_loss"] for scores in domains], sizes)
    if constant > 0 and loss > _CLEARLY_HIGHER_LOSS * constant:
        yield (
            f"Warning: the log loss is {loss:.3f}, worse than the {constant:.3f} of giving every "
            "row the labels' shares."
        )
    else:
        yield (
            f"The log loss is {loss:.3f}, where giving every row the labels' shares has "
            f"{constant:.3f}."
        )
    worst = calibration_by_label(domains)[0]
    yield (
        f"The worst calibrated label is {worst.label}, off by {100 * worst.error:.1f} points: its "
        f"mean probability is {worst.probability:.1%}, and {worst.share:.1%} of rows have it."
    )


def _calibration(scores: Scores) -> Scores:
    """Empty for a model that gives no probabilities."""
    calibration = scores.get("calibration")
    return {} if calibration is None else calibration
