"""One model in several processes, as under `accelerate launch`."""

import json
import os
import socket
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import yaml

from arpo._serialise import loads
from arpo.training._embedding import embed_shared
from arpo.types import no_progress
from tests.distill.files import save_pictures, save_tiny_models
from tests.distill.two_processes import distilled
from tests.support import CLEAN_SCORES, EVERY_TERM, ROOT
from tests.training.two_processes import mixin_penalty, predictor_and_rows


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_processes_share_penalties_and_the_embedding_and_outwait_the_timeout(tiny_model, tmp_path):
    """One launch serves all of these, as its imports take far longer than the checks."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    environment = os.environ | meeting | {"GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_USE_CPU": "true"}
    clip = save_tiny_models(tmp_path / "models")["clip"]
    pictures = save_pictures(tmp_path / "pictures") / "classes"
    command = [sys.executable, "-m", "tests.training.two_processes"]
    command += [tiny_model, tmp_path, clip, pictures]
    processes = [
        subprocess.Popen(command, env=environment | {"RANK": rank, "LOCAL_RANK": rank}, cwd=ROOT)
        for rank in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()

    predictor, rows = predictor_and_rows(tiny_model)
    expected = predictor.features(rows)["head"]
    torch.testing.assert_close(embed_shared(predictor, rows, no_progress), expected)
    first, second = (loads((tmp_path / f"{rank}.safetensors").read_bytes()) for rank in "01")
    assert first["features"].equal(second["features"])
    penalty = mixin_penalty(tiny_model, tmp_path, slice(None))
    assert penalty > 1e-3
    for seen in (first, second):
        torch.testing.assert_close(seen["penalty"], penalty)
        torch.testing.assert_close(seen["features"], expected)
        torch.testing.assert_close(seen["recalled"], expected)
        assert seen["work"] == seen["work_after_recalling"] < 0.6 * predictor.model.tokens_seen
        assert seen["message"] == "from 0"

    alone = distilled(clip, pictures, tmp_path / "alone")
    assert alone.metrics["kept"]["step"] > 0
    assert first["distilled"]["kept"] == alone.metrics["kept"]
    weights = [
        safetensors.torch.load_file(tmp_path / run / "model.safetensors")
        for run in ("student", "alone")
    ]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert first["taught"]["teacher_kept"]["checks"][-1]["step"] == 2
    assert second["distilled"] == second["taught"] == {}


def test_two_processes_equal_one_on_the_same_global_batch(fit, toy_config, toy_files, tmp_path):
    settings = {"train.steps": 24, "train.lr": 0.01, "loss.ramp": 0, "search.trials": 2}
    settings |= {
        "gate.options": {"window": 4, "threshold": 0.01},
        "data.target": [],
    }
    settings |= CLEAN_SCORES
    settings |= EVERY_TERM | {"loss.invariant": 1, "loss.pair": 1, "data.unlabelled": toy_files[2]}
    settings |= {"data.validation": 0.04, "search.holdout": 0.04}
    alone = fit(settings)
    shared = toy_config | settings | {"out": tmp_path / "two"}
    (tmp_path / "two.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(shared, default=str))))
    launch = ["--multi_gpu", "--num_processes", "2", "--main_process_port", str(free_port())]
    command = ["-m", "arpo", "fit", "--config", tmp_path / "two.yaml"]
    result = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *launch, *command],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Saved.") == 1

    one, two = (
        json.loads((out / "trials/000.json").read_text()) for out in (alone.path, tmp_path / "two")
    )
    assert one["gate"]
    assert [event["step"] for event in one["gate"]] == [event["step"] for event in two["gate"]]
    assert two["steps"] == [pytest.approx(step, abs=1e-3) for step in one["steps"]]
    assert two["work"] < 0.9 * one["work"]
    weights = (
        safetensors.torch.load_file(out / "trials/000.safetensors")
        for out in (alone.path, tmp_path / "two")
    )
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)
