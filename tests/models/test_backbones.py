"""Architectures and checkpoints that a shortcut, or a missing weight, would misread in silence."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

import arpo
from arpo.errors import ConfigError, ExportError, RunError
from arpo.evaluation import Predictor
from arpo.inference import TrainedModel
from arpo.models import PromptedModel, TaskSpec
from arpo.types import Example
from tests.models.test_prompted import REPLIES, ROWS, WORDS, close

TEN_WORDS = [
    Example("the plot is thin and the cast is " + word * 2, "great") for word in ("a ", "b ")
] * 16


def edited(folder, tmp_path, file, **changes):
    path = shutil.copytree(folder, tmp_path / "model", dirs_exist_ok=True) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return path.parent


def opened(folder, task="classification", **options):
    facts = {"labels": ["a", "b"]} if task == "classification" else {}
    return PromptedModel.from_pretrained(folder, TaskSpec(task, facts), **options)


@pytest.mark.parametrize(
    ("family", "dropped"), [("t5", "decoder."), ("llama", "lm_head"), ("bert", "layer.1.output")]
)
def test_missing_body_weights_are_named(make_model, tmp_path, family, dropped):
    file = shutil.copytree(make_model(family), tmp_path / "model") / "model.safetensors"
    kept = {k: v for k, v in safetensors.torch.load_file(file).items() if dropped not in k}
    safetensors.torch.save_file(kept, file, {"format": "pt"})
    with pytest.raises(ConfigError, match=f"lacks .*{dropped}"):
        opened(file.parent)


def test_a_vocabulary_of_another_size_is_named(tiny_model, tmp_path):
    size = transformers.AutoConfig.from_pretrained(tiny_model).vocab_size
    with pytest.raises(ConfigError, match=r"another shape.*word_embeddings"):
        opened(edited(tiny_model, tmp_path, "config.json", vocab_size=size + 3))


def test_half_of_an_encoder_decoder_is_refused(make_model, tmp_path):
    folder = shutil.copytree(make_model("t5"), tmp_path / "model")
    transformers.T5EncoderModel.from_pretrained(make_model("t5")).save_pretrained(folder)
    with pytest.raises(ConfigError, match=r"one half|lacks"):
        opened(folder)


@pytest.mark.parametrize("family", ["mistral", "gemma2", "mpt"])
def test_a_batch_writes_what_each_row_writes_alone(build, family):
    model = build(family, "generation", {"task.options.max_new_tokens": 6})

    def said(rows):
        return model.generate(model.task.encode(rows), max_new_tokens=6)

    rows = [*REPLIES[1:], REPLIES[2]]
    assert said(rows) == [said([row])[0] for row in rows]


@pytest.mark.parametrize("family", ["gpt_neo", "gpt2", "mpt", "xlnet"])
def test_many_short_rows_read_as_they_do_alone(build, family):
    model = build(family, settings={"data.max_length": 16})
    close(model.logits(TEN_WORDS)[-2:], torch.cat([model.logits([row]) for row in TEN_WORDS[-2:]]))
    assert (model.model._passes[0].pack_limit > 0) == family.startswith("gpt")


def test_a_models_own_generation_settings_are_ignored(make_model, tmp_path):
    leaks = {"min_length": 30, "no_repeat_ngram_size": 1, "forced_bos_token_id": 7}
    folders = (
        make_model("bart"),
        edited(make_model("bart"), tmp_path, "generation_config.json", **leaks),
    )
    models = [opened(folder, "generation") for folder in folders]
    plain, other = (
        m.generate(m.tasks["main"].encode(REPLIES[1:]), max_new_tokens=6) for m in models
    )
    assert plain == other


@pytest.mark.parametrize("family", ["pegasus", "marian"])
def test_scaled_embeddings_equal_the_stock_model(build, make_model, family):
    ours = build(family, "generation", {"model.tuning": "lora"}, moved=False)
    batch = ours.task.encode(REPLIES[2:3])
    stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(make_model(family))
    close(-ours(batch).logits.mean(), stock(input_ids=batch.input_ids, labels=batch.answers).loss)


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_a_changed_config_or_tokenizer_is_refused(fit_default, tiny_model, tmp_path, file):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    run = fit_default({"model.name": folder, "train.steps": 1})
    edited(tiny_model, tmp_path, file, hidden_act="relu")
    with pytest.raises(RunError, match=f"{file} in .* changed since the run"):
        arpo.load(run)


def test_longformer_takes_a_closed_form_head_and_refuses_its_own(build, make_model):
    model = Predictor.of(opened(make_model("longformer"), pooling="mean"), "main")
    close(model.features(ROWS)["head"][1:2], model.features(ROWS[1:2])["head"])
    with pytest.raises(ConfigError, match="cannot run a longformer model"):
        build("longformer")


def test_what_an_architecture_cannot_do_is_refused_clearly(build, tmp_path):
    with pytest.raises(ConfigError, match=r"cannot run a mobilebert model.*label words"):
        build("mobilebert-mlm", settings=WORDS)
    with pytest.raises(ExportError, match="cannot be exported to PEFT"):
        TrainedModel(build("xlnet", settings={"model.tuning": "deep_prompt"}).model).export(
            tmp_path / "a"
        )
