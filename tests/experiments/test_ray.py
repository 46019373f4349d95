"""Trials on a Ray cluster of this machine."""

import os
import signal
from pathlib import Path

import pytest
import safetensors.torch
import torch

from arpo.errors import ArpoWarning
from arpo.experiments._ray import placement
from arpo.gate import ThresholdGate
from tests.support import ROOT


@pytest.mark.parametrize(
    ("nodes", "wanted", "placed"),
    [
        ([{"CPU": 8}, {"CPU": 8}], 1, (1, 8, 0)),
        ([{"CPU": 6}, {"CPU": 6}], 3, (3, 3, 0)),
        ([{"CPU": 64}, {"CPU": 4, "GPU": 2}], 4, (2, 2, 1)),
    ],
)
def test_rays_workers_each_fit_a_node(nodes, wanted, placed):
    assert placement(nodes, wanted) == placed


class Fatal(ThresholdGate):
    """Notes each process that it runs in, and kills the first to meet a searched threshold."""

    def __init__(self, folder):
        super().__init__(threshold=0.0, window=2)
        self.folder = folder

    def decide(self, state, loss, gradient):
        Path(self.folder, str(os.getpid())).touch()
        if self.threshold and state["step"] == 3 and not Path(self.folder, "killed").exists():
            Path(self.folder, "killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().decide(state, loss, gradient)


@pytest.fixture
def local_ray(tmp_path, monkeypatch):
    """Keeps Ray on the loopback address, and from contacting anything else."""
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or the other tests would starve its workers
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    ray = pytest.importorskip("ray")
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    start = ray.init

    def checked(**options):
        # Without this file, Ray would ask the clouds' metadata servers where it is.
        assert Path("~/ray_bootstrap_config.yaml").expanduser().exists()
        return start(**options)

    monkeypatch.setattr(ray, "init", checked)


def test_trials_run_on_ray_and_a_killed_worker_costs_one(local_ray, fit, tmp_path):
    (tmp_path / "notes").mkdir()
    settings = {"train.steps": 12, "gate.name": Fatal(tmp_path / "notes"), "data.target": []}
    settings |= {
        "search.trials": 5,
        "search.acquisition": "sobol",
        "search.fidelity": 1,
        "evaluation.rows": 4,
    }
    with pytest.warns(ArpoWarning, match="Its worker died"):
        run = fit(settings | {"search.workers": 2})
    have_failed = [bool(trial["error"]) for trial in run.metrics["search"]["trials"]]
    assert sorted(have_failed) == [False] * 4 + [True]
    workers = {path.name for path in (tmp_path / "notes").glob("[0-9]*")}
    assert len(workers - {str(os.getpid())}) >= 2

    here = fit(settings | {"search.trials": 1, "out": tmp_path / "here"})
    weights = (
        safetensors.torch.load_file(out.path / "trials/000.safetensors") for out in (run, here)
    )
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
