"""The results page says what was measured."""

import pytest
import scipy.stats

from benchmarks.results import settings, tables
from benchmarks.results.run import stored


def test_the_tables_are_those_of_the_stored_figures():
    assert tables.page() == tables.PAGE.read_text()
    assert all(f"<!-- {name} -->" in tables.page() for name in stored())


def test_the_interval_over_settings_is_welchs():
    first, second = [0.1, 0.4, 0.2], [0.3, -0.5, 0.0, 0.9]
    want = scipy.stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    mean, half = tables.weighted_difference([first, second], [1, -1])
    assert [mean - half, mean + half] == pytest.approx(list(want))


def test_in_the_shortcut_the_domain_predicts_the_label_and_the_target_is_unseen(shared):
    data = settings.shortcut()
    source, (target,) = data["data.source"], data["data.target"].values()

    def positive(rows):
        return sum(row["label"] == "1" for row in rows) / len(rows)

    assert [positive(rows) for rows in (*source.values(), target)] == [0.9, 0.1, 0.5]
    seen = {row["text"] for rows in source.values() for row in rows}
    assert seen.isdisjoint(row["text"] for row in target)
