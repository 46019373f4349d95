"""One run with respelling, thresholds and secrets, in each format."""

import copy
import json
import sys

import numpy as np
import pytest
import safetensors.torch
import torch

from arpo._exporting import new_folder
from arpo.errors import ArpoWarning, ExportError
from arpo.inference import TrainedModel
from arpo.inference._export import onnx as onnx_export
from arpo.inference._export.agreement import agreement_with_run
from arpo.inference._export.folder import write_export
from arpo.inference._export.limits import novelty_statistics
from arpo.inference._export.samples import Outputs, demo_texts
from arpo.inference._export.stock_model import StockModel
from arpo.inference._export.subject import Subject
from arpo.training import Respelling, Trust
from arpo.trust import MOST_NOVELTY, Limits, Novelty
from arpo.types import Example
from tests.inference.exports import (
    MEAN,
    TEXT,
    card_recipe,
    continue_the_card,
    executed,
    files_with,
    follow_the_card,
    follow_the_docs,
    little_room,
    train,
    with_made_up_limits,
)
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")

LABELS = {"terrible": "1", "lovely": "10", "great": "very good"}
SECRETS = ("Zbigniewa", "Okonkwoson", "hunter2xyzzy")
TYPOS = [
    f"the {thing} was {word}"
    for thing in ("batery", "room", "screeen")
    for word in ("graet", "terible", "lovley", "terrbile")
]
TO_DECIDE = [*TYPOS, *demo_texts()[:8]]
# The folder that docs/serving.md loads, and its heading there.
FORMATS = {
    "transformers": ("served", "transformers"),
    "peft": ("adapter", "PEFT"),
    "onnx": ("graph", "ONNX"),
}


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    """Its two files have one name, so the run names its domains by their paths."""
    files = []
    for things in (("battery", "screen", "cable", "charger"), ("room", "pool", "bed", "staff")):
        lines = [
            f"the {thing} {verb} {word}\t{label}"
            for thing in things
            for verb in ("was", "is")
            for word, label in LABELS.items()
        ]
        files.append(tmp_path_factory.mktemp("private") / "train.tsv")
        files[-1].write_text("\n".join(["text\tlabel", *lines, ""]))
    with files[0].open("a") as file:
        file.write("I am {} {} and my password is {}\t1\n".format(*SECRETS))
    # Softened, so that it is unsure enough for thresholds to matter.
    stages = [Respelling(), Trust()]
    model = train(tiny_model, files, stages=stages, start_temperature=5.0, **MEAN)
    # At these, even the least likely label is the answer to some row.
    model.model.tasks["main"].thresholds = model.predict_proba(TYPOS).mean(0).tolist()
    return with_made_up_limits(model, TO_DECIDE)


@pytest.fixture(scope="module")
def exports(model, tmp_path_factory):
    """Gives the folder of a format, which is written once. The ONNX graph is in int8."""
    home = tmp_path_factory.mktemp("exports")

    def folder_of(format):
        folder = home / FORMATS[format][0]
        if format == "onnx":
            pytest.importorskip("onnxruntime")
        if not folder.exists():
            model.export(home / "first", format=format, int8=format == "onnx")
            (home / "first").rename(folder)
        return folder

    return folder_of


def answers(model, texts):
    scores = model.predict_proba(texts) / torch.tensor(model.model.tasks["main"].thresholds)
    return [model.labels[index] for index in scores.argmax(1)]


@pytest.mark.parametrize("format", FORMATS)
def test_the_first_recipes_respell_and_apply_the_thresholds(model, exports, format, monkeypatch):
    expected = answers(model, TYPOS)
    probabilities = model.predict_proba(TYPOS)
    likeliest = [model.labels[index] for index in probabilities.argmax(1)]
    as_typed = TrainedModel(copy.deepcopy(model.model))
    as_typed.model.respellers.clear()
    as_typed.model.tasks["main"].thresholds = model.model.tasks["main"].thresholds
    needs_thresholds = np.flatnonzero(np.not_equal(expected, likeliest))[0]
    needs_respelling = np.flatnonzero(np.not_equal(expected, answers(as_typed, TYPOS)))[0]
    assert model.predict(TYPOS) == expected
    assert sorted(model.labels) == sorted(LABELS.values())
    printed = answers(model, [TEXT])[0]
    folder = exports(format)

    monkeypatch.setitem(sys.modules, "arpo", None)
    card = executed(card_recipe(folder), folder)
    assert card["printed"] == printed
    assert card["predict"](TYPOS) == expected
    tolerance = 0.02 if format == "onnx" else 1e-3
    np.testing.assert_allclose(card["probabilities"](TYPOS), probabilities, atol=tolerance)
    for index in (needs_thresholds, needs_respelling):
        docs = follow_the_docs(FORMATS[format][1], folder.parent, TYPOS[index])
        assert docs["printed"] == expected[index]


