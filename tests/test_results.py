"""The manual says what was measured."""

import pytest

from benchmarks._tables import difference_cell
from benchmarks.distill import tables as distill_tables
from benchmarks.methods import tables as methods_tables
from benchmarks.suite import rivals, settings, tables


@pytest.mark.parametrize("module", [tables, methods_tables, distill_tables])
def test_the_tables_are_those_of_the_stored_figures(module):
    page = module.page(tables.stored(module.FIGURES))
    assert page == module.PAGE.read_text()
    assert all(f"<!-- {table.__name__} -->\n| " in page for table in module.TABLES)


def test_a_lead_is_paired_by_seed():
    # The gaps are 1, 2 and 3 points, and Student's t for two degrees of freedom is 4.303.
    assert difference_cell([0.51, 0.72, 0.93], [0.5, 0.7, 0.9]) == "+2.0 (-0.5 to +4.5)"


def test_a_missing_seed_is_an_error():
    figures = {f"default | here | {seed}": {"score": 0.5 + seed / 10} for seed in (0, 1)}
    assert tables.mean(figures, "default", ["here"], seeds=[0, 1]) == pytest.approx(55)
    with pytest.raises(KeyError):
        tables.mean(figures, "default", ["here"])


def test_a_score_is_the_mean_of_two_metrics():
    assert rivals.score(list("aaab"), list("aaaa")) == pytest.approx((3 / 4 + 3 / 7) / 2)
    assert rivals.score([["a", "b"], ["a"]], [["a"], ["a"]]) == pytest.approx((4 / 5 + 1 / 2) / 2)


def test_in_the_shortcut_the_domain_predicts_the_label(shared):
    rows = settings.setting("shortcut_90", 0).train
    positive = [row["domain"] for row in rows if row["label"] == "1"]
    assert (positive.count("apparel"), positive.count("dvd"), len(rows)) == (360, 40, 800)
