"""What the tests of exports share."""

import contextlib
import io
import re
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pytest
import torch

from arpo.data import read_corpus
from arpo.inference import TrainedModel
from arpo.models import PromptedModel, TaskSpec
from arpo.training import ClosedFormHead, Trainer, TrainingArguments
from arpo.trust import HeldOutAnswers, Limits
from tests.support import ROOT

TEXT = "Broke after a week."  # the one in every recipe
TEXTS = [TEXT, "dull", "the room was great", "the plot was fine but the cast was dull " * 30]
THREE = [
    (f"the {thing} was {word}", word) for thing in "abcdefgh" for word in ("great", "dull", "fine")
]
# Some are like the rows of `THREE`, and some are not. They fill more than one batch of a recipe.
TO_DECIDE = [
    *(f"the {thing} was {word}" for thing in "ijklmnopqr" for word in ("great", "dull", "fine")),
    *TEXTS,
]
MEAN = {"pooling": "mean", "input_prefix": "query: "}


def train(backbone, source=THREE, words=None, stages=(), template="{text} is it ?", **options):
    corpus = read_corpus(source, template=template)
    # A stock tokenizer keeps only the start of the long one of `TEXTS`.
    both_ends = options.pop("both_ends", False)
    task_options = {"label_words": words} if words else {}
    spec = TaskSpec.of(corpus, both_ends=both_ends, **task_options)
    temperature = options.pop("start_temperature", None)
    model = PromptedModel.from_pretrained(backbone, spec, prefix_length=4, **options)
    arguments = TrainingArguments(steps=2, lr=0.003, keep_best=False, start_temperature=temperature)
    stages = [ClosedFormHead(search=False), *stages]
    Trainer(model, corpus, arguments, stages=stages).train()
    return TrainedModel(model)


def executed(code, folder):
    """The names that the code defines, and what it "printed". It starts with no `respell`."""
    namespace = {}
    path = list(sys.path)
    sys.modules.pop("respell", None)
    sys.path_importer_cache.clear()  # it remembers where a relative path led
    try:
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, namespace)
    finally:
        sys.path[:] = path
        sys.modules.pop("respell", None)
    return namespace | {"printed": printed.getvalue().strip()}


def card_recipe(folder, number=0):
    return re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[number]


def follow_the_card(folder):
    """Runs its first recipe from outside the folder."""
    code = card_recipe(folder).replace('folder = "."', f"folder = {str(folder)!r}")
    return executed(code, folder.parent)


def continue_the_card(card, folder):
    """Runs its second recipe, among the names that the first defined."""
    names = card["predict"].__globals__
    with contextlib.redirect_stdout(io.StringIO()):
        exec(card_recipe(folder, 1), names)
    return names


def with_made_up_limits(model, rows=TO_DECIDE):
    """Gives a run cut-offs and training distances that part these rows. Its own are too few."""
    probabilities = model.predict_proba(rows).double()
    answers = model.predict(rows)
    if isinstance(answers[0], list):
        applies = torch.tensor([[label in row for label in model.labels] for row in answers])
        confidences = torch.where(applies, probabilities, 1 - probabilities).prod(1)
    else:
        confidences = probabilities[range(len(rows)), list(map(model.labels.index, answers))]
    confidences = in_the_gaps(confidences).repeat_interleave(16)
    is_right = torch.arange(len(confidences)) >= 0.6 * len(confidences)
    never = torch.zeros_like(is_right)
    held_out = HeldOutAnswers(confidences, is_right, never, never, torch.ones_like(confidences))

    limits = Limits.from_tensors(model.model.limits["main"])
    distances = limits.novelty.distances(limits.novelty.whiten(model.embed(rows)))
    novelty = replace(limits.novelty, training_distances=in_the_gaps(distances))
    model.model.limits["main"] = Limits(novelty, held_out, limits.label_shares).tensors()
    return model


def in_the_gaps(values):
    """The middles of the wider gaps between the values, which no rounding takes a value across."""
    ordered = values.sort().values
    gaps = ordered.diff()
    return (ordered[:-1] + gaps / 2)[gaps > gaps.median()]


def assert_decides_alike(model, card, folder, rows=TO_DECIDE):
    card = continue_the_card(card, folder)
    novelties = model.novelty(rows)
    np.testing.assert_allclose(card["novelty"](rows), novelties, atol=0.01)
    decided = model.decide(rows, accuracy=0.57)
    assert 0 < decided.count(None) < len(rows)
    assert card["decide"](rows, accuracy=0.57) == decided


def follow_the_docs(heading, folder, text=TEXT):
    """Runs the Python under that heading, fenced or indented, in the folder above the export."""
    section = (ROOT / "docs/serving.md").read_text().partition(f"\n## {heading}\n")[2]
    code = re.search(r"^( *)(?:import|from) .*?\n(?=```|\n(?!\1)\S)", section, re.S | re.M)[0]
    if not code.startswith(" "):
        code = re.search(r"```python\n(.*?)```", section, re.S)[1]
    return executed(textwrap.dedent(code).replace(TEXT, text), folder)


def files_with(folder, *needles):
    """The names of the files that hold any of these, in any case."""
    found = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = path.read_bytes().lower()
        found += [(path.name, str(n)) for n in needles if str(n).lower().encode() in content]
    return found


@contextlib.contextmanager
def little_room(size=50_000):
    """The system fails a write beyond this many bytes of a file, as it does on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
