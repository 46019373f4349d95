"""A model that is scored on another task's labels."""

import random

import pytest
import torch

from arpo.evaluation import on_labels
from arpo.types import Example

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
NOUNS = ["battery", "screen", "charger", "cable", "plot", "script", "cast", "room", "staff", "pool"]
THREE = {"great": "high", "fine": "middle", "terrible": "low"}


def rows(labels, count, seed):
    rng = random.Random(seed)
    return [
        {"text": f"{' '.join(rng.sample(NOUNS, 3))} is {word}", "label": label}
        for _ in range(count)
        for word, label in labels.items()
    ]


def test_merged_classes_sum_their_probabilities(build):
    three = build("bert")
    two = on_labels(three, {"a": ("great", "fine"), "b": ("dull",)})
    examples = [Example(row["text"], "a") for row in rows(THREE, 4, 0)]
    p = three.logits(examples).double().softmax(-1)
    summed = p[:, 0] + p[:, 2]
    assert torch.allclose(two.logits(examples).softmax(-1)[:, 0].double(), summed, atol=1e-6)
    assert torch.allclose(two.margins(examples).double(), summed.logit(), atol=1e-5)
    assert two.predict(examples) == ["a" if probability > 0.5 else "b" for probability in summed]
    assert three.task.labels == ["great", "dull", "fine"]


@pytest.mark.parametrize("family", ["t5", "gpt2", "bert-mlm"])
def test_new_words_read_the_same_tuned_model(build, family):
    three = build(family, settings={"task.label_words": {"great": "great"}})
    two = on_labels(three, {"x": (), "y": ()}, {"x": "fine", "y": "great"})
    examples = [Example(row["text"]) for row in rows(THREE, 2, 0)]
    assert torch.allclose(two.logits(examples), three.logits(examples)[:, [2, 0]], atol=1e-5)
