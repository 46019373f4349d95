"""What a release has made public, or has stored, keeps working."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import arpo
from arpo.data import read_corpus
from arpo.errors import RunError
from arpo.losses import Disentanglement
from arpo.models import PromptedModel
from arpo.runs import FORMAT_VERSION
from arpo.training import ClosedFormHead, Trainer, TrainingArguments
from tests.cli.test_commands import arpo as command
from tests.compatibility.surface import can_be_pinned, must_be_pinned, read_pins, still_takes


def resume(config):
    """Fits the config. Returns the run, and the first step of the tuning that was reported."""
    steps = []

    def record_steps(stage, done, total):
        if stage == "Training":
            steps.append(done)

    run = arpo.compose(config).fit(record_steps)
    return run, steps[0]


def assert_answers(run, expected):
    torch.testing.assert_close(
        arpo.load(run).predict_proba(list(expected)),
        torch.tensor([*expected.values()]),
        atol=1e-3,
        rtol=0,
    )


def test_every_pinned_name_still_takes_its_arguments():
    current = can_be_pinned()
    broken = {}
    for name, pinned in read_pins().items():
        if name not in current or not still_takes(current[name], pinned):
            broken[name] = {"pinned": pinned, "now": current.get(name)}
    assert broken == {}


def test_what_the_manual_shows_is_pinned_as_it_is_now():
    pins = read_pins()
    current = can_be_pinned()
    outdated = [name for name in {*pins, *must_be_pinned()} if pins.get(name) != current.get(name)]
    assert outdated == [], "Run: python -m tests.compatibility.surface"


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
    expected = json.loads(Path("expected.json").read_text())
    metrics = json.loads(Path("run/metrics.json").read_text())
    probabilities = arpo.load("run").predict_proba(expected)
    torch.testing.assert_close(
        probabilities, torch.tensor(list(expected.values())), atol=1e-4, rtol=0
    )
    assert arpo.compose("run/config.yaml").fit().metrics == metrics
    assert command("report", "run").exit_code == 0
    assert command("select", "run", 2).exit_code == 0

    Path("run/metrics.json").unlink()  # as if it had been stopped before its scores
    assert arpo.compose("run/config.yaml").fit().metrics["trials"] == metrics["trials"]


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_run_stopped_under_earlier_defaults_resumes_under_the_same_command(tmp_path, monkeypatch):
    """It ends where the release that began it did, whose default was a prefix from scratch."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "copy"))
    stored = json.loads(Path("halfway.json").read_text())
    command = stored["command"] | {"out": "halfway"}
    with pytest.raises(RunError, match="tuning was 'split_prefix' and is now 'lora'"):
        arpo.compose(command | {"model.tuning": "lora"}).fit()
    run, first_step = resume(command)
    assert first_step == 31
    assert run.metrics["source"]["films"]["suite"] == "text-v1"
    assert_answers(run, stored["finished"])
    assert arpo.compose(command).fit().metrics == run.metrics

    later = {
        "data.source": "films.tsv",
        "transfer.run": "halfway",
        "train.steps": 2,
        "out": "later",
    }
    old = arpo.load(run).model
    new = arpo.load(arpo.compose(later).fit()).model
    assert torch.equal(old.tuning.prefix()[:10], new.tuning.prefix()[:10])


@pytest.fixture
def stopped_in_format_2(tmp_path, monkeypatch):
    """Its source has uneven labels, a row labelled -1, and two rows that differ only in case."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "copy"))
    manifest = Path("trainer/manifest.json")  # a trainer records its backbone's folder in full
    folder = json.dumps(str(Path("backbone").resolve()))
    manifest.write_text(manifest.read_text().replace('"name": "backbone"', f'"name": {folder}'))
    return json.loads(Path("halfway.json").read_text())


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_run_from_before_label_shares_ends_as_its_release_would(stopped_in_format_2):
    command = stopped_in_format_2["command"] | {"out": "halfway"}
    run, first_step = resume(command)
    assert first_step > 3
    assert_answers(run, stopped_in_format_2["finished"])
    assert arpo.compose(command | {"data.encoding": "utf-8"}).fit().metrics == run.metrics
    with pytest.raises(RunError, match="before label shares were recorded"):
        arpo.load("run").with_shares({"Good": 0.1})


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_trainers_folder_from_before_label_shares_ends_as_its_release_would(stopped_in_format_2):
    corpus = read_corpus("uneven.tsv", validation=0.3, no_label=["-1"], separate_copies=False)
    args = TrainingArguments(steps=8, batch_size=8, save_every=0, keep_best=False)
    for _ in range(2):  # the second time, the folder is of today's format
        trainer = Trainer(PromptedModel.from_pretrained("backbone", corpus), corpus, args)
        trainer.train("trainer")
        trainer.save("trainer")
        assert_answers("trainer", stopped_in_format_2["trainer"])


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
def test_a_run_that_left_out_small_labels_goes_on_doing_so(stopped_in_format_2):
    assert not arpo.compose({"out": "halfway"}).config.loss.small_labels

    def trained():
        corpus = read_corpus("films.tsv")
        model = PromptedModel.from_pretrained("backbone", corpus, tuning="prompt", prefix_length=2)
        arguments = TrainingArguments(steps=1)
        stages = [ClosedFormHead(search=False)]
        trainer = Trainer(
            model, corpus, arguments, disentanglement=Disentanglement(), stages=stages
        )
        trainer.train("terms")
        return trainer.loop.losses["main"].disentanglement

    assert trained().small_labels
    path = Path("terms/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["settings"]["disentanglement"]["options"]["small_labels"]
    path.write_text(json.dumps(manifest))
    assert not trained().small_labels
