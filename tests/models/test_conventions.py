"""A model is pooled as its sentence-transformers files say, or refused. Offline too."""

import functools
import http.server
import json
import shutil
import threading

import huggingface_hub
import pytest
import torch
import transformers

from arpo.errors import ConfigError
from arpo.evaluation import Predictor
from arpo.models import PromptedModel, open_backbone, reopen_backbone
from arpo.models._hub import find_file
from arpo.types import Example
from tests.models.test_backbones import edited, opened

TEXTS = ["the plot is thin and the cast is dull", "great", "a lovely room"]
NAME = "somebody/embedder"
COMMIT = "a" * 40
POOLING_FILE = "1_Pooling/config.json"
PROMPTS_FILE = "config_sentence_transformers.json"
MEAN = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def embedder(model, folder, pooling, after=("Normalize",), pooling_folder="1_Pooling"):
    shutil.copytree(model, folder)
    paths = {"Transformer": "", "Pooling": pooling_folder} | {kind: f"2_{kind}" for kind in after}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for kind, path in paths.items()
    ]
    write(folder / "modules.json", modules)
    write(folder / pooling_folder / "config.json", pooling)
    return folder


def assert_reads(model, pooling):
    """Against the stock model on each text alone."""
    is_causal = model.backbone.family == "causal"
    auto_class = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel
    stock = auto_class.from_pretrained(model.backbone.name)
    features = Predictor.of(model, "main").features(list(map(Example, TEXTS)))["head"]
    for text, ours in zip(TEXTS, features, strict=True):
        ids = model.backbone.tokenizer(text, return_tensors="pt").input_ids
        states = stock(input_ids=ids, output_hidden_states=True).hidden_states[-1][0]
        mean = states.mean(0) - states.mean()
        pooled = {"first": states[0], "last": states[-1], "mean": mean / mean.std(correction=0)}
        torch.testing.assert_close(ours, pooled[pooling], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "settings", "pooling"),
    [
        ("bert", MEAN, "mean"),
        ("bert", {"pooling_mode": ["mean_sqrt_len_tokens"], "include_prompt": False}, "mean"),
        ("bert", MEAN | {"pooling_mode": "cls"}, "first"),
        ("llama", MEAN, "mean"),  # in packs
        ("bloom", MEAN, "mean"),  # padded
        ("llama", {"pooling_mode_lasttoken": True}, "last"),
    ],
)
def test_the_head_reads_the_models_embedding(make_model, tmp_path, family, settings, pooling):
    model = opened(embedder(make_model(family), tmp_path / "model", settings, (), "2_Pooling"))
    assert_reads(model, pooling)
    assert reopen_backbone(model.backbone.record).pooling == pooling


@pytest.mark.parametrize(
    ("family", "settings", "after", "cause"),
    [
        ("bert", {"pooling_mode_max_tokens": True}, (), "pools by max"),
        ("bert", {"pooling_mode": "lasttoken"}, (), "pools by lasttoken"),
        ("bert", MEAN | {"pooling_mode_cls_token": True}, (), "pools by cls and mean"),
        ("bert", {"pooling_mode": ["mean", "max"]}, (), "pools by mean and max"),
        ("bert", MEAN | {"include_prompt": False}, (), "leaves its input prefix out"),
        ("bert", MEAN, ("Dense", "Normalize"), "Dense in its modules.json"),
        ("bert", MEAN, ("LayerNorm",), "LayerNorm in its modules.json"),
        ("llama", {"pooling_mode_weightedmean_tokens": True}, (), "pools by weightedmean"),
        ("t5", {"pooling_mode": "cls"}, (), "pools by cls"),
    ],
)
def test_another_embedding_is_refused_with_advice_that_works(
    make_model, tmp_path, family, settings, after, cause
):
    folder = embedder(make_model(family), tmp_path / "model", settings, after)
    write(folder / PROMPTS_FILE, {"prompts": {"classification": "a "}})
    with pytest.raises(ConfigError, match=f"{cause}.*model.pooling=mean"):
        open_backbone(str(folder))
    backbone = open_backbone(str(folder), pooling="mean")
    assert (backbone.pooling, backbone.input_prefix) == ("mean", "a ")


def test_files_that_are_missing_or_damaged_are_refused(tiny_model, tmp_path):
    folder = embedder(tiny_model, tmp_path / "model", [])
    with pytest.raises(ConfigError, match=f"{POOLING_FILE} of .* is damaged"):
        open_backbone(str(folder))
    (folder / POOLING_FILE).unlink()
    with pytest.raises(ConfigError, match=f"lacks {POOLING_FILE}"):
        open_backbone(str(folder))


