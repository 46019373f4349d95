"""Each export's README is run, as is docs/serving.md, and gives the run's answers."""

import contextlib
import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers

import arpo
from arpo.errors import ConfigError, ExportError
from arpo.inference import TrainedModel
from arpo.inference._export.samples import demo_texts
from arpo.models import open_backbone
from arpo.training import Trust
from tests.inference.exports import (
    MEAN,
    TEXT,
    TEXTS,
    THREE,
    TO_DECIDE,
    assert_decides_alike,
    files_with,
    follow_the_card,
    train,
    with_made_up_limits,
)
from tests.tasks.test_tasks import rows, scored

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


def assert_same(model, probabilities, tolerance=2e-3):
    expected = model.predict_proba(TEXTS).float()
    given = torch.as_tensor(probabilities).float()
    torch.testing.assert_close(given, expected, atol=tolerance, rtol=0)


def moved_export(model, tmp_path, **options):
    model.export(tmp_path / "here", **options)
    return shutil.move(tmp_path / "here", tmp_path / "there")


def pipeline_probabilities(classify, labels):
    """In one padded batch."""
    answers = classify(TEXTS, top_k=None, batch_size=len(TEXTS), truncation=True)
    scores = [{entry["label"]: entry["score"] for entry in row} for row in answers]
    return [[row[label] for label in labels] for row in scores]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", MEAN),
        ("bert", MEAN | {"tuning": "split_prefix"}),
        ("roberta", MEAN | {"tuning": "bitfit"}),
        ("distilbert", {"closed_form_head": False}),
        ("distilbert", {}),
        ("gpt2", {"words": {"great": "great"}}),
        ("llama", {"tuning": "prompt"}),
    ],
)
def test_a_pipeline_loads_the_merged_model_wherever_it_is_moved_and_in_half_precision(
    make_model, tmp_path, family, options
):
    model = with_made_up_limits(train(make_model(family), stages=[Trust()], **options))
    folder = moved_export(model, tmp_path, format="transformers")
    card = follow_the_card(folder)
    assert_decides_alike(model, card, folder)
    assert card["printed"] == model.predict([TEXT])[0]
    assert_same(model, card["probabilities"](TEXTS))
    assert_same(model, pipeline_probabilities(card["classify"], model.labels))

    for dtype, tolerance in ((torch.float16, 0.02), (torch.bfloat16, 0.1)):
        classify = transformers.pipeline("text-classification", str(folder), dtype=dtype)
        assert_same(model, pipeline_probabilities(classify, model.labels), tolerance)
    card["classify"].model.half()
    assert_same(model, card["probabilities"](TEXTS), 0.02)
    assert list(card["usage"]["checks"]) == ["float32", "float16", "bfloat16"]
    assert card["usage"]["checks"]["float32"]["changed_labels"] == 0


def test_the_mean_of_large_states_does_not_overflow_in_float16(make_model, tmp_path):
    backbone = shutil.copytree(make_model("bert"), tmp_path / "backbone")
    network = transformers.AutoModel.from_pretrained(backbone)
    network.encoder.layer[-1].output.LayerNorm.weight.data *= 100
    network.save_pretrained(backbone)
    model = train(backbone, **MEAN)
    card = follow_the_card(moved_export(model, tmp_path, format="transformers"))
    card["classify"].model.half()
    assert_same(model, card["probabilities"](TEXTS), 0.02)


def test_a_precision_that_overflows_is_named_and_a_regression_gives_the_number(
    tiny_model, tmp_path
):
    prices = [row | {"score": 1000 * row["score"]} for row in rows(scored)]
    model = train(tiny_model, prices)
    with pytest.warns(arpo.errors.ArpoWarning, match="no finite logits in float16"):
        folder = moved_export(model, tmp_path, format="transformers")
    assert "float16: it gives no finite logits" in (folder / "README.md").read_text()
    card = follow_the_card(folder)
    assert card["usage"]["checks"]["bfloat16"] is not None
    assert card["predict"](TEXTS) == pytest.approx(model.predict(TEXTS), abs=10)
    assert card["classify"](TEXT)[0]["score"] == pytest.approx(model.predict([TEXT])[0], abs=10)


@pytest.mark.parametrize(
    ("family", "options", "is_a_classifier"),
    [
        ("bert", MEAN, True),
        ("bert", MEAN | {"source": THREE[::3] + THREE[1::3], "tuning": "prompt"}, True),
        ("distilbert", MEAN | {"tuning": "prompt"}, False),
        ("t5", {}, False),
        ("gpt2", {}, True),
        ("gpt2", {"tuning": "prompt"}, True),
        ("llama", {"tuning": "split_prefix", "closed_form_head": False}, True),
        ("llama", {"tuning": "prompt", "words": {"great": "great"}}, False),
        ("llama", {"pooling": "mean"}, False),
        ("xlnet", {"template": "{text}"}, True),
        ("xlnet", {"closed_form_head": False}, True),
    ],
)
def test_a_moved_adapter_answers_a_padded_batch(
    make_model, tmp_path, monkeypatch, family, options, is_a_classifier
):
    import peft

    model = with_made_up_limits(train(make_model(family), stages=[Trust()], **options))
    folder = moved_export(model, tmp_path)
    card = follow_the_card(folder)
    assert_decides_alike(model, card, folder)
    assert card["printed"] == model.predict([TEXT])[0]
    assert_same(model, card["probabilities"](TEXTS))
    assert card["usage"]["checks"]["float16"]["probability_gap"] < 0.03
    if is_a_classifier:
        monkeypatch.chdir(folder)
        loaded = peft.AutoPeftModelForSequenceClassification.from_pretrained(".").eval()
        assert_same(model, loaded(**card["encode"](TEXTS)).logits.softmax(-1))
    else:
        with pytest.raises(ConfigError, match="no sequence classifier"):
            arpo.audit(folder, THREE)


