"""What a release has made public, or has stored, keeps working."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import arpo
from arpo.runs._folder import FORMAT_VERSION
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