def test_lower_casing_that_the_tokenizer_does_not_do_is_refused(tiny_model, tmp_path):
    cased = edited(tiny_model, tmp_path, "tokenizer.json", normalizer=None)
    folder = embedder(cased, tmp_path / "cased", MEAN)
    assert open_backbone(str(folder)).pooling == "mean"
    write(folder / "sentence_bert_config.json", {"do_lower_case": True})
    with pytest.raises(ConfigError, match="lowers the case"):
        open_backbone(str(folder))


def test_a_bidirectional_gemma_is_read_by_its_mean_and_cannot_write(make_model, tmp_path):
    folder = edited(
        make_model("gemma3_text"), tmp_path, "config.json", use_bidirectional_attention=True
    )
    assert_reads(opened(folder), "mean")
    with pytest.raises(ConfigError, match="cannot predict the next"):
        opened(folder, "generation")
    with pytest.raises(ConfigError, match="pooling=first does not fit"):
        opened(folder, pooling="first")


def test_bidirectional_attention_that_would_be_ignored_is_refused(make_model, tmp_path):
    folder = edited(make_model("gpt2"), tmp_path, "config.json", use_bidirectional_attention=True)
    with pytest.raises(ConfigError, match="transformers ignores"):
        opened(folder)


def test_a_stored_causal_run_that_says_mean_still_reads_the_last_token(make_model, tmp_path):
    config = opened(embedder(make_model("llama"), tmp_path / "model", MEAN)).get_config()
    config["backbone"]["pooling"] = "mean"
    assert_reads(PromptedModel.from_config(config), "last")


@pytest.fixture
def offline(fresh_sessions, tiny_model, tmp_path, monkeypatch):
    """The cache's folder for a model of which it has only transformers' files."""
    repository = tmp_path / "hub" / f"models--{NAME.replace('/', '--')}"
    shutil.copytree(tiny_model, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.utils.hub._is_offline_mode", True, raising=False)
    cache = str(tmp_path / "hub")
    monkeypatch.setattr("transformers.utils.hub.TRANSFORMERS_CACHE", cache, raising=False)
    return repository


def test_offline_a_file_is_absent_only_if_the_cache_says_so(offline):
    for file, key in [
        (PROMPTS_FILE, "input_prefix"),
        ("modules.json", "pooling"),
        (POOLING_FILE, "pooling"),
    ]:
        with pytest.raises(ConfigError, match=f"{file} of .* not in the cache.*set model.{key}"):
            open_backbone(NAME)
        write(offline / ".no_exist" / COMMIT / file, "")
    assert open_backbone(NAME).pooling == "first"
    write(offline / "snapshots" / COMMIT / POOLING_FILE, MEAN)
    (offline / ".no_exist" / COMMIT / POOLING_FILE).unlink()
    assert open_backbone(NAME).pooling == "mean"


def test_offline_given_settings_and_a_stored_run_need_none_of_those_files(offline):
    record = open_backbone(NAME, pooling="mean", input_prefix="a ").record
    backbone = reopen_backbone(record)
    assert (backbone.revision, backbone.pooling, backbone.input_prefix) == (COMMIT, "mean", "a ")


def test_offline_a_tokenizer_is_not_built_without_its_settings(offline):
    (offline / "snapshots" / COMMIT / "tokenizer_config.json").unlink()
    with pytest.raises(ConfigError, match=r"tokenizer_config\.json of .* not in the cache"):
        open_backbone(NAME, pooling="mean", input_prefix="")


class Hub(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the file is named after."""

    def do_HEAD(self):
        status, _, error_code = self.path.rpartition("/")[2].partition("-")
        self.send_response(int(status))
        if error_code:
            self.send_header("X-Error-Code", error_code)
        self.end_headers()


def test_of_the_hubs_answers_only_a_404_means_no_such_file(fresh_sessions, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    download = functools.partial(
        huggingface_hub.hf_hub_download,
        endpoint=f"http://127.0.0.1:{server.server_port}",
        cache_dir=tmp_path,
        token=False,
    )
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    try:
        assert find_file(NAME, None, "404-EntryNotFound", "") is None
        assert find_file(NAME, None, "404", "") is None  # as a mirror answers
        with pytest.raises(ConfigError, match="the Hub did not say"):
            find_file(NAME, None, "403", "")
    finally:
        server.shutdown()
        server.server_close()


def test_a_tokenizer_without_its_vocabulary_is_refused(tiny_model, tmp_path):
    folder = edited(tiny_model, tmp_path, "tokenizer_config.json", tokenizer_class="BertTokenizer")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ConfigError, match="The vocabulary of"):
        open_backbone(str(folder))
