"""What a release has made public, or has stored, keeps working."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import arpo
from arpo.errors import RunError
from arpo.runs import FORMAT_VERSION
from tests.cli.test_commands import arpo as command
from tests.compatibility.surface import STORED, still_takes, surface


def test_every_public_name_still_takes_its_arguments():
    stored, now = json.loads(STORED.read_text()), surface()
    assert [
        name for name, old in stored.items() if name not in now or not still_takes(now[name], old)
    ] == []
    assert now == stored, "Something new is public. Run: python -m tests.compatibility.surface"


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        ("a b= c= :k= :m=", True),
        ("a= b= k=", True),
        ("b= a :k=", False),
        ("a b :k=", False),
        ("a b=", False),
        ("a b= :k= :m", False),
    ],
)
def test_what_counts_as_a_break(new, fits):
    assert still_takes(new, "a b= :k=") == fits


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_whole(version, tmp_path, monkeypatch):
    """Never edit or remake these folders. A new format gets a new one, and a migration."""
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).with_name(f"format_{version}"), tmp_path / "copy")
    )
    expected, metrics = (
        json.loads(Path(name).read_text()) for name in ("expected.json", "run/metrics.json")
    )
    probabilities = arpo.load("run").predict_proba(expected)
    torch.testing.assert_close(
        probabilities, torch.tensor(list(expected.values())), atol=1e-4, rtol=0
    )
    assert arpo.compose("run/config.yaml").fit().metrics == metrics
    assert command("report", "run").exit_code == command("select", "run", 2).exit_code == 0

    Path("run/metrics.json").unlink()  # as if it had been stopped before its scores
    assert arpo.compose("run/config.yaml").fit().metrics["trials"] == metrics["trials"]


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_run_stopped_under_earlier_defaults_resumes_under_the_same_command(tmp_path, monkeypatch):
    """It ends where the release that began it did, whose default was a prefix from scratch."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "copy"))
    stored, steps = json.loads(Path("halfway.json").read_text()), []
    command, expected = stored["command"] | {"out": "halfway"}, stored["finished"]
    with pytest.raises(RunError, match="tuning was 'split_prefix' and is now 'lora'"):
        arpo.compose(command | {"model.tuning": "lora"}).fit()
    run = arpo.compose(command).fit(
        lambda stage, done, _: steps.extend([done] * (stage == "Training"))
    )
    assert (steps[0], run.metrics["source"]["films"]["suite"]) == (31, "text-v1")
    torch.testing.assert_close(
        arpo.load(run).predict_proba(expected),
        torch.tensor([*expected.values()]),
        atol=1e-3,
        rtol=0,
    )
    assert arpo.compose(command).fit().metrics == run.metrics

    later = {
        "data.source": "films.tsv",
        "transfer.run": "halfway",
        "train.steps": 2,
        "out": "later",
    }
    old, new = (arpo.load(own)._predictor.model for own in (run, arpo.compose(later).fit()))
    assert torch.equal(old.tuning.prefix()[:10], new.tuning.prefix()[:10])
