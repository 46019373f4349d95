"""The results page says what was measured."""

import pytest

from benchmarks.results import settings, tables


def test_the_tables_are_those_of_the_stored_figures():
    assert tables.page() == tables.PAGE.read_text()
    assert all(f"<!-- {name} -->" in tables.page() for name in tables.TABLES)


def test_a_cell_is_empty_until_every_seed_is_measured():
    figures = {"a | here | 0": {"clean": 0.5}, "a | here | 1": {"clean": 0.6}}
    assert tables.cell(figures, ["a"], tables.Column(("here",), seeds=(0, 1))) == "55.0"
    assert tables.cell(figures, ["a"], tables.Column(("here",))) == ""


@pytest.mark.parametrize("name", settings.SETTINGS)
def test_the_scored_rows_are_unseen_but_for_the_corporas_own_repeats(name, shared):
    def rows(*domains):
        return {tuple(row.values()) for own in domains for row in own}

    data = settings.SETTINGS[name](0)
    scored = rows(*data.target.values())
    assert len(scored) >= 400
    assert len(scored & rows(*data.source.values())) <= 2


def test_in_the_shortcut_the_domain_predicts_the_label(shared):
    source = settings.shortcut(0.9, 0).source.values()
    assert [sum(row["label"] == "1" for row in own) / len(own) for own in source] == [0.9, 0.1]
