"""Whole texts are read, and beyond the limit both ends."""

import pytest

from arpo import Example
from arpo.data import read_corpus
from arpo.models import PromptedModel, TaskSpec


def read(model, row):
    ((tokens,),) = model.tasks["main"].sequences([row])
    return model.backbone.tokenizer.decode(tokens["id"], skip_special_tokens=True)


def test_the_default_length_is_the_models_limit(tiny_model, toy_files):
    model = PromptedModel.from_pretrained(tiny_model, read_corpus(toy_files[0]))
    limit = model.backbone.config.max_position_embeddings
    assert model.get_config()["tasks"]["main"]["max_length"] == limit


@pytest.mark.parametrize("repeats", [30, 30_000])
def test_a_longer_text_keeps_a_quarter_from_its_start(tiny_model, toy_files, repeats):
    corpus = read_corpus(toy_files[0])
    row = Example("great plot " + "cable " * repeats + "the room was dull")
    model = PromptedModel.from_pretrained(tiny_model, corpus, max_length=10)
    assert read(model, row) == "great plot cable cable the room was dull"
    spec = TaskSpec.of(corpus, max_length=10, both_ends=False)
    assert read(PromptedModel.from_pretrained(tiny_model, spec), row) == "great plot" + 6 * " cable"
