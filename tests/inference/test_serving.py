"""Each export's own README is run, and gives the run's answer."""

import contextlib
import io
import json
import re
import shutil
import sys

import pytest
import torch

from arpo.data import read_corpus
from arpo.errors import ExportError
from arpo.inference import TrainedModel
from arpo.models import PromptedModel, TaskSpec
from arpo.training import ClosedFormHead, Respelling, Trainer, TrainingArguments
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


def follow_the_readme(folder):
    namespace = {}
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        exec(
            re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1],
            namespace,
        )
    return namespace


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


def test_a_merged_regression_gives_the_number_itself(trained, tmp_path):
    (model := trained("bert", rows(scored))).export(tmp_path / "out", format="transformers")
    (said,) = follow_the_readme(tmp_path / "out")["classify"](TEXT)
    assert said["score"] == pytest.approx(model.predict([TEXT])[0], abs=0.01)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", MEAN),
        ("bert", MEAN | {"source": THREE[::3] + THREE[1::3], "tuning": "prompt"}),
        ("distilbert", MEAN),
        ("t5", {}),
    ],
)
def test_pefts_automatic_loader_opens_the_adapter(trained, tmp_path, family, options):
    (model := trained(family, **options)).export(tmp_path / "out")
    assert_same(model, follow_the_readme(tmp_path / "out")["logits"].softmax(-1))


@pytest.mark.parametrize(
    ("options", "int8"), [(MEAN, True), ({"tuning": "dept", "closed_form_head": False}, False)]
)
def test_the_onnx_graph_gives_the_same(trained, tmp_path, options, int8):
    pytest.importorskip("onnxruntime")
    model = trained("bert", **options)
    before = model.predict_proba([TEXT])
    model.export(tmp_path / "out", format="onnx", int8=int8)
    logits = torch.tensor(follow_the_readme(tmp_path / "out")["logits"])
    assert_same(model, logits.softmax(-1), 0.1 if int8 else 1e-3)
    assert torch.equal(model.predict_proba([TEXT]), before)
    assert (b"MatMulInteger" in (tmp_path / "out/model.onnx").read_bytes()) == int8


def test_an_export_respells_with_no_arpo(trained, tmp_path, monkeypatch):
    (model := trained("bert", stages=[Respelling()])).export(
        tmp_path / "out", format="transformers"
    )
    file, text = tmp_path / "out/respell.py", "The bat-tery of my X200 is graet!"
    want, namespace = model.respeller([text])[0], {"__file__": str(file)}
    assert json.loads((tmp_path / "out/usage.json").read_text())["respelling"]
    monkeypatch.setitem(sys.modules, "arpo", None)
    exec(file.read_text(), namespace)
    assert namespace["respell"](text) == want != text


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
