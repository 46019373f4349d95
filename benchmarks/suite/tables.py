"""Writes the tables of docs/results.md from the stored figures. A missing figure is an error."""

import json
from pathlib import Path
from statistics import fmean

from benchmarks._tables import with_tables
from benchmarks.suite.rows import ATTACKED, BUDGETED, FEW_SHOT, ROWS, TUNED, WITH_DOMAINS
from benchmarks.suite.settings import SUITE
from tests.support import ROOT

FIGURES = Path(__file__).with_name("figures.json")
PAGE = ROOT / "docs" / "results.md"
_LARGEST_LEADS = ("pairs", "german", "films_to_finance")


def stored(path=FIGURES):
    return json.loads(path.read_text()) if path.exists() else {}


def key(row, setting, seed):
    return f"{row} | {setting} | {seed}"


def mean(figures, row, settings, name="score", seeds=None):
    """In points, over the settings and the row's seeds."""
    seeds = ROWS[row].seeds if seeds is None else seeds
    return 100 * fmean(figures[key(row, s, seed)][name] for s in settings for seed in seeds)


def seconds(figures, row, setting):
    return figures[key(row, setting, 0)]["seconds"]


def against_logistic_regression(figures):
    def line(title, settings, row="default"):
        rival = mean(figures, "logistic regression", settings)
        ours = mean(figures, row, settings)
        return title, f"{rival:.1f}", f"{ours:.1f}", f"{ours - rival:+.1f}"

    yield "Setting", "Logistic regression", "The default", "Lead"
    for setting in SUITE:
        yield line(f"`{setting}`", [setting])
    yield line("**Mean**", SUITE)
    yield line("**Mean, without the last three**", [s for s in SUITE if s not in _LARGEST_LEADS])
    yield line("RTE, from 500 pairs, one seed", ["rte"], "RTE")


def against_tuned_rivals(figures):
    yield "Setting", "Rival", "Its score", "The default's", "Its seconds", "The default's"
    for rival, settings in (("SetFit", FEW_SHOT), ("fine-tuning", TUNED)):
        for setting in settings:
            scores = (f"{mean(figures, r, [setting], seeds=[0]):.1f}" for r in (rival, "default"))
            times = (f"{seconds(figures, row, setting):.0f}" for row in (rival, "default"))
            yield f"`{setting}`", rival, *scores, *times


def ablations(figures):
    rows = ("default", "no tuning", "no names", "no refit", "128 tokens")
    yield "Setting", "The default", "No tuning", "Nor names", "Nor refit", "Nor whole texts"
    for title, settings in [*((f"`{s}`", [s]) for s in SUITE), ("**Mean**", SUITE)]:
        yield title, *(f"{mean(figures, row, settings, seeds=[0]):.1f}" for row in rows)


def attack(figures):
    yield "Setting", "Clean, without", "Clean, with", "Word attacks, without", "Word attacks, with"
    columns = [(row, name) for name in ("score", "words") for row in ("default", "attack")]
    for title, settings in [*((f"`{s}`", [s]) for s in ATTACKED), ("**Mean**", ATTACKED)]:
        yield title, *(f"{mean(figures, row, settings, name):.1f}" for row, name in columns)


def shortcuts(figures):
    yield "Shortcut", "Logistic regression", "The default", "Its first seed", "That, with the terms"
    columns = [("group-balanced", None), ("default", None), ("default", [0])]
    columns.append(("terms while tuning", [0]))
    for setting in WITH_DOMAINS:
        worst = (mean(figures, row, [setting], "worst", seeds) for row, seeds in columns)
        yield f"{setting[-2:]}%", *(f"{value:.1f}" for value in worst)


def budget(figures):
    yield "Setting", "The default", "With a budget"
    for title, settings in [*((f"`{s}`", [s]) for s in BUDGETED), ("**Mean**", BUDGETED)]:
        rows = ("default", "budget")
        yield title, *(f"{mean(figures, row, settings, seeds=[0]):.1f}" for row in rows)


TABLES = (against_logistic_regression, against_tuned_rivals, ablations, attack, shortcuts, budget)


def page(figures):
    return with_tables(PAGE.read_text(), TABLES, figures)
