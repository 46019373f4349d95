import json
import re
import shutil
import signal

import pytest
import torch
import transformers

from arpo import compose_distillation, load_student
from arpo.composer import DISTILL
from arpo.distill import PGD, evaluate, image_task, read_images
from arpo.errors import ArpoError, DataError, InputError, RunError, RunWarning
from arpo.runs import CONFIG, MANIFEST, RunFolder, current_distill_manifest
from benchmarks import distill_coco
from tests.cli.test_commands import arpo
from tests.distill.toys import SIZE, linear
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
MANUAL = ROOT / "docs" / "distill.md"


def command(*arguments):
    return arpo("distill", *arguments)


def test_a_teacher_s_run_teaches_a_student_that_loads_with_the_same_scores(config, tmp_path):
    small = {"model.tower": "conv", "model.width": 4, "data.size": SIZE, "train.steps": 20}
    teacher = compose_distillation(config | {"method": "tecoa", "out": tmp_path / "t"}).fit()
    settings = {"teacher.name": teacher.path, "data.target": config["data.source"]}
    job = compose_distillation(config | small | settings, ["data.hold_out=yellow"])
    run = job.fit()
    task = image_task(read_images(config["data.source"], size=SIZE))
    seen = ["red", "green", "blue"]
    again = evaluate(load_student(run), task, PGD(steps=2), seen=seen, batch_size=8)
    assert run.metrics["scores"][str(config["data.source"])] == {"rows": 48, **again}
    assert again["accuracy"] > 0.5
    assert run.metrics["survey"]["names"] == sorted(seen)
    assert "never trained on" in (run.path / "report.html").read_text()

    with pytest.warns(RunWarning, match="Nothing was trained"):
        assert job.fit() == run
    shutil.rmtree(teacher.path)
    compose_distillation(config | {"method": "fare", "out": teacher.path}).fit()
    with pytest.raises(RunError, match="teacher had other weights"):
        compose_distillation(config | small | settings, ["data.hold_out=yellow"]).fit()


@pytest.mark.parametrize("stage", ["Training", "Scoring"])
def test_an_interrupted_run_resumes_and_another_is_refused(config, tmp_path, stage):
    config |= {"train.save_every": 0, "model.tuning": "prompt", "model.prefix_length": 2}
    whole = compose_distillation(config | {"out": tmp_path / "whole"}).fit()

    def interrupt(now, done, total):
        if now == stage and 2 * done >= total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        compose_distillation(config).fit(interrupt)
    with pytest.raises(RunError, match="seed was 0 and is now 1"):
        compose_distillation(config, ["seed=1"]).fit()
    told = []
    resumed = compose_distillation(config).fit(lambda *news: told.append(news))
    steps = [done for now, done, _ in told if now == "Training"]
    assert steps == ([2, 3, 4] if stage == "Training" else [])
    assert resumed.metrics == whole.metrics
    assert not (resumed.path / "checkpoint.safetensors").exists()
    expected = load_student(whole).tuned_state()
    torch.testing.assert_close(load_student(resumed).tuned_state(), expected, rtol=0, atol=0)


def test_ctrl_c_saves_the_step_in_progress(config):
    def press_ctrl_c(stage, done, total):
        if (stage, done) == ("Training", 1):
            signal.raise_signal(signal.SIGINT)

    config["train.save_every"] = 1000
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            compose_distillation(config).fit(press_ctrl_c)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    told = []
    compose_distillation(config).fit(lambda *news: told.append(news))
    assert [done for stage, done, _ in told if stage == "Training"] == [2, 3, 4]


def test_a_student_loads_from_the_manifest_or_from_an_earlier_release_s_config(config):
    config |= {"model.tuning": "prompt", "model.prefix_length": 3, "model.image_size": 4}
    run = compose_distillation(config | {"method": "tecoa", "train.steps": 1}).fit()
    folder = RunFolder(run)
    manifest = folder.manifest()

    earlier = {key: value for key, value in manifest.items() if key != "student_spec"}
    folder.write_json(MANIFEST, earlier)
    assert current_distill_manifest(folder) == manifest

    folder.write_json(MANIFEST, manifest)
    folder.remove(CONFIG)
    tower = load_student(run).tower
    assert (len(tower.prompts), tower.size) == (3, 4)


@pytest.mark.parametrize(
    ("table", "metric"), [("labels.csv", "AUC"), ("captions.csv", "Image recall at 1")]
)
def test_towers_of_one_s_own_train_on_tables(config, pictures, table, metric):
    tower = linear()
    start = tower[1].weight.detach().clone()
    config |= {"model.tower": tower, "teacher.tower": linear(), "data.source": pictures / table}
    run = compose_distillation(config, ["adversary.name=mixture", "train.keep_best=false"]).fit()
    assert metric in (run.path / "report.html").read_text()
    assert list(run.metrics["survey"]["adversaries"]) == ["MultiObjective", "PGD", "Mixture"]
    assert torch.equal(tower[1].weight, start)
    assert not torch.equal(load_student(run, tower=linear()).tower[1].weight, start)
    with pytest.raises(RunError, match="tower of your own"):
        load_student(run)


