"""Each export's own README is run, as is docs/serving.md, and gives the run's answer."""

import contextlib
import io
import json
import re
import shutil
import sys
import textwrap

import pytest
import torch

import arpo
from arpo.data import read_corpus
from arpo.errors import ConfigError, ExportError
from arpo.inference import TrainedModel
from arpo.models import PromptedModel, TaskSpec
from arpo.training import ClosedFormHead, Respelling, Trainer, TrainingArguments
from tests.support import ROOT
from tests.tasks.test_tasks import rows, scored

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
TEXT = "Broke after a week."
THREE = [
    (f"the {thing} was {word}", word) for thing in "abcdefgh" for word in ("great", "dull", "fine")
]
MEAN = {"pooling": "mean", "input_prefix": "query: "}


@pytest.fixture
def trained(make_model):
    def run(family, source=THREE, words=None, stages=(), **options):
        corpus = read_corpus(source, template="{text} is it ?")
        spec = TaskSpec.of(corpus, **({"label_words": words} if words else {}))
        model = PromptedModel.from_pretrained(make_model(family), spec, prefix_length=4, **options)
        arguments = TrainingArguments(steps=2, lr=0.003, keep_best=False)
        stages = [ClosedFormHead(search=False), *stages]
        Trainer(model, corpus, arguments, stages=stages).train()
        return TrainedModel(model)

    return run


def executed(code, folder):
    namespace = {}
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    return namespace | {"printed": printed.getvalue().strip()}


def follow_the_readme(folder, block=0):
    blocks = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)
    return executed(blocks[block], folder)


def follow_the_docs(heading, folder):
    """Runs the Python under that heading, fenced or indented, in the folder above the export."""
    section = (ROOT / "docs/serving.md").read_text().partition(f"\n## {heading}\n")[2]
    code = re.search(r"^( *)(?:import|from) .*?\n(?=```|\n(?!\1)\S)", section, re.S | re.M)[0]
    return executed(textwrap.dedent(code), folder)


def assert_same(model, chances, tolerance=2e-3):
    torch.testing.assert_close(
        torch.as_tensor(chances).float(), model.predict_proba([TEXT])[0], atol=tolerance, rtol=0
    )


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", MEAN),
        ("bert", MEAN | {"tuning": "split_prefix"}),
        ("roberta", MEAN | {"tuning": "bitfit"}),
        ("distilbert", {"closed_form_head": False}),
        ("gpt2", {"words": {"great": "great"}}),
    ],
)
def test_a_pipeline_loads_the_merged_model_wherever_it_is_moved(trained, tmp_path, family, options):
    (model := trained(family, **options)).export(tmp_path / "here", format="transformers")
    classify = follow_the_readme(shutil.move(tmp_path / "here", tmp_path / "there"))["classify"]
    said = {own["label"]: own["score"] for own in classify([TEXT, "dull " * 200], top_k=None)[0]}
    assert_same(model, [said[label] for label in model.labels])
    shutil.move(tmp_path / "there", tmp_path / "served")
    said = {own["label"]: own["score"] for own in follow_the_docs("transformers", tmp_path)["said"]}
    assert_same(model, [said[label] for label in model.labels])


def test_a_merged_regression_gives_the_number_itself(trained, tmp_path):
    (model := trained("bert", rows(scored))).export(tmp_path / "out", format="transformers")
    (said,) = follow_the_readme(tmp_path / "out")["classify"](TEXT)
    assert said["score"] == pytest.approx(model.predict([TEXT])[0], abs=0.01)


@pytest.mark.parametrize(
    ("family", "options", "is_a_classifier"),
    [
        ("bert", MEAN, True),
        ("bert", MEAN | {"source": THREE[::3] + THREE[1::3], "tuning": "prompt"}, True),
        ("distilbert", MEAN, False),
        ("t5", {}, False),
    ],
)
def test_pefts_automatic_loader_opens_the_adapter(
    trained, tmp_path, family, options, is_a_classifier
):
    (model := trained(family, **options)).export(folder := tmp_path / "adapter")
    card = follow_the_readme(folder)
    assert_same(model, card["logits"].softmax(-1))
    assert card["printed"] == model.predict([TEXT])[0]
    if is_a_classifier:
        assert_same(model, follow_the_docs("PEFT", tmp_path)["logits"].softmax(-1))
    else:
        with pytest.raises(ConfigError, match="no sequence classifier"):
            arpo.audit(folder, THREE)


@pytest.mark.parametrize(
    ("options", "int8"), [(MEAN, True), ({"tuning": "dept", "closed_form_head": False}, False)]
)
def test_the_onnx_graph_gives_the_same(trained, tmp_path, options, int8):
    pytest.importorskip("onnxruntime")
    model = trained("bert", **options)
    before = model.predict_proba([TEXT])
    model.export(tmp_path / "graph", format="onnx", int8=int8)
    for recipe in (follow_the_readme(tmp_path / "graph"), follow_the_docs("ONNX", tmp_path)):
        assert_same(model, torch.tensor(recipe["logits"]).softmax(-1), 0.1 if int8 else 1e-3)
    assert torch.equal(model.predict_proba([TEXT]), before)
    assert (b"MatMulInteger" in (tmp_path / "graph/model.onnx").read_bytes()) == int8


def test_an_export_respells_with_no_arpo(trained, tmp_path, monkeypatch):
    model, folder = trained("bert", stages=[Respelling()], **MEAN), tmp_path / "served"
    model.export(folder, format="transformers")
    text = "The bat-tery of my X200 is graet!"
    want = model.respeller([text])[0]
    assert json.loads((folder / "usage.json").read_text())["respelling"]
    assert "Pass each text as it is" in (folder / "README.md").read_text()
    monkeypatch.setitem(sys.modules, "arpo", None)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    try:
        assert follow_the_docs("Respelling", tmp_path)["respell"](text) == want != text
        assert follow_the_readme(folder, 1)["printed"] == "It is a great battery."
    finally:
        sys.modules.pop("respell", None)


@pytest.mark.parametrize(
    ("family", "tuning", "format", "reason"),
    [
        ("bert", "adapter", "transformers", "would differ.*--format onnx"),
        ("t5", "lora", "transformers", "no classifier.*--format peft"),
        ("gpt2", "lora", "onnx", "Only a run on an encoder"),
    ],
)
def test_what_cannot_be_exported_says_what_can(trained, tmp_path, family, tuning, format, reason):
    with pytest.raises(ExportError, match=reason):
        trained(family, tuning=tuning).export(tmp_path / "out", format=format)
    assert not list(tmp_path.iterdir())
