import json
import os
import shutil
import signal
import sys

import pytest
import safetensors.torch
import torch

import arpo
from arpo._serialise import dumps, loads
from arpo.errors import ArpoWarning, ConfigError, RunError
from tests.support import CLEAN_SCORES, EVERY_TERM, TOY_SEARCH, python

SHORT = {
    "train.steps": 16,
    "gate.options.window": 3,
    "gate.options.threshold": 0,
}


def weights(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*.safetensors")}


def interrupt_at(step):
    def progress(stage, done, total):
        if (stage, done) == ("Training", step):
            signal.raise_signal(signal.SIGINT)

    return progress


@pytest.fixture(autouse=True)
def _ctrl_c_works():
    """A shell's background jobs ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def interrupted(fit_default, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_default(SHORT, progress=interrupt_at(9))
    return tmp_path / "run"


def test_state_comes_back_with_its_types():
    state = {
        "a": (1, [2.5, None]),
        3: {"tensor": "text", "flags": torch.tensor([True])},
        "b": float("inf"),
    }
    assert str(loads(dumps(state))) == str(state)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_search_killed_at_random_moments_ends_with_the_same_weights(
    tiny_model, toy_files, tmp_path
):
    arguments = [str(tmp_path / "calm"), str(tmp_path / "killed"), "--model", tiny_model]
    arguments += [f"--source={path}" for path in toy_files[:2]]
    keys = EVERY_TERM | CLEAN_SCORES
    keys |= {
        "head.independence": 0.5,
        "model.prefix_length": 6,
        "train.steps": 24,
        "train.batch_size": 8,
        "train.save_every": 0.02,
        "data.validation": 0.04,
        "gate.options.window": 3,
        "gate.options.threshold": 0,
        "search.holdout": 0.04,
        "search.operators": "[pgd,domain_swap]",
        "search.trials": 5,
        "search.initial": 4,
        "search.finalists": 2,
        "search.fidelity": 0.4,
    }
    arguments += [f"{key}={value}" for key, value in keys.items()]
    printed = python(f"from tests.runs.killer import main; main(*{arguments})", OMP_NUM_THREADS="1")
    assert int(printed.splitlines()[-1]) >= 3
    assert weights(tmp_path / "killed") == weights(tmp_path / "calm")
    expected = (tmp_path / "calm/trials.json").read_text()
    assert (tmp_path / "killed/trials.json").read_text() == expected


@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "paper", "train.batch_size": 16, "search.trials": 0}, {"method": "lora"}],
)
def test_ctrl_c_saves_and_the_same_call_goes_on_from_there(
    fit_default, toy_files, tmp_path, settings
):
    if settings.get("method") == "paper":  # whose critics compare domains
        settings = settings | {"data.source": toy_files[:2], "model.prefix_length": 6}
    with pytest.raises(KeyboardInterrupt):
        fit_default(SHORT | settings, progress=interrupt_at(9))
    reports = []
    resumed = fit_default(SHORT | settings, progress=lambda *report: reports.append(report))
    assert next(done for stage, done, _ in reports if stage == "Training") == 11
    calm = fit_default(SHORT | settings | {"out": tmp_path / "calm"})
    assert (weights(resumed.path), resumed.metrics) == (weights(calm.path), calm.metrics)


def test_a_truncated_checkpoint_costs_only_time(fit_default, interrupted, tmp_path):
    os.truncate(interrupted / "checkpoint.safetensors", 500)
    with pytest.warns(ArpoWarning, match="checkpoint.safetensors is damaged.*starts again"):
        fit_default(SHORT)
    assert weights(interrupted) == weights(fit_default(SHORT | {"out": tmp_path / "calm"}).path)


def test_a_full_disk_keeps_the_last_checkpoint(fit_default, interrupted, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = weights(interrupted)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(RunError, match="No space left"):
        fit_default(SHORT | {"train.save_every": 0})
    assert weights(interrupted) == before
    assert not list(interrupted.rglob("*.partial"))


def test_a_folder_that_cannot_be_written_is_named(fit_default, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(RunError, match=r"Cannot write .*run: Not a directory"):
        fit_default({"out": tmp_path / "file" / "run"})

    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")  # root ignores a folder's real permissions

    monkeypatch.setattr("os.open", refuse)
    with pytest.raises(RunError, match="Permission denied"):
        fit_default({})


def test_a_changed_backbone_is_refused(fit_default, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    run = fit_default(SHORT | {"model.name": folder, "train.steps": 1})
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file(
        {k: v + 1 for k, v in tensors.items()}, folder / "model.safetensors"
    )
    with pytest.raises(RunError, match="have changed since the run"):
        arpo.load(run)


def test_an_unknown_model_with_no_network_is_one_message(
    fit_default, tmp_path, monkeypatch, fresh_sessions
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("transformers.utils.hub._is_offline_mode", True, raising=False)
    with pytest.raises(ConfigError, match="'nobody/nothing' did not load"):
        fit_default({"model.name": "nobody/nothing"})
    assert fit_default(SHORT | {"train.steps": 1}).metrics


def test_a_strangers_folder_resolves_no_variables(toy_run, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "great")
    folder = shutil.copytree(toy_run, tmp_path / "run")
    for file in (folder / "config.yaml", folder / "manifest.json"):
        file.write_text(file.read_text().replace("{text}", "${oc.env:SECRET} {text}"))
    assert arpo.load(folder).reader.given(["a"])[0].template == "${oc.env:SECRET} {text}"


@pytest.mark.parametrize("size", [None, 100])
def test_fit_rebuilds_a_lost_model_as_the_trial_that_was_selected(
    toy_config, toy_run, tmp_path, size
):
    folder = shutil.copytree(toy_run, tmp_path / "run")
    job = arpo.compose(toy_config | TOY_SEARCH | {"out": folder})
    file = folder / "model.safetensors"
    metrics = json.loads((folder / "metrics.json").read_text())
    other = next(
        n for n in (0, 1) if n != metrics["trial"] and metrics["search"]["trials"][n]["full_scores"]
    )
    (folder / "metrics.json").write_text(json.dumps(metrics | {"trial": other}))
    if size is None:
        file.unlink()
    else:
        os.truncate(file, size)
    with pytest.raises(RunError, match="Run its `arpo fit` command again"):
        arpo.load(folder)
    with pytest.warns(ArpoWarning, match="is made again"):
        job.fit()
    assert file.read_bytes() == (folder / f"trials/00{other}.safetensors").read_bytes()


def test_ctrl_c_saves_a_searchs_shared_start_and_the_work_is_the_same(fit_default, tmp_path):
    settings = SHORT | {"search.trials": 2, "gate.options.warmup": 12}

    def stop(stage, done, total):
        if (stage, done) == ("Trial 1 of 2", 6):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        fit_default(settings, progress=stop)
    reports = []
    resumed = fit_default(settings, progress=lambda *report: reports.append(report))
    assert next(done for stage, done, _ in reports if "Trial" in stage) == 8
    calm = fit_default(settings | {"out": tmp_path / "calm"})
    assert (weights(resumed.path), resumed.metrics) == (weights(calm.path), calm.metrics)


@pytest.mark.parametrize(("kept", "added"), [(0, ""), (200, ""), (-3, ":[")])
def test_a_damaged_config_is_named(toy_config, toy_run, tmp_path, kept, added):
    file = shutil.copytree(toy_run, tmp_path / "run") / "config.yaml"
    file.write_text(file.read_text()[:kept] + added)
    with pytest.raises(RunError, match=r"config\.yaml is damaged"):
        arpo.compose(toy_config | {"out": file.parent})
