"""The page of `arpo fit`."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from arpo.report._budget import budget_section
from arpo.report._estimates import Estimate, attacked_estimate, clean_estimate, is_sampled
from arpo.report._features import probe_section, projection_sections
from arpo.report._scores import detail_sections
from arpo.report._search import described_strategy, effect_section, front_section
from arpo.report._stages import score_notes, stage_lines
from arpo.report._stored import StoredRun
from arpo.report._templates import render
from arpo.report._training import training_section
from arpo.report._trust import coverage_lines, trust_sections
from arpo.report._verdict import ROWS_OF, main_score, metric_name, row_lines, run_verdict

_MOST_DOMAINS_IN_DETAIL = 6


def sections(run: StoredRun) -> Iterator[Markup]:
    metrics = run.metrics
    yield render("shared/verdict.html", lines=[*run_verdict(metrics), *coverage_lines(metrics)])
    if metrics["source"] or metrics["target"]:
        yield _score_section(metrics)
    yield from trust_sections(metrics)
    yield from _domain_sections(metrics)
    yield _origin_section(metrics, run.manifest)
    if metrics.get("budget"):
        yield budget_section(metrics["budget"])
    if metrics["search"]:
        yield front_section(metrics["search"], metrics["trial"])
        yield effect_section(metrics["search"])
    if run.steps:
        yield training_section(run.steps)
    if metrics["projection"]:
        yield from projection_sections(metrics["projection"])
    if metrics["probes"]:
        yield probe_section(metrics["probes"])


def _score_section(metrics: Mapping[str, Any]) -> Markup:
    domains = [
        {
            "name": name,
            "role": role,
            "repeated_rows": scores.get("repeated_rows", 0),
            "clean": clean_estimate(scores),
            "attacked": attacked_estimate(scores),
            "baseline": _baseline(metrics, role, name),
            "majority": scores.get("majority"),
        }
        for role in ("target", "source")
        for name, scores in metrics[role].items()
    ]
    source_notes: list[str] = []
    if metrics["target"]:  # with no target, the verdict has these lines
        source_notes.extend(row_lines(list(metrics["source"].values()), ROWS_OF["source"]))
    all_scores = [*metrics["target"].values(), *metrics["source"].values()]
    return render(
        "run/scores.html",
        domains=domains,
        metrics=list(dict.fromkeys(metric_name(scores["metric"]) for scores in all_scores)),
        notes=list(score_notes(metrics)),
        source_notes=source_notes,
        is_sampled=any(is_sampled(scores) for scores in all_scores),
    )


def _baseline(metrics: Mapping[str, Any], role: str, name: str) -> Estimate:
    if metrics.get("baseline") and name in metrics["baseline"][role]:
        return clean_estimate(metrics["baseline"][role][name])
    return Estimate()


def _domain_sections(metrics: Mapping[str, Any]) -> Iterator[Markup]:
    """The weakest targets in detail, or the weakest sources if there is no target."""
    role = "target" if metrics["target"] else "source"
    domains = metrics[role]
    weakest = sorted(domains, key=lambda name: main_score(domains[name]))
    for name in weakest[:_MOST_DOMAINS_IN_DETAIL]:
        details = list(detail_sections(domains[name]))
        if details:
            yield render(
                "run/domain.html",
                name=name,
                role=role,
                row_count=domains[name]["rows"],
                sections=details,
                is_open=name == weakest[0],
            )


def _origin_section(metrics: Mapping[str, Any], manifest: Mapping[str, Any]) -> Markup:
    return render(
        "run/origin.html",
        is_tuned=metrics.get("steps") != 0,
        was_searched=bool(metrics["search"]),
        trial=metrics["trial"] + 1,
        trials=metrics["trials"],
        backbone=manifest["backbone"]["name"],
        strategy=described_strategy(metrics["strategy"], metrics["objectives"]["cost"]),
        cost=metrics["objectives"]["cost"],
        stages=stage_lines(metrics),
    )
