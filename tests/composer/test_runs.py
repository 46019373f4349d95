import json
import shutil
import sys

import pytest
import safetensors.torch
import transformers

import arpo
from arpo.composer._presets import METHODS
from arpo.errors import ArpoWarning, InputError, RunError
from arpo.estimators import CKA
from arpo.gate import WarmupGate
from arpo.models import tunings
from arpo.perturb import operators
from arpo.runs import RunFolder
from tests.support import CLEAN_SCORES, EVERY_TERM, TOY_SEARCH

SEARCH = TOY_SEARCH | {"data.validation": 0.15, "search.holdout": 0.1}  # as the toy run has it


def contents(folder, *names):
    return [
        (folder / name).read_bytes()
        for name in names or ("model.safetensors", "metrics.json", "trials.json")
    ]


@pytest.fixture
def copied(toy_run, tmp_path):
    return shutil.copytree(toy_run, tmp_path / "run")


def test_the_chosen_trial_becomes_the_model(toy_run, toy_files):
    metrics = toy_run.metrics
    chosen = f"trials/{metrics['trial']:03d}.safetensors"
    assert contents(toy_run.path, "model.safetensors") == contents(toy_run.path, chosen)
    assert len(safetensors.torch.load_file(toy_run.path / "model.safetensors")) == 3
    assert metrics["source"]["films"]["accuracy"] > 0.9

    loaded = arpo.load(toy_run)
    texts = ["plot cast script was great", "cable screen router is dull"]
    assert loaded.predict(texts) == ["Good", "Bad"]
    assert metrics["target"]["hotels"].items() <= loaded.evaluate(toy_files[2], sample=0).items()


def test_the_target_changes_nothing_but_its_own_score_and_the_seed_matters(
    fit_default, toy_files, tmp_path
):
    def weights(name, settings):
        run = fit_default({"train.steps": 8, "out": tmp_path / name} | settings)
        return contents(run.path, "model.safetensors")

    with_target = weights("a", {"data.target": toy_files[2]})
    assert with_target == weights("b", {}) != weights("c", {"seed": 1})


@pytest.mark.filterwarnings("ignore:rival.rows is unused")
@pytest.mark.parametrize("method", [name for name in METHODS if name != "head"])
def test_every_method_uses_the_same_trainer(fit_default, toy_files, method):
    short = {"data.source": toy_files[:2], "data.shots": 16, "train.batch_size": 16}
    short |= {"head.independence": 0.5, "search.trials": 0, "rival.rows": 2}
    if method in ("udapter", "dadee"):
        short["data.unlabelled"] = toy_files[-1]
    run = fit_default({"method": method} | short)
    terms = set(json.loads((run.path / "trials/000.json").read_text())["steps"][0])
    assert len(terms) == {"paper": 8, "infoprompt": 5, "pgd": 3, "dadee": 4}.get(method, 2), terms
    assert arpo.load(run).labels == ["Bad", "Good"]


@pytest.mark.parametrize("tuning", ["lora", "deep_prompt"])
def test_arpos_losses_gate_and_search_work_on_other_tunings(fit, tuning):
    settings = {
        "model.tuning": tuning,
        "train.steps": 6,
        "gate.name": "warmup",
        "gate.options.warmup": 3,
        "evaluation.suite_rows": 0,
    }
    run = fit(
        settings | EVERY_TERM | {"search.trials": 3, "search.holdout": 0.07, "data.target": []}
    )
    steps = json.loads((run.path / "trials/000.json").read_text())["steps"]
    assert [len(step) for step in steps] == [7] * 3 + [9] * 3
    assert set(run.metrics["probes"]["domain"]) == {"invariant", "specific", "head"}


def test_one_source_and_a_missing_extra_say_what_they_leave_out(fit_default, monkeypatch):
    monkeypatch.setitem(sys.modules, "textattack", None)
    settings = {
        "search.trials": 2,
        "search.operators": ["domain_swap", "char_swap"],
        "loss.invariant": 0.1,
    }
    with pytest.warns(ArpoWarning) as caught:
        run = fit_default(settings)
    notices = "\n".join(str(warning.message) for warning in caught)
    for notice in (
        "domain_swap. The source has only one",
        "char_swap. TextAttack is not",
        "terms that compare domains",
    ):
        assert notice in notices
    assert run.metrics["source"]["gadgets"]["accuracy"] > 0.9


def test_built_objects_stand_in_for_names(fit, tiny_model):
    backbone = transformers.AutoModel.from_pretrained(tiny_model)
    built = {
        "model.tuning": tunings.create("split_prefix", backbone=backbone, length=4),
        "gate.name": WarmupGate(warmup=3),
        "loss.minimize_with": CKA(),
        "loss.invariant": 0.1,
        "strategy.operators.mine": operators.create("pgd", steps=1),
    }
    run = fit(built | CLEAN_SCORES | {"train.steps": 6})
    assert run.metrics["gate"][0]["step"] == 4
    assert run.metrics["strategy"]["operators"] == {"fgsm": 0.1, "mine": 0.05}
    assert len(arpo.load(run).predict(["fine"])) == 1


def test_a_finished_run_is_returned_and_any_other_is_refused(fit, copied, toy_run, toy_files):
    with pytest.warns(ArpoWarning, match="finished"):
        assert fit(SEARCH).metrics == toy_run.metrics
    with pytest.raises(RunError, match=r"train\.steps was 100 and is now 7"):
        fit(SEARCH | {"train.steps": 7})
    with pytest.raises(RunError, match="other data"):
        fit(SEARCH | {"data.source": toy_files[1::-1]})
    with RunFolder(copied).locked(), pytest.raises(RunError, match="Another run"):
        fit(SEARCH)
    assert contents(copied) == contents(toy_run.path)


def test_a_strangers_folder_is_left_alone(fit_default, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(RunError, match="not empty"):
        fit_default({"out": tmp_path})
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    folder = RunFolder(tmp_path)
    folder.write_json("a.json", 1)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(RunError, match="No space left"):
        folder.write_json("a.json", 2)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.json", "1\n")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", "cut", "damaged"),
        ("manifest.json", "{", "damaged"),
        ("manifest.json", '{"format_version": 99}', "Upgrade arpo"),
        ("manifest.json", None, "not a run folder"),
        ("model.safetensors", None, "no model yet"),
    ],
)
def test_a_broken_folder_is_named(copied, name, content, message):
    if content is None:
        (copied / name).unlink()
    else:
        (copied / name).write_text(content)
    with pytest.raises(RunError, match=message):
        arpo.load(copied)


def test_predict_takes_a_list(toy_run):
    model = arpo.load(toy_run)
    assert (model.predict([]), len(model.predict(["", "😀"]))) == ([], 2)
    for bad in ("one text", [None]):
        with pytest.raises(InputError):
            model.predict(bad)