@pytest.mark.parametrize("format", FORMATS)
def test_the_second_recipes_decide_as_the_run_does(model, exports, format, monkeypatch):
    novelties = model.novelty(TO_DECIDE).numpy()
    decided = {accuracy: model.decide(TO_DECIDE, accuracy) for accuracy in (0.5, 0.8, 0.99)}
    is_novel = novelties > MOST_NOVELTY
    assert 0 < is_novel.sum() < decided[0.8].count(None) < len(TO_DECIDE)
    assert decided[0.5] != decided[0.8]
    folder = exports(format)

    monkeypatch.setitem(sys.modules, "arpo", None)
    card = continue_the_card(follow_the_card(folder), folder)
    np.testing.assert_allclose(card["novelty"](TO_DECIDE), novelties, atol=0.01)
    assert card["decide"](TO_DECIDE, 0.5) == decided[0.5]
    assert card["decide"](TO_DECIDE, 0.8) == decided[0.8]
    with pytest.warns(UserWarning, match="no cut-off holds 0.99"):
        assert card["decide"](TO_DECIDE, 0.99) == decided[0.99]
    assert card["decide"]([], 0.8) == []
    for accuracy in (95, 0.955):
        with pytest.raises(ValueError, match="accuracy must be one of"):
            card["decide"](TO_DECIDE, accuracy)


def test_an_export_holds_aggregates_and_its_card_names_them(model, exports):
    folder = exports("peft")
    statistics = safetensors.torch.load_file(folder / "novelty.safetensors")
    matrices = {name: values.shape for name, values in statistics.items() if values.ndim > 1}
    assert matrices == {"whitener": (32, 32), "class_means": (len(LABELS), 32)}
    holdings = (folder / "README.md").read_text().partition("## What it holds")[2]
    assert "a label with one or two rows is close to those rows' embeddings" in holdings
    usage = json.loads((folder / "usage.json").read_text())
    assert list(map(float, usage["least_confidence"])) == [n / 100 for n in range(50, 100)]


@pytest.mark.parametrize("rows", [2, 50, 201, 333, 7000])
def test_the_grid_of_distances_keeps_the_novelty_close_and_its_limit_exact(rows):
    training = torch.rand(rows, generator=torch.Generator().manual_seed(0)).sort().values
    novelty = Novelty(torch.zeros(1), torch.eye(1), torch.zeros(1, 1), training)
    statistics = novelty_statistics(novelty)
    assert len(statistics["distances"]) <= 202
    distances = torch.cat([training, training.nextafter(torch.tensor(2.0))])
    exported = statistics["novelties"][torch.searchsorted(statistics["distances"], distances)]
    expected = novelty.rank(distances)
    torch.testing.assert_close(exported, expected, atol=0.005, rtol=0)
    assert torch.equal(exported > MOST_NOVELTY, expected > MOST_NOVELTY)


def test_a_form_with_other_features_is_exported_without_decide(model, tmp_path, monkeypatch):
    def state_of_the_layer_below(self, out, mask):
        return out.hidden_states[-2][:, 0]

    monkeypatch.setattr(StockModel, "_features", state_of_the_layer_below)
    model.export(tmp_path / "out", format="transformers")
    assert not (tmp_path / "out/novelty.safetensors").exists()
    text = (tmp_path / "out/README.md").read_text()
    assert "no `decide`, because in this form the model does not give the features" in text
    assert "def decide" not in text
    assert follow_the_card(tmp_path / "out")["predict"](TYPOS) == model.predict(TYPOS)


def test_the_check_sees_an_error_in_a_row_whose_novelty_is_1_either_way(model):
    def stretched(sample):
        return Outputs(sample.logits, centre + 2 * (sample.features - centre))

    centre = Limits.from_tensors(model.model.limits["main"]).novelty.centre
    farthest = TO_DECIDE[model.novelty(TO_DECIDE).argmax()]
    subject = Subject(model.model, "main", rows=[Example(farthest)])
    result = agreement_with_run(subject, stretched, subject.samples)
    assert model.novelty([farthest]) == 1
    assert result.changed_novel == 0
    assert result.novelty_gap > 0.05


