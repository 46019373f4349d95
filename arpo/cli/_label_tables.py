"""The tables that have a row for each label."""

from collections.abc import Mapping, Sequence
from typing import Any

from arpo.cli._printing import interval, print_table

Scores = Mapping[str, Any]
_MOST_LABELS = 12


def print_classes(classes: Mapping[str, Scores]) -> None:
    from arpo.report import weakest_first

    rates = ("precision", "recall", "robust_recall")
    _print_first(
        "By label, the weakest first",
        ("Label", "Rows", "Precision", "Recall", "Recall, attacked"),
        [
            (label, classes[label]["rows"], *(_rate(classes[label], name) for name in rates))
            for label in weakest_first(classes)
        ],
    )


def print_rare_labels(scores: Scores, title: str = "Rare labels") -> None:
    from arpo.report import rare_labels

    _print_first(
        f"{title}, the weakest first",
        ("Label", "Share", "Average precision", "Precision", "Recall"),
        [
            (
                label,
                f"{share:.3f}",
                f"{figures['average_precision']:.3f}",
                _rate(figures, "precision"),
                _rate(figures, "recall"),
            )
            for label, share, figures in rare_labels(scores)
        ],
    )


def print_calibration(domains: Sequence[Scores], title: str = "Calibration") -> None:
    from arpo.report import calibration_by_label

    _print_first(
        f"{title}, the worst label first",
        ("Label", "Share", "Mean probability", "Error"),
        [
            (label, f"{share:.3f}", f"{probability:.3f}", f"{error:.3f}")
            for label, share, probability, error in calibration_by_label(domains)
        ],
    )


def _print_first(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Prints the first rows of a table, if it has any."""
    if len(rows) > _MOST_LABELS:
        title += f" ({_MOST_LABELS} of {len(rows)})"
    if rows:
        print_table(title, columns, rows[:_MOST_LABELS])


def _rate(scores: Scores, name: str) -> str:
    if scores[name] is None:
        return "-"
    return f"{scores[name]:.3f} {interval(scores[f'{name}_interval'])}"
