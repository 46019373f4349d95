"""The audit's checks of swapped names and of negation, in words and as sections."""

from collections.abc import Iterator

from markupsafe import Markup

from arpo.report._edited_rows import edited_row
from arpo.report._labels import Scores
from arpo.report._templates import render


def check_lines(checks: Scores) -> Iterator[str]:
    if not checks["english"]:
        yield "Names and negation were not checked, as over a quarter of the rows are not English."
        return
    yield _line(checks["names"], "Swapping names", "It should change none.")
    yield _line(
        checks["negation"],
        "Negation",
        "It should change most if the labels are opposites, and few if they are topics.",
    )


def check_sections(checks: Scores) -> Iterator[Markup]:
    """A section for each check that applied to any row."""
    for name in ("names", "negation"):
        check = checks[name]
        if check["rows"]:
            yield render(
                f"audit/{name}.html",
                check=check,
                changed=[edited_row(record) for record in check["flipped"]],
                unchanged=[edited_row(record) for record in check["not_flipped"]],
            )


def _line(check: Scores, edit: str, expectation: str) -> str:
    rows = check["rows"]
    if not rows:
        return f"{edit} applied to no row that the model gets right, so it is untested."
    counted_rows = "1 row" if rows == 1 else f"{rows:,} rows"
    count = f"{edit} applied to {counted_rows}, and changed the answer on {check['changed_rows']:,}"
    if not check["enough_rows"]:
        return f"{count}. That is too few rows to judge by."
    return f"{count} ({check['changed']:.0%}). {expectation}"
