"""The sections on a classifier's probabilities: its rare labels, and its calibration."""

from markupsafe import Markup

from arpo.report._charts import Chart, Point, precision_recall, reliability, scatter
from arpo.report._labels import RareLabel, Scores, calibration_by_label, rare_labels
from arpo.report._templates import render

_MOST_CHARTS = 4


def rare_label_section(scores: Scores) -> Markup:
    labels = rare_labels(scores)
    charts = [_precision_recall_chart(rare) for rare in labels[:_MOST_CHARTS]]
    return render("scores/rare_labels.html", labels=labels, charts=charts)


def _precision_recall_chart(rare: RareLabel) -> Chart:
    curve = rare.scores["precision_recall_curve"]
    answers = None
    if rare.scores["predicted"]:
        answers = Point(rare.scores["recall"], rare.scores["precision"])
    return precision_recall(rare.label, curve["recall"], curve["precision"], rare.share, answers)


def calibration_section(scores: Scores) -> Markup:
    calibration = scores["calibration"]
    if "labels" not in calibration:
        return _answer_calibration_section(calibration)
    labels = calibration_by_label([scores])
    # With two labels that exclude each other, one chart is the other upside down.
    is_binary = "confusion" in scores and len(labels) == 2
    chart_count = 1 if is_binary else _MOST_CHARTS
    charts = []
    for entry in labels[:chart_count]:
        points = _points(calibration["labels"][entry.label]["bins"], "probability", "share")
        charts.append(reliability(entry.label, points))
    return render(
        "scores/calibration.html",
        calibration=calibration,
        labels=labels,
        charts=charts,
        most_charts=_MOST_CHARTS,
    )


def _answer_calibration_section(calibration: Scores) -> Markup:
    """For a run of an earlier release, which stored no calibration for each label."""
    bins = calibration["bins"]
    series = {"": _points(bins, "confidence", "accuracy")}
    return render(
        "scores/answer_calibration.html",
        answers=sum(bin_["rows"] for bin_ in bins),
        error=calibration["error"],
        chart=scatter("Reliability", series, "probability", "share right", diagonal=True),
    )


def _points(bins: list[Scores], x: str, y: str) -> list[Point]:
    return [Point(bin_[x], bin_[y], note=f"{bin_['rows']:,}", size=5) for bin_ in bins]
