"""figures.json as the Markdown tables of docs/results.md."""

import math
import re
import statistics

from scipy.stats import t

from arpo.evaluation._comparison import comparison_table
from benchmarks.results.run import stored
from benchmarks.results.studies import STUDIES
from tests.support import ROOT

PAGE = ROOT / "docs" / "results.md"
# The two directions between products and films are one setting.
FINAL = {"products to films": 0.25, "films to products": 0.25, "genres": 0.5}
_TITLES = {
    "accuracy": "Clean",
    "text attack": "Text suite",
    "deepwordbug": "DeepWordBug",
    "PGD 0.05": "PGD",
    "DI probe, linear": "DI, linear",
    "DI probe, mlp": "DI, MLP",
    "DS probe, linear": "DS, linear",
    "DS probe, mlp": "DS, MLP",
}
_TABLE = re.compile(r"<!-- (.+) -->\n(?:\|.*\n)*")


def _markdown(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _gap(difference, half):
    return f"{100 * difference:+.1f}" + ("" if half is None else f" ± {100 * half:.1f}")


def study_table(name, figures):
    rows = [row for row in STUDIES[name].rows if row in figures[name]]
    runs = [{"method": row, "figures": run} for row in rows for run in _numbers(figures[name][row])]
    table = comparison_table(runs, rows)
    names = [key for key in _TITLES if key in table[rows[0]]["figures"]]

    def cell(row, own):
        half = own["interval"] and own["interval"][1] - own["difference"]
        gap = "" if row == rows[0] else f" ({_gap(own['difference'], half)})"
        return f"{100 * own['mean']:.1f}{gap}"

    return _markdown(
        ["", *(_TITLES[key] for key in names), "Work"],
        [
            [row, *(cell(row, own["figures"][key]) for key in names), f"{own['cost']:.2f}"]
            for row, own in table.items()
        ],
    )


def _numbers(runs):
    return [{key: value for key, value in run.items() if key != "held_out"} for run in runs]


def weighted_difference(gaps, weights):
    """The weighted mean of several settings' paired gaps, and half of its Welch interval."""
    pairs = list(zip(gaps, weights, strict=True))
    mean = sum(weight * statistics.fmean(own) for own, weight in pairs)
    parts = [(weight**2 * statistics.variance(own) / len(own), len(own)) for own, weight in pairs]
    variance = sum(part for part, _ in parts)
    if not variance:
        return mean, 0.0
    freedom = variance**2 / sum(part**2 / (n - 1) for part, n in parts)
    return mean, float(t.ppf(0.975, freedom)) * math.sqrt(variance)


def final_table(figures):
    """Each method's mean over the final settings, and by how much ARPO leads it."""
    first = next(iter(FINAL))
    rows = [row for row in STUDIES[first].rows if all(row in figures[name] for name in FINAL)]
    names = [key for key in _TITLES if key in figures[first]["arpo"][0]]

    def values(row, key):
        return [[run[key] for run in figures[name][row]] for name in FINAL]

    def mean(by_setting):
        return statistics.fmean(map(statistics.fmean, by_setting), FINAL.values())

    def cell(row, key):
        if row == "arpo":
            return f"{100 * mean(values(row, key)):.1f}"
        settings = zip(values("arpo", key), values(row, key), strict=True)
        gaps = [[a - b for a, b in zip(*pair, strict=True)] for pair in settings]
        lead = _gap(*weighted_difference(gaps, FINAL.values()))
        return f"{100 * mean(values(row, key)):.1f} ({lead})"

    def work(row):
        settings = zip(values(row, "tokens"), values("prompt", "tokens"), strict=True)
        return f"{mean([sum(own) / sum(plain)] for own, plain in settings):.2f}"

    rows.sort(key=lambda row: row != "arpo")
    return _markdown(
        ["", *(_TITLES[key] for key in names), "Work"],
        [[row, *(cell(row, key) for key in names), work(row)] for row in rows],
    )


def page():
    """The page, with a fresh table under each comment that names a study."""
    figures = stored()

    def table(match):
        name = match[1]
        fresh = final_table(figures) if name == "final" else study_table(name, figures)
        return f"<!-- {name} -->\n{fresh}"

    return _TABLE.sub(table, PAGE.read_text())
