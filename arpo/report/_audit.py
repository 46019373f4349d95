"""The report of `arpo audit`."""

from collections.abc import Iterator

from markupsafe import Markup

from arpo.report import _scores
from arpo.report._html import long_table, named, section, verdict
from arpo.report._verdict import METRIC_NAMES, Scores, audit_verdict


def sections(scores: Scores) -> Iterator[Markup]:
    yield verdict(audit_verdict(scores))
    domains = scores.get("domains", {})
    rows = [
        (named(name), *_scores.score_cells(own))
        for name, own in [("All", scores), *domains.items()]
    ]
    about = (
        f"The metric is {METRIC_NAMES.get(scores['metric'], scores['metric'])}. Attacked is each "
        f"row's worst case under the suite {scores['suite']}. Ranges are 95% intervals."
    )
    yield section("Scores", about, long_table(("Domain", "Clean", "Attacked"), rows))
    yield from _scores.sections(scores)
    if scores["probes"]:
        yield _scores.probes(scores["probes"])
