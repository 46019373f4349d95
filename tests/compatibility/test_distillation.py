"""Stored runs of `arpo distill` keep working. Never edit or remake their folder."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import arpo
from arpo.distill import read_images
from tests.cli.test_commands import arpo as command

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("distill_2"), tmp_path / "copy"))
    for manifest in Path().glob("*/manifest.json"):  # a run records its model's folder in full
        folder = json.dumps(str(Path("siglip").resolve()))
        manifest.write_text(manifest.read_text().replace('"siglip"', folder))
    return json.loads(Path("expected.json").read_text())


def assert_predicts(run, expected):
    images = read_images("photos", size=8).load(range(6))
    logits = arpo.load_student(run).classifier(["blue", "red"])(images)
    torch.testing.assert_close(logits, torch.tensor(expected), atol=1e-3, rtol=0)


def test_a_stored_distillation_opens_and_predicts_the_same(stored):
    assert_predicts("run", stored["run"]["logits"])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert arpo.compose_distillation("run/config.yaml").fit().metrics == metrics
    assert command("report", "run").exit_code == 0

    Path("run/metrics.json").unlink()  # as if it had been stopped before its scores
    again = arpo.compose_distillation(stored["run"]["command"] | {"out": "run"}).fit()
    assert again.metrics["scores"] == metrics["scores"]


def test_stopped_visual_prompts_resume_to_where_their_release_ended(stored):
    steps = []

    def record_steps(stage, done, total):
        if stage == "Training":
            steps.append(done)

    arpo.compose_distillation(stored["halfway"]["command"] | {"out": "halfway"}).fit(record_steps)
    assert steps == [3, 4, 5, 6]
    assert_predicts("halfway", stored["halfway"]["logits"])


def test_a_run_that_was_killed_before_it_wrote_its_config_starts_again(stored):
    Path("halfway/config.yaml").unlink()
    Path("halfway/checkpoint.safetensors").unlink()
    command = stored["halfway"]["command"]
    arpo.compose_distillation(command | {"out": "halfway"}).fit()

    # The prompts' random start depends on the version of transformers, so no logits are stored.
    as_then = {"method": "moo_ad", "teacher.steps": 0, "train.keep_best": False}
    fresh = arpo.compose_distillation(command | as_then | {"train.prompt_lr": 0.01, "out": "fresh"})
    expected = arpo.load_student(fresh.fit()).tuned_state()
    torch.testing.assert_close(arpo.load_student("halfway").tuned_state(), expected)
