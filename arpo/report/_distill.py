"""The page of `arpo distill`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.report._charts import Point, scatter
from arpo.report._distill_verdict import distill_verdict, score_rows
from arpo.report._stored import StoredRun
from arpo.report._templates import render
from arpo.report._training import training_section

_MOST_CLASSES = 20


def sections(run: StoredRun) -> Iterator[Markup]:
    metrics = run.metrics
    verdict = distill_verdict(metrics)
    if verdict:
        yield render("shared/verdict.html", lines=verdict)
    yield _student_section(metrics, run.manifest)
    risks = {name: scores for name, scores in metrics["scores"].items() if "natural_risk" in scores}
    if risks:
        yield render("distill/risks.html", scores=risks)
    if metrics["survey"]:
        yield _objective_section(metrics["survey"])
        yield _coverage_section(metrics["survey"])
    yield training_section(run.steps)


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
        teacher_steps=manifest.get("teacher_steps"),
        attack=described_attack(metrics["attack"]),
        rows=score_rows(metrics["scores"]),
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