def test_the_thresholds_are_in_the_config_the_metadata_and_the_card(model, exports):
    thresholds = model.model.tasks["main"].thresholds
    config = json.loads((exports("transformers") / "config.json").read_text())
    assert config["thresholds"] == thresholds
    assert config["id2label"] == {str(index): label for index, label in enumerate(model.labels)}
    assert f"Thresholds: `{thresholds}`" in (exports("peft") / "README.md").read_text()
    metadata = follow_the_card(exports("onnx"))["session"].get_modelmeta().custom_metadata_map
    assert json.loads(metadata["thresholds"]) == thresholds
    assert json.loads(metadata["labels"]) == model.labels


@pytest.mark.parametrize("format", FORMATS)
def test_no_file_holds_a_path_or_a_secret_of_one_row(model, exports, format, tmp_path_factory):
    scratch = tmp_path_factory.getbasetemp()
    assert all(str(scratch) in domain for domain in model.model.specs["main"].domains)
    folder = exports(format)
    found = files_with(folder, scratch, ROOT, sys.prefix, "site-packages", *SECRETS)
    assert [(name, what) for name, what in found if not name.endswith(".pyc")] == []
    assert "What it holds of the training data" in (folder / "README.md").read_text()


def test_an_int8_row_has_one_answer_alone_and_in_a_padded_batch(model, exports):
    import onnx

    folder = exports("onnx")
    card = follow_the_card(folder)
    texts = [*demo_texts()[:40], "dull " * 200]
    alone = np.concatenate([card["probabilities"]([text]) for text in texts])
    np.testing.assert_allclose(card["probabilities"](texts), alone, atol=1e-4)
    np.testing.assert_allclose(alone, model.predict_proba(texts), atol=0.02)
    assert card["usage"]["checks"]["int8"]["rows"] == len(demo_texts())

    values = {np.dtype("int8"): 0, np.dtype("float32"): 0}
    for initializer in onnx.load(folder / "model.onnx").graph.initializer:
        array = onnx.numpy_helper.to_array(initializer)
        values[array.dtype] = values.get(array.dtype, 0) + array.size
    assert values[np.dtype("int8")] > 10 * values[np.dtype("float32")]


def test_the_check_counts_the_labels_that_change_on_the_given_rows(model, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("arpo.inference._export.quantise._LARGEST", 3)
    monkeypatch.setattr(onnx_export, "_MAX_INT8_GAP", 1.0)
    texts = [*TYPOS, *demo_texts()[:30], SECRETS[0]]
    with (
        pytest.warns(ArpoWarning, match=r"int8 changes the labels of \d+ of 43 rows"),
        pytest.warns(ArpoWarning, match="int8 changes a novelty"),
    ):
        write_export(model.model, "main", tmp_path / "out", "onnx", True, list(map(Example, texts)))
    card = follow_the_card(tmp_path / "out")
    changed = np.not_equal(card["predict"](texts), model.predict(texts)).sum()
    assert card["usage"]["checks"]["int8"]["changed_labels"] == changed > 0
    assert files_with(tmp_path / "out", SECRETS[0]) == []
    assert "Do not rely on `novelty`" in (tmp_path / "out/README.md").read_text()

    monkeypatch.undo()
    subject = onnx_export.Subject(model.model, "main", int8=True)
    with pytest.raises(ExportError, match=r"int8 changes probabilities by up to .* labels"):
        onnx_export._checked(subject, tmp_path / "out/model.onnx")


@pytest.mark.parametrize("format", FORMATS)
def test_a_full_disk_gives_a_message_and_leaves_nothing(model, tmp_path, format):
    if format == "onnx":
        pytest.importorskip("onnxruntime")
    with pytest.raises(ExportError, match=r"Cannot write .*out: .*too large"), little_room():
        model.export(tmp_path / "new" / "out", format=format)
    assert not list(tmp_path.iterdir())


def test_a_tokenizer_that_fills_the_disk_does_too(model, tmp_path):
    tokenizer = model.model.backbone.tokenizer.backend_tokenizer
    with (
        pytest.raises(ExportError, match=r"Cannot write .*too large"),
        little_room(1000),
        new_folder(tmp_path / "out") as folder,
    ):
        tokenizer.save(str(folder / "tokenizer.json"))
    assert not list(tmp_path.iterdir())
