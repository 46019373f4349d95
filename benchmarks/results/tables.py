"""figures.json as the Markdown tables of docs/results.md."""

import re
import statistics
from typing import NamedTuple

from benchmarks.results.run import key, stored
from benchmarks.results.studies import SEEDS, SHORTCUTS, TRANSFERS
from tests.support import ROOT

PAGE = ROOT / "docs" / "results.md"
_TABLE = re.compile(r"<!-- (\w+) -->\n(?:\|.*\n)*")


class Column(NamedTuple):
    settings: tuple[str, ...]
    figure: str = "clean"
    seeds: tuple[int, ...] = SEEDS


def _attacked(figure):
    return Column(("sentences",), figure)


_CLEAN = {name.capitalize(): Column((name,)) for name in TRANSFERS} | {"Mean": Column(TRANSFERS)}
_ATTACKS = {"Characters": "character", "Words": "word", "DeepWordBug": "deepwordbug", "PGD": "pgd"}
_ROBUST = {title: _attacked(figure) for title, figure in _ATTACKS.items()}
_WORST = {f"{name[-2:]}% shortcut": Column((name,), "worst group") for name in SHORTCUTS}
_OTHER = {"MNLI fiction": Column(("genres",)), "XQuAD F1": Column(("questions",))}
_CHEAPEST = [f"logistic regression{own}" for own in (", balanced", "", ", PGD")]
# Each table's columns, and for each of its lines the rows of `studies` that fill it.
TABLES = {
    "rivals": (
        _CLEAN | _ROBUST | _WORST | _OTHER,
        {
            "Logistic regression": _CHEAPEST,
            "SetFit": ["SetFit"],
            "`method=head`": ["head"],
            "`method=lora`": ["lora"],
            "`method=prompt`": ["prompt"],
            "`method=dept`": ["dept"],
            "**The default**": ["arpo", "arpo, shortcuts", "arpo, other tasks"],
            "**With unlabelled text**": ["arpo, unlabelled text"],
        },
    ),
    "ablations": (
        _CLEAN | _ROBUST | _WORST,
        {
            "Logistic regression": _CHEAPEST,
            "The default": ["arpo", "arpo, shortcuts"],
            "No respelling": ["arpo, no respelling"],
            "No perturbation": ["arpo, no perturbation"],
            "On the split prefix, no respelling": ["arpo on a prefix"],
            "50 steps despite the shortcut": ["arpo, shortcuts, 50 steps"],
            "No tuning": ["no tuning"],
            "No tuning and no respelling": ["head, DI and DS"],
            "The head alone": ["head"],
            "The head alone, no search": ["head, no search"],
            "Target with 85% of one label": ["skewed"],
            "The same, with unlabelled text": ["skewed, unlabelled text"],
        },
    ),
    "backbones": (
        {"Development accuracy": Column(("development",), seeds=(0,))},
        {
            name: [name]
            for name in ("all-MiniLM-L6-v2", "e5-small-v2, position 0", "e5-small-v2", "e5-base-v2")
        },
    ),
}


def cell(figures, rows, column):
    """The mean over the settings and seeds, from the first of the rows that has them all."""
    for row in rows:
        runs = [key(row, setting, seed) for setting in column.settings for seed in column.seeds]
        values = [figures.get(run, {}).get(column.figure) for run in runs]
        if None not in values:
            return f"{100 * statistics.fmean(values):.1f}"
    return ""


def table(name, figures):
    columns, lines = TABLES[name]
    body = [
        [title, *(cell(figures, rows, column) for column in columns.values())]
        for title, rows in lines.items()
    ]
    lines = [["", *columns], ["---"] * (len(columns) + 1), *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def page():
    """The page, with a fresh table under each comment that names one."""
    figures = stored()
    return _TABLE.sub(lambda own: f"<!-- {own[1]} -->\n{table(own[1], figures)}", PAGE.read_text())
