"""Writes the CIFAR tables of docs/distill.md. A missing figure is an error."""

from pathlib import Path
from statistics import fmean

from benchmarks._tables import difference_cell, with_tables
from benchmarks.distill.recipes import SEEDS, STUDENTS
from tests.support import ROOT

FIGURES = Path(__file__).with_name("figures.json")
PAGE = ROOT / "docs" / "distill.md"
_COMPARED = (
    ("PGD distillation", "TeCoA"),
    ("PGD distillation, reweighted", "TeCoA"),
    ("MOO-AD", "TeCoA"),
    ("MOO-AD", "PGD distillation"),
    ("Targeted preferences", "PGD distillation"),
)


def _by_seed(figures, name, part):
    seeds = SEEDS if name in STUDENTS else SEEDS[:1]
    return [figures[f"{name}/{seed}{part}"] for seed in seeds]


def _shares(figures, name, test_set, metric="robust_accuracy"):
    return [scores[metric] for scores in _by_seed(figures, name, f"/{test_set}")]


def accuracies(figures):
    yield "Model", "Seen classes", "Unseen classes", "CIFAR-10"
    for name in ("Teacher", *STUDENTS):
        cells = [name]
        for test_set in ("seen", "unseen", "cifar10"):
            clean = fmean(_shares(figures, name, test_set, "accuracy"))
            attacked = fmean(_shares(figures, name, test_set))
            cells.append(f"{100 * clean:.1f} / {100 * attacked:.1f}")
        yield cells


def leads(figures):
    yield "Method", "Against", "Lead, clean", "Lead under the ensemble"
    for name, other in _COMPARED:
        cells = [name, other]
        for metric in ("accuracy", "robust_accuracy"):
            shares = _shares(figures, name, "seen", metric)
            cells.append(difference_cell(shares, _shares(figures, other, "seen", metric)))
        yield cells


def curves(figures):
    yield "Model", "Steps", "Validation under PGD, after each fifth of them"
    for name in ("Teacher", *STUDENTS):
        trainings = _by_seed(figures, name, "")
        points = zip(*(training["curve"] for training in trainings), strict=True)
        curve = ", ".join(f"{100 * fmean(point):.1f}" for point in points)
        yield name, f"{trainings[0]['steps']:,}", curve


TABLES = (accuracies, leads, curves)


def page(figures):
    return with_tables(PAGE.read_text(), TABLES, figures)
