"""The page of `arpo audit`."""

from collections.abc import Iterator

from markupsafe import Markup

from arpo.report._checks import check_sections
from arpo.report._estimates import attacked_estimate, clean_estimate
from arpo.report._features import probe_section
from arpo.report._labels import Scores
from arpo.report._scores import detail_sections
from arpo.report._templates import render
from arpo.report._verdict import audit_verdict, metric_name


def sections(scores: Scores) -> Iterator[Markup]:
    yield render("shared/verdict.html", lines=audit_verdict(scores))
    if scores["advice"]:
        yield render("audit/advice.html", advice=scores["advice"].values())
    yield _score_section(scores)
    yield from detail_sections(scores)
    yield from check_sections(scores["checks"])
    if scores["probes"]:
        yield probe_section(scores["probes"])


def _score_section(scores: Scores) -> Markup:
    domains = [
        {"name": name, "clean": clean_estimate(domain), "attacked": attacked_estimate(domain)}
        for name, domain in [("All", scores), *scores.get("domains", {}).items()]
    ]
    return render(
        "audit/scores.html",
        metric=metric_name(scores["metric"]),
        suite=scores["suite"],
        domains=domains,
    )
