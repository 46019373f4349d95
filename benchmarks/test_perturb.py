"""What perturbation costs, against one clean training step of the default model."""

import itertools

import pytest

from arpo.benchmarks._timing import duration, interleaved
from tests.support import DEMO, ON_MINILM, trainer_of

pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    sources = [DEMO / "gadgets.tsv", DEMO / "films.tsv"]
    config = {
        "data.source": sources,
        "out": tmp_path_factory.mktemp("run"),
        "gate.name": "always",
        "train.steps": 10**6,
    }
    config |= ON_MINILM | {"model.tuning": "split_prefix"}
    return lambda fgsm=0: trainer_of(config | {"strategy.operators.fgsm": fgsm})


def test_text_edits(trainer, record):
    from arpo.errors import MissingDependencyError
    from arpo.perturb import TextOperator, operators

    clean = trainer()
    rows = clean.corpora["main"].train[::10][:16]
    seeds = itertools.count()
    sentences = " ".join(row.text for row in rows[:8])
    for name in operators.names():
        if not issubclass(operators.get(name), TextOperator):
            continue
        try:
            operator = operators.create(name)
        except MissingDependencyError:
            continue

        def edit(texts, operator=operator):
            return lambda: operator(texts, seed=next(seeds))

        calls = {"step": clean.training_step, "batch": edit(rows)}
        # A row-level edit has no words to count, and masked_lm would take minutes.
        if operator.level != "task" and name != "masked_lm":
            calls |= {
                "short": edit([sentences, "Another domain."]),
                "long": edit([sentences * 10, "Another domain."]),
            }
        seconds = interleaved(calls, rounds=3)
        growth = f"{seconds['long'] / seconds['short']:.0f}x" if "long" in seconds else ""
        row = {"Operator": name, "Share of a step": f"{seconds['batch'] / seconds['step']:.2%}"}
        record("Random edits of 16 rows at strength 0.1", row | {"Ten times the text": growth})


def test_a_one_step_attack(trainer, race, record):
    seconds = race({"clean": trainer().training_step, "fgsm": trainer(fgsm=0.05).training_step})
    record(
        "A training step",
        {
            "Clean": duration(seconds["clean"]),
            "With FGSM": f"{seconds['fgsm'] / seconds['clean']:.2f}x",
        },
    )
