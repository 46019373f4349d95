"""The report of `arpo audit`."""

from collections.abc import Iterator

from markupsafe import Markup

from arpo.report import _scores
from arpo.report._html import long_table, section, verdict
from arpo.report._verdict import Scores, audit_verdict


def sections(scores: Scores) -> Iterator[Markup]:
    yield verdict(audit_verdict(scores))
    domains = scores.get("domains", {})
    rows = [(name, *_scores.score_cells(own)) for name, own in [("All", scores), *domains.items()]]
    about = (
        f"Attacked is each row's worst case under the suite {scores['suite']}. Ranges are 95% "
        "intervals."
    )
    yield section(
        "Scores", about, long_table(("Domain", "Clean", "Rows", "Attacked", "Rows"), rows)
    )
    yield from _scores.sections(scores)
    if scores["probes"]:
        yield _scores.probes(scores["probes"])