def test_an_adapter_names_a_published_backbone_and_holds_no_copy(tiny_model, tmp_path):
    shutil.copytree(tiny_model, tmp_path / "maker/bert")
    with contextlib.chdir(tmp_path):  # where "maker/bert" loads as a name on the Hub would
        model = train(replace(open_backbone("maker/bert", **MEAN), name="maker/bert"))
        folder = moved_export(model, tmp_path)
    assert not (folder / "base").exists()
    assert "no `decide`, because its run has no cut-offs" in (folder / "README.md").read_text()
    assert files_with(folder, tmp_path) == []
    assert_same(model, follow_the_card(folder)["probabilities"](TEXTS))


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_stock_head_holds_more_labels_than_it_has_units(make_model, tmp_path, family):
    words = sorted({word for text in demo_texts() for word in text.split() if word.islower()})[:40]
    source = [(f"the {thing} was {word}", word) for thing in "abcd" for word in words]
    model = train(make_model(family), source, tuning="bitfit")
    card = follow_the_card(moved_export(model, tmp_path, format="transformers"))
    assert_same(model, card["probabilities"](TEXTS))


@pytest.mark.parametrize("format", ["peft", "transformers"])
@pytest.mark.parametrize(
    ("family", "task", "examples"),
    [
        ("bert", "multiple_choice", [(text, ["great", "dull", "the room"]) for text in TEXTS[:3]]),
        ("bert", "extractive_qa", [("what was", text) for text in TEXTS[:3]]),
        ("llama", "generation", TEXTS[:3]),
        ("t5", "generation", TEXTS[:3]),
    ],
)
def test_the_card_answers_the_other_tasks(build, tmp_path, family, task, examples, format):
    settings = {"model.tuning": "prompt"}
    if task == "generation":
        settings["task.options.max_new_tokens"] = 5
    model = TrainedModel(build(family, task, settings).model)
    if task == "extractive_qa":
        model.model.specs["main"].reader["pairs"] = True
    card = follow_the_card(moved_export(model, tmp_path, format=format))
    assert card["predict"](examples) == model.predict(examples)


def test_the_onnx_graph_holds_any_tuning_and_leaves_the_run_as_it_was(tiny_model, tmp_path):
    pytest.importorskip("onnxruntime")
    model = train(tiny_model, stages=[Trust()], tuning="dept", closed_form_head=False)
    before = model.predict_proba(TEXTS)
    folder = moved_export(with_made_up_limits(model), tmp_path, format="onnx")
    card = follow_the_card(folder)
    assert_decides_alike(model, card, folder)
    assert_same(model, card["probabilities"](TEXTS), 1e-3)
    assert torch.equal(model.predict_proba(TEXTS), before)


@pytest.mark.parametrize("format", ["peft", "transformers"])
def test_the_card_gives_several_labels_for_a_pair_at_their_thresholds(tiny_model, tmp_path, format):
    source = [
        {"premise": text, "hypothesis": "it was", "labels": [word, text.split()[1]]}
        for text, word in THREE
    ]
    model = train(tiny_model, source, stages=[Trust()])
    pairs = [(text, "it was dull") for text in TEXTS]
    thresholds = model.predict_proba(pairs).quantile(0.5, 0).tolist()
    model.model.tasks["main"].thresholds = thresholds
    model.model.specs["main"].facts["thresholds"] = thresholds
    to_decide = [(text, "it was") for text in TO_DECIDE]
    folder = moved_export(with_made_up_limits(model, to_decide), tmp_path, format=format)
    assert json.loads((folder / "usage.json").read_text())["thresholds"] == thresholds
    card = follow_the_card(folder)
    assert card["predict"](pairs) == model.predict(pairs)
    assert_decides_alike(model, card, folder, to_decide)


def test_a_template_that_the_tokenizer_cannot_add_is_added_by_the_card(tiny_model, tmp_path):
    model = train(tiny_model, template="un{text}")  # which joins the first word
    card = follow_the_card(moved_export(model, tmp_path))
    assert not card["usage"]["has_tokenizer"]
    assert_same(model, card["probabilities"](TEXTS))


@pytest.mark.parametrize(
    ("family", "options", "format", "reason"),
    [
        ("bert", {"tuning": "adapter"}, "transformers", "would differ.*--format onnx"),
        ("t5", {}, "transformers", "no classifier.*--format peft"),
        ("gpt2", {}, "onnx", "Only a run on an encoder"),
        ("llama", {"pooling": "mean"}, "transformers", "cannot read the mean state"),
        ("llama", {"pooling": "mean", "tuning": "prompt"}, "peft", "reads the mean state"),
        ("xlnet", {"tuning": "prompt"}, "peft", "in a padded batch"),
    ],
)
def test_what_cannot_be_exported_says_why(make_model, tmp_path, family, options, format, reason):
    model = train(make_model(family), **options)
    with pytest.raises(ExportError, match=reason):
        model.export(tmp_path / "new" / "out", format=format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["transformers", "peft", "onnx"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_card_keeps_both_ends_of_a_long_text(make_model, tmp_path, family, format):
    model = train(make_model(family), both_ends=True, **MEAN)
    start = "great room, unbelievably " * 40
    texts = [start + "dull plot", start + "lovely cast", "x" * 30 + "," * 300 + " so dull"]
    model.export(tmp_path / "export", format=format)
    expected = model.predict_proba(texts).log()
    assert not torch.allclose(expected[0], expected[1], atol=0.3)
    found = follow_the_card(tmp_path / "export")["probabilities"](texts)
    torch.testing.assert_close(torch.tensor(found).float().log(), expected, atol=0.05, rtol=0)
