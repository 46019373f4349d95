"""The page of `arpo distill`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from arpo.report._charts import Point, scatter
from arpo.report._stored import StoredRun
from arpo.report._templates import render
from arpo.report._training import training_section

_MOST_CLASSES = 20
# By the key of the clean score: its title, and the key of the attacked score.
_METRICS = {
    "accuracy": ("Accuracy", "robust_accuracy"),
    "unseen_accuracy": ("Accuracy on classes never trained on", "unseen_robust_accuracy"),
    "auc": ("AUC", "robust_auc"),
    "text_recall_at_1": ("Text recall at 1", "robust_text_recall_at_1"),
    "image_recall_at_1": ("Image recall at 1", "robust_image_recall_at_1"),
    "cider": ("CIDEr", "robust_cider"),
}


class ScoreRow(NamedTuple):
    images: str  # the name of the set
    rows: int
    metric: str
    clean: float
    attacked: float


def sections(run: StoredRun) -> Iterator[Markup]:
    metrics = run.metrics
    yield _student_section(metrics, run.manifest)
    risks = {name: scores for name, scores in metrics["scores"].items() if "natural_risk" in scores}
    if risks:
        yield render("distill/risks.html", scores=risks)
    if metrics["survey"]:
        yield _objective_section(metrics["survey"])
        yield _coverage_section(metrics["survey"])
    yield training_section(run.steps)


def score_rows(metrics: Mapping[str, Any]) -> list[ScoreRow]:
    return [
        ScoreRow(name, scores["rows"], title, scores[clean], scores[attacked])
        for name, scores in metrics["scores"].items()
        for clean, (title, attacked) in _METRICS.items()
        if clean in scores
    ]


def described_attack(attack: Mapping[str, Any]) -> str:
    search = f"{attack['steps']} steps of PGD"
    if "queries" in attack:
        search = (
            f"APGD, APGD on up to {attack['targets']} targets ({attack['steps']} steps each) and "
            f"{attack['queries']} queries of Square"
        )
    return f"{search} at radius {255 * attack['radius']:.3g}/255"


def _student_section(metrics: Mapping[str, Any], manifest: Mapping[str, Any]) -> Markup:
    return render(
        "distill/student.html",
        method=metrics["method"],
        student=manifest["student"]["name"],
        teacher=manifest["teacher"]["name"] if manifest["teacher"] else None,
        attack=described_attack(metrics["attack"]),
        rows=score_rows(metrics),
    )


def _objective_section(survey: Mapping[str, Any]) -> Markup:
    objectives = {}
    rotated = {}
    for adversary, images in survey["adversaries"].items():
        points = [Point(image["f1"], image["f2"]) for image in images]
        objectives[adversary] = points
        # Both objectives carry the same penalty, so their difference isolates the expected class,
        # and their mean isolates the penalty.
        rotated[adversary] = [
            Point((1 + point.x - point.y) / 2, (1 - point.x - point.y) / 2) for point in points
        ]
    charts = [
        scatter("The two objectives", objectives, "F1", "F2"),
        scatter("Spread and strength", rotated, "expected class, scaled", "minus the penalty"),
    ]
    return render("distill/objectives.html", charts=charts)


def _coverage_section(survey: Mapping[str, Any]) -> Markup:
    classes = survey["names"]
    mistakes = {}  # by adversary: how often each class was the wrong answer
    by_adversary = []
    for adversary, images in survey["adversaries"].items():
        counts = Counter(image["mistake"] for image in images if image["mistake"] is not None)
        mistakes[adversary] = counts
        by_adversary.append(
            [adversary, f"{counts.total()} of {len(images)}", f"{len(counts)} of {len(classes)}"]
        )
    totals = sum(mistakes.values(), Counter[int]())
    by_class = [
        [classes[index], *(counts[index] for counts in mistakes.values())]
        for index, _ in totals.most_common(_MOST_CLASSES)
    ]
    return render(
        "distill/coverage.html",
        adversaries=list(mistakes),
        by_adversary=by_adversary,
        by_class=by_class,
    )
