"""The rivals from a config."""

import json

import pytest
import torch
import yaml

import arpo
from arpo.errors import ArpoWarning, ConfigError, RunError
from arpo.runs import RunFolder

RIVALS = ["attempt", "xprompt", "infoprompt", "udapter", "dadee"]

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


@pytest.fixture
def config(tiny_model, toy_files, tmp_path):
    return {
        "out": tmp_path / "run",
        "model": {"name": tiny_model, "prefix_length": 4},
        "data": {"source": toy_files[:2], "unlabelled": toy_files[2], "shots": 16},
        "data.validation": 0.04,
        "head.penalty": 1.0,
        "train": {"steps": 3, "batch_size": 8, "save_every": 0},
        "rival": {"steps": 2, "rows": 2},
        "evaluation": {"suite_rows": 0, "probes": False, "baseline": False, "rows": 8},
    }


@pytest.mark.parametrize("method", RIVALS)
def test_a_stopped_fit_ends_as_the_comparisons_own_run(config, toy_files, tmp_path, method):
    def stop(stage, done, total):
        if (stage, done) == ("Training", 2):
            raise KeyboardInterrupt

    config["data.target"] = toy_files[2]
    results = arpo.compare(config | {"out": tmp_path}, [method], seeds=1)
    with pytest.raises(KeyboardInterrupt):
        arpo.compose(config | {"method": method}).fit(stop)
    run = arpo.compose({"out": config["out"]}).fit()
    whole = tmp_path / results["runs"][0]["folder"]
    assert run.metrics["stages"] == json.loads((whole / "metrics.json").read_text())["stages"]
    expected = arpo.load(whole).model.trained_weights()
    torch.testing.assert_close(arpo.load(run).model.trained_weights(), expected)
    if method == "infoprompt":
        assert "head_information" in (run.path / "trials/000.json").read_text()
    else:
        assert run.metrics["stages"]["main"][method]["steps"] == 2
        assert run.metrics["start_tokens"] >= run.metrics["stages"]["main"][method]["tokens"] > 0


def test_attempt_mixes_the_runs_it_is_given_and_notices_a_change_in_them(config, tmp_path):
    def source(name, seed):
        return arpo.compose(config | {"method": "prompt", "seed": seed, "out": tmp_path / name})

    prompt = arpo.load(source("source", 0).fit()).model.tuning.prefix()
    keys = ["method=attempt", f"rival.runs={tmp_path / 'source'}"]
    run = arpo.compose(config, keys).fit()
    assert torch.equal(arpo.load(run).model.tuning.sources, prompt[None])
    (tmp_path / "source").rename(tmp_path / "old")
    source("source", 1).fit()
    with pytest.raises(RunError, match="data"):
        arpo.compose(config, keys).fit()


def test_a_rivals_tuning_brings_its_stage_and_its_keys(config):
    keys = ["method=lora", "model.tuning=xprompt", "rival.token_share=0.5", "rival.piece_share=0"]
    prompt = arpo.load(arpo.compose(config, keys).fit()).model.tuning.prefix()
    assert sorted((prompt != 0).sum(1).tolist()) == [0, 0, 32, 32]


def test_mistakes_are_named_before_the_folder_is_used(config):
    with pytest.warns(ArpoWarning, match=r"rival\.threshold is unused.*dadee"):
        arpo.compose(config, ["method=xprompt", "rival.threshold=0.9"])
    with pytest.raises(ConfigError, match=r"rival\.runs"):
        arpo.compose(config, ["method=attempt", "transfer.run=elsewhere"])
    with pytest.raises(ConfigError, match=r"data\.unlabelled"):
        arpo.compose(config, ["method=dadee", "data.unlabelled=[]"]).fit()
    assert not (config["out"] / "config.yaml").exists()


def test_a_projected_prefix_moves_within_its_subspace_and_transfers_across_seeds(config, tmp_path):
    config |= {"method": "prompt", "model.tuning": "projected_prefix", "train.keep_best": False}
    config |= {"model.options.intrinsic": 10, "train.steps": 8}
    model = arpo.load(arpo.compose(config).fit()).model
    moves = model.tuning.prefix() - model.untrained().tuning.prefix()
    sizes = moves.abs().flatten().sort()[0]
    assert sizes[0] > 0
    assert 1 + (sizes.diff() > 1e-6).sum() == 10
    later = {"transfer.run": config["out"], "out": tmp_path / "later", "seed": 1, "train.steps": 0}
    tuning = arpo.load(arpo.compose(config | later).fit()).model.tuning
    assert torch.equal(tuning.prefix(), model.tuning.prefix())


@pytest.mark.parametrize(
    ("method", "earlier"),
    [
        ("dadee", {"rival.temperature": 1, "rival.adaptation_rate": 1, "rival.clip": 0}),
        ("attempt", {"model.options.affine": False}),
    ],
)
def test_a_run_that_lacks_the_later_options_resumes_without_them(config, tmp_path, method, earlier):
    def stop(stage, done, total):
        if (stage, done) == ("Training", 1):
            raise KeyboardInterrupt

    config |= {"method": method, "train.keep_best": False}
    whole = arpo.compose(config | earlier | {"out": tmp_path / "whole"}).fit()
    with pytest.raises(KeyboardInterrupt):
        arpo.compose(config | earlier).fit(stop)
    folder = RunFolder(config["out"])
    stored = folder.stored_config()
    stored["model"]["options"] = {}
    for option in ("temperature", "adaptation_rate", "clip"):
        del stored["rival"][option]
    folder.write("config.yaml", yaml.safe_dump(stored).encode())
    manifest = folder.manifest()
    manifest["tuning_options"].pop("affine", None)
    folder.write_json("manifest.json", manifest)

    resumed = arpo.compose(config).fit()
    expected = arpo.load(whole).model.trained_weights()
    torch.testing.assert_close(arpo.load(resumed).model.trained_weights(), expected, atol=0, rtol=0)
