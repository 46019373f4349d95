"""Writes the tables of docs/rivals.md from the stored figures. A missing figure is an error."""

from pathlib import Path
from statistics import fmean

from benchmarks._tables import difference_cell, with_tables
from benchmarks.methods import rows
from benchmarks.methods.run import best_rate
from benchmarks.suite.tables import key
from tests.support import ROOT

FIGURES = Path(__file__).with_name("figures.json")
PAGE = ROOT / "docs" / "rivals.md"


def by_seed(figures, title, settings, metric):
    """For each seed, the mean over the settings."""
    return [
        fmean(figures[key(title, setting, seed)][metric] for setting in settings)
        for seed in rows.SEEDS
    ]


def _mean(figures, title, settings, metric):
    return f"{100 * fmean(by_seed(figures, title, settings, metric)):.1f}"


def _lead(figures, title, other, settings, metric):
    if title == other:
        return ""
    return difference_cell(
        by_seed(figures, title, settings, metric), by_seed(figures, other, settings, metric)
    )


def _comparison(figures, metric):
    yield "Method", *(f"`{setting}`" for setting in rows.SETTINGS), "Mean", "ARPO's lead"
    for title in rows.METHODS:
        means = [_mean(figures, title, [setting], metric) for setting in rows.SETTINGS]
        overall = _mean(figures, title, rows.SETTINGS, metric)
        yield title, *means, overall, _lead(figures, rows.PAPER, title, rows.SETTINGS, metric)


def clean(figures):
    return _comparison(figures, "score")


def attacked(figures):
    return _comparison(figures, "words")


def costs(figures):
    yield "Method", "Rate", "Seconds to train"
    for title, method in rows.METHODS.items():
        rate = f"{best_rate(figures, title):g}" if method.rates else ""
        yield title, rate, f"{fmean(by_seed(figures, title, rows.SETTINGS, 'seconds')):.0f}"


def ablations(figures):
    yield "Loss", "Score", "Change", "Under word attacks", "Change"
    settings = [rows.ABLATED_SETTING]
    for title in rows.ABLATIONS:
        cells = [title]
        for metric in ("score", "words"):
            cells.append(_mean(figures, title, settings, metric))
            cells.append(_lead(figures, title, rows.WHOLE, settings, metric))
        yield cells


TABLES = (clean, attacked, costs, ablations)


def page(figures):
    return with_tables(PAGE.read_text(), TABLES, figures)
