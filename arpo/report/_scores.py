"""The sections on one set of rows in detail, which a run's page and an audit's share."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from arpo.report._attacks import attack_sections
from arpo.report._charts import heat_map
from arpo.report._edited_rows import described_answer
from arpo.report._estimates import Estimate, is_sampled
from arpo.report._labels import Scores, rare_labels, weakest_first
from arpo.report._probabilities import calibration_section, rare_label_section
from arpo.report._templates import render

_MOST_LABELS_IN_A_MATRIX = 10
_MOST_CONFUSIONS = 8


def detail_sections(scores: Scores) -> Iterator[Markup]:
    if "classes" in scores:
        yield _label_section(scores)
    if rare_labels(scores):
        yield rare_label_section(scores)
    if scores.get("calibration"):
        yield calibration_section(scores)
    if scores.get("mistakes"):
        yield _mistake_section(scores["mistakes"])
    yield from attack_sections(scores)


def _label_section(scores: Scores) -> Markup:
    """Each label's scores, and the confusions: as a matrix of counts, or for many as a heat map."""
    classes = scores["classes"]
    labels = weakest_first(classes)
    matrix = None
    chart = None
    commonest = None
    if "confusion" in scores:
        counts = Counter({(label, answer): rows for label, answer, rows in scores["confusion"]})
        cells = {label: _matrix_row(counts, label, labels) for label in labels}
        if len(labels) <= _MOST_LABELS_IN_A_MATRIX:
            matrix = cells
        else:
            shares = [[cell["share"] for cell in row] for row in cells.values()]
            title = "Each label's share of answers"
            chart = heat_map(title, shares, "answer", "label, by its number above")
            commonest = _commonest_confusions(counts)
    return render(
        "scores/labels.html",
        labels=[_label_row(place, name, classes[name]) for place, name in enumerate(labels, 1)],
        is_sampled=is_sampled(scores),
        matrix=matrix,
        heat_map=chart,
        commonest=commonest,
    )


def _label_row(place: int, name: str, scores: Scores) -> dict[str, Any]:
    is_sample = scores["attacked_rows"] < scores["rows"]
    return {
        "place": place,
        "name": name,
        "precision": Estimate(
            scores["precision"], scores["precision_interval"], scores["predicted"]
        ),
        "recall": Estimate(scores["recall"], scores["recall_interval"], scores["rows"]),
        "attacked": Estimate(
            scores["robust_recall"],
            scores["robust_recall_interval"],
            scores["attacked_rows"],
            before=scores.get("recall_before_attack") if is_sample else None,
        ),
    }


def _matrix_row(
    counts: Counter[tuple[str, str]], label: str, answers: list[str]
) -> list[dict[str, float]]:
    rows = [counts[label, answer] for answer in answers]
    total = max(sum(rows), 1)
    return [{"rows": count, "share": count / total} for count in rows]


def _commonest_confusions(counts: Counter[tuple[str, str]]) -> list[dict[str, Any]]:
    confusions = [
        {"label": label, "answer": answer, "rows": rows}
        for (label, answer), rows in counts.most_common()
        if label != answer
    ]
    return confusions[:_MOST_CONFUSIONS]


def _mistake_section(mistakes: list[Scores]) -> Markup:
    rows = [
        {
            "text": mistake["text"],
            "label": described_answer(mistake["label"]),
            "answer": described_answer(mistake["predicted"]),
            "probability": mistake["probability"],
        }
        for mistake in mistakes
    ]
    return render("scores/mistakes.html", mistakes=rows)
