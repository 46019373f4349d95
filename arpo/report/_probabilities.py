"""The sections on a classifier's probabilities: its rare labels, and its calibration."""

from markupsafe import Markup

from arpo.report._charts import Point, chart, precision_recall, reliability
from arpo.report._html import counted, long_table, named, section, side_by_side
from arpo.report._labels import RareLabel, Scores, calibration_by_label, rare_labels

_MOST_CHARTS = 4


def rare_label_section(scores: Scores) -> Markup:
    rare = rare_labels(scores)
    rows = [
        (
            named(entry.label),
            counted(f"{entry.share:.1%}", entry.scores["rows"]),
            f"{entry.scores['average_precision']:.3f}",
            f"{entry.scores['precision']:.3f}" if entry.scores["predicted"] else "-",
            f"{entry.scores['recall']:.3f}",
        )
        for entry in rare
    ]
    about = (
        "Accuracy says little of a rare label. Its curve shows the precision and recall that each "
        "threshold would give, and average precision is the area under it. The dashed line is "
        "chance, which is the label's share."
    )
    if len(rare) > _MOST_CHARTS:
        about += f" The {_MOST_CHARTS} weakest are drawn."
    columns = "Label", "Share", Markup("Average <br>precision"), "Precision", "Recall"
    charts = map(_curve, rare[:_MOST_CHARTS])
    return section("Rare labels", about, long_table(columns, rows), side_by_side(*charts))


def _curve(entry: RareLabel) -> Markup:
    figures = entry.scores
    curve = figures["precision_recall_curve"]
    answers = Point(figures["recall"], figures["precision"]) if figures["predicted"] else None
    return precision_recall(entry.label, curve["recall"], curve["precision"], entry.share, answers)


def calibration_section(scores: Scores) -> Markup:
    calibration = scores["calibration"]
    if "labels" not in calibration:
        return _of_the_answers(calibration)
    labels = calibration_by_label([scores])
    rows = [
        (named(label), f"{share:.1%}", f"{probability:.1%}", f"{100 * error:.1f}\u00a0points")
        for label, share, probability, error in labels
    ]
    about = (
        f"The log loss is {calibration['log_loss']:.3f}, where giving every row the labels' shares "
        f"has {calibration['constant_log_loss']:.3f}. Lower is better."
    )
    if "temperature" in calibration:
        about += (
            f" Dividing the logits by a temperature of {calibration['temperature']:.2f} would "
            f"leave {calibration['log_loss_with_temperature']:.3f}, cross-validated on these rows."
        )
    about += (
        " A label's error is the mean gap between its probability and how often rows with that "
        "probability have it. Below the line, the probability is too high. Each dot is marked "
        "with its number of rows."
    )
    # With two labels that exclude each other, one chart is the other upside down.
    drawn = 1 if "confusion" in scores and len(labels) == 2 else _MOST_CHARTS
    if len(labels) > _MOST_CHARTS:
        about += f" The {_MOST_CHARTS} worst labels are drawn."
    charts = [
        reliability(
            entry.label, _points(calibration["labels"][entry.label], "probability", "share")
        )
        for entry in labels[:drawn]
    ]
    columns = "Label", "Share", Markup("Mean <br>probability"), "Error"
    return section("Calibration", about, long_table(columns, rows), side_by_side(*charts))


def _of_the_answers(calibration: Scores) -> Markup:
    """All that an earlier release stored."""
    total = sum(part["rows"] for part in calibration["bins"])
    about = (
        f"Over {total:,} answers, the model's probability differs from how often it is right by "
        f"{100 * calibration['error']:.1f} percentage points on average. Dots below the line are "
        "overconfident. Each is marked with its number of answers. A single label may be much "
        "further off: `arpo evaluate` gives each one's calibration."
    )
    points = _points(calibration, "confidence", "accuracy")
    figure = chart("Reliability", {"": points}, "probability", "share right", diagonal=True)
    return section("Calibration", about, side_by_side(figure))


def _points(calibration: Scores, x: str, y: str) -> list[Point]:
    return [Point(part[x], part[y], f"{part['rows']:,}", 5) for part in calibration["bins"]]
