"""The results page says what was measured."""

import pytest

from benchmarks.suite import rivals, settings, tables


def test_the_tables_are_those_of_the_stored_figures():
    page = tables.page(tables.stored())
    assert page == tables.PAGE.read_text()
    assert all(f"<!-- {table.__name__} -->\n| " in page for table in tables.TABLES)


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