def test_the_command_trains_exports_and_keeps_names_as_text(tiny, pictures, tmp_path):
    source = shutil.copytree(pictures / "classes", tmp_path / "[red]<i>")
    for folder in list(source.iterdir()):
        folder.rename(source / f"<img src=x> {folder.name}")
    result = command(
        *("--source", source, "--target", source, "--model", tiny["siglip"]),
        *("--out", tmp_path / "run", "--export", tmp_path / "student"),
        *("train.steps=2", "train.lr=0.01", "adversary.radius=8/255", "evaluation.steps=1"),
    )
    assert result.exit_code == 0, result.output
    assert "radius 8/255" in result.stdout
    assert "under attack, and from" in result.stdout
    report = (tmp_path / "run" / "report.html").read_text()
    assert "&lt;img src=x&gt;" in report
    assert "<img" not in report
    assert report.count("<svg") >= 2
    exported = transformers.AutoModel.from_pretrained(tmp_path / "student").vision_model
    tuned = load_student(tmp_path / "run").tower.vision
    torch.testing.assert_close(exported.state_dict(), tuned.state_dict(), rtol=0, atol=0)


def test_the_command_ends_a_mistake_with_status_2(tiny, pictures, tmp_path):
    given = "--source", pictures / "classes", "--model", tiny["clip"], "model.tower=conv"
    result = command(*given, "--out", tmp_path, "--export", tmp_path)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--export needs a folder other than --out" in result.stderr


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method=mooad", "Did you mean 'moo_ad'"),
        ("adversary.radius=8", "from 0 to 1"),
        ("adversary.radius=8/0", "cannot be"),
        ("adversary.options.sigm=1", "Did you mean 'sigma'"),
        ("adversary.options.sigma=0", "adversary.options: sigma"),
        ("evaluation.radius=3", "evaluation.radius must be"),
        ("model.tower=cnov", "Did you mean 'conv'"),
        ("data.hold_out=purple", "Unknown class 'purple'"),
        ("data.template=photo", "needs {}"),
        ("train.lr=-1", "lr must be"),
        ("train.prompt_lr=-1", "prompt_lr must be"),
        ("model.image_size=6", "multiple of 4"),
        ("model.prompt=Describe", "for an image-to-text model"),
        ("method=moo_set", "members must be from 1 to steps"),
        ("zzz=1", "arpo distill --keys"),
    ],
)
def test_a_bad_config_is_named_and_claims_no_folder(config, override, message):
    with pytest.raises(ArpoError, match=message):
        compose_distillation(config, [override]).fit()
    assert not (config["out"] / "manifest.json").exists()


def test_a_corrupt_image_or_an_unfit_tower_stops_the_run_before_it_trains(config, tmp_path):
    target = shutil.copytree(config["data.source"], tmp_path / "target")
    (target / "red" / "3.png").write_text("not an image")
    with pytest.raises(DataError, match=r"red/3\.png"):
        compose_distillation(config | {"data.target": target}).fit()
    with pytest.raises(InputError, match="as wide as the text"):
        compose_distillation(config | {"teacher.tower": linear(5)}).fit()
    assert not (config["out"] / "manifest.json").exists()


def test_the_manual_runs():
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    namespace = {}
    assert blocks
    for block in blocks:
        exec(compile(block, "distill.md", "exec"), namespace)


def test_the_manuals_commands_run(tiny, backbones, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in ("train", "test"):
        shutil.copytree(pictures / "classes", f"photos/{part}")
    shutil.copytree(backbones["resnet"], "timm/resnet18.a1_in1k")  # a folder stands in for it
    quick = ["--model", tiny["clip"], "train.steps=1", "adversary.steps=1", "evaluation.steps=1"]
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    assert lines
    for line in lines:
        result = command(*line.split()[2:], *quick, "train.align_steps=1")
        assert result.exit_code == 0, result.stderr


def test_the_manual_has_every_key():
    text = MANUAL.read_text()
    lines = command("--keys").stdout.splitlines()
    assert len(lines) == len(DISTILL.keys)
    for line in lines:
        name, default, about = re.fullmatch(r"(\S+)=(.*?)  # (.*)", line).groups()
        assert f"| `{name}` | `{default}` | {about} |" in text


def test_the_manual_has_the_results_on_coco():
    results = json.loads((ROOT / "benchmarks" / "distill_coco.json").read_text())
    summary = distill_coco.summary(results)
    assert len(summary.splitlines()) == 3
    assert summary in MANUAL.read_text()


def test_visual_prompts_have_a_rate_of_their_own(config, tmp_path):
    del config["train.lr"]
    config |= {"model.tuning": "prompt", "model.prefix_length": 2, "method": "tecoa"}
    config |= {"train.steps": 1, "train.warmup": 0, "train.weight_decay": 0}
    config["train.keep_best"] = False

    def prompts(name, *overrides):
        run = compose_distillation(config | {"out": tmp_path / name}, overrides).fit()
        return load_student(run).tower.prompts

    # Adam's first step moves each weight by its rate.
    start = prompts("still", "train.prompt_lr=0", "train.lr=0.5")
    for rate, overrides in ((0.003, []), (0.2, ["train.lr=0.2"])):
        moved = (prompts(str(rate), *overrides) - start).abs().max()
        assert moved.item() == pytest.approx(rate, rel=1e-3)
