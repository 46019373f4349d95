"""Puts stored figures into the tables of the manual."""

import re

from arpo.evaluation._intervals import paired_difference


def with_tables(text, tables, figures):
    """The text, with the table after each <!-- name --> rewritten by the function of that name."""
    for table in tables:
        header, *rows = table(figures)
        lines = [f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows)]
        mark = f"<!-- {table.__name__} -->\n"
        text = re.sub(re.escape(mark) + r"(\|.*\n)*", mark + "".join(lines), text)
    return text


def difference_cell(shares, other_shares):
    """The mean of the paired differences in points, with its 95% interval."""
    paired = paired_difference(shares, other_shares)
    low, high = paired["interval"]
    return f"{100 * paired['difference']:+z.1f} ({100 * low:+z.1f} to {100 * high:+z.1f})"
