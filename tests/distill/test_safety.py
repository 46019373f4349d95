"""The defaults of `arpo distill` never leave a model worse than its start."""

import pytest
import torch

from arpo import compose_distillation, load_student
from arpo.composer._distill_schema import resolve_distillation
from arpo.distill import PGD, Objective, evaluate, image_task, open_pretrained, read_images
from arpo.distill import _best as best_module
from arpo.report import distill_verdict
from arpo.runs import RunFolder
from tests.distill.toys import SIZE

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, "tecoa"),
        ({"teacher.name": None, "adversary.radius": 0.1}, "tecoa"),
        ({"teacher.name": "runs/teacher"}, "moo_ad"),
        ({"adversary.options.sigma": 0.1}, "moo_ad"),
        ({"objective": {"options": {"clean_weight": 1}}}, "moo_ad"),
        ({"method": "fare"}, "fare"),
    ],
)
def test_the_default_method_distils_only_if_asked_to(settings, method):
    assert resolve_distillation(settings)[0].method == method


def test_with_no_teacher_it_teaches_what_two_commands_would(config, tmp_path):
    config["train.keep_best"] = False
    teacher = compose_distillation(config | {"method": "tecoa", "out": tmp_path / "t"}).fit()
    taught = compose_distillation(config | {"teacher.name": teacher.path, "out": tmp_path / "s"})
    expected = load_student(taught.fit()).tuned_state()

    run = compose_distillation(config | {"method": "moo_ad"}).fit()
    assert_same(
        RunFolder(run).read_weights("teacher.safetensors"), load_student(teacher).tuned_state()
    )
    assert_same(load_student(run).tuned_state(), expected)
    assert "made robust by 4 steps" in (run.path / "report.html").read_text()


def test_it_resumes_in_the_teachers_training_and_in_the_students(config, tmp_path):
    config |= {"method": "moo_ad", "train.save_every": 0}
    whole = compose_distillation(config | {"out": tmp_path / "whole"}).fit()
    stops = [("Training the teacher", 2), ("Training", 3)]
    seen = []

    def interrupt(stage, done, total):
        if stage.startswith("Training"):
            seen.append((stage, done))
        if (stage, done) in stops:
            stops.remove((stage, done))
            raise KeyboardInterrupt

    while stops:
        with pytest.raises(KeyboardInterrupt):
            compose_distillation(config).fit(interrupt)
    resumed = compose_distillation(config).fit(interrupt)
    assert len(seen) == 5 + 5 + 2  # each stop is reported again, and no step is taken twice
    assert resumed.metrics == whole.metrics
    assert_same(load_student(resumed).tuned_state(), load_student(whole).tuned_state())


def test_a_training_that_ruins_a_good_model_is_undone(config, tmp_path):
    """The objective learns wrong labels, from a tower that knows the right ones."""

    class WrongLabels(Objective):
        needs_teacher = False

        def terms(self, lesson, logits, gate):
            return {"task": lesson.loss(logits, (lesson.labels + 1) % 4).mean()}

    config |= {"data.size": SIZE, "train.steps": 30, "data.validation": 0.3}
    small = {"model.tower": "conv", "model.width": 4, "out": tmp_path / "good"}
    good = load_student(compose_distillation(config | small).fit())
    config |= {"model.tower": good.tower, "objective.name": WrongLabels()}

    run = compose_distillation(config).fit()
    kept = run.metrics["kept"]
    assert [check["step"] for check in kept["checks"]] == [0, 10, 20, 30]
    assert kept["checks"][-1]["clean"] < kept["checks"][0]["clean"] - 0.4
    assert kept["step"] == 0
    assert run.metrics["scores"] == run.metrics["start"]
    assert_same(RunFolder(run).read_weights("model.safetensors"), good.tuned_state())
    page = (run.path / "report.html").read_text()
    assert page.index("more harm than good") < page.index("The student</h2>")


@pytest.mark.parametrize(
    ("clean", "attacked", "step"),
    [
        ([0.9, 0.8, 0.7, 0.7], [0.0, 0.2, 0.3, 0.4], 3),  # it trades some accuracy for robustness
        ([0.6, 0.4, 0.3, 0.3], [0.0, 0.1, 0.1, 0.1], 0),  # it collapses
        ([0.5, 0.8, 0.6, 0.5], [0.1, 0.7, 0.4, 0.2], 1),  # it overfits
        ([0.5, 0.8, 0.8, 0.8], [0.1, 0.7, 0.7, 0.68], 3),  # the end is within the noise of the best
        ([0.5, 0.5, 0.5, 0.49], [0.2, 0.2, 0.2, 0.19], 2),  # but is never behind the start
    ],
)
def test_the_step_that_is_kept(config, monkeypatch, clean, attacked, step):
    scores = iter(zip(clean, attacked, strict=True))

    def scripted(*_, **__):
        return dict(zip(("accuracy", "robust_accuracy"), next(scores), strict=True))

    monkeypatch.setattr(best_module, "evaluate", scripted)
    run = compose_distillation(config | {"train.steps": 3, "data.validation": 0.5}).fit()
    assert run.metrics["kept"]["step"] == step


def test_held_out_classes_choose_nothing_and_the_start_is_the_published_model(config):
    source = config["data.source"]
    run = compose_distillation(config | {"data.hold_out": "yellow", "data.target": source}).fit()
    assert (run.metrics["kept"]["rows"], run.metrics["scores"]["validation"]["rows"]) == (3, 4)

    published = open_pretrained(config["model.name"])
    task = image_task(read_images(source, size=published.image_size))
    seen = ["red", "green", "blue"]
    expected = evaluate(published.load(), task, PGD(steps=2), seen=seen, batch_size=8)
    assert run.metrics["start"][str(source)] == {"rows": 48, **expected}


def test_the_verdict_warns_of_a_target_that_lost():
    def scores(clean, attacked):
        return {"photos": {"rows": 400, "accuracy": clean, "robust_accuracy": attacked}}

    kept = {"step": 9, "rows": 50, "checks": [{"step": 0}, {"step": 9}]}
    metrics = {"start": scores(0.61, 0.0), "kept": kept, "teacher_kept": None}
    (line,) = distill_verdict(metrics | {"scores": scores(0.28, 0.1)})
    assert line.startswith("Warning")
    assert "from 0.000 to 0.100 under attack, and from 0.610 to 0.280 on clean" in line
    (line,) = distill_verdict(metrics | {"scores": scores(0.55, 0.3)})
    assert line.startswith("Accuracy on photos")
    assert distill_verdict({"scores": scores(0.5, 0.1)}) == []


def test_a_resnet_of_an_earlier_release_resumes_at_its_lower_rate(config, backbones, tmp_path):
    del config["train.lr"]
    config |= {"model.tower": backbones["resnet"], "train.align_steps": 2, "train.keep_best": False}

    def weights(name, *overrides):
        run = compose_distillation(config | {"out": tmp_path / name}, overrides).fit()
        return load_student(run).tuned_state()

    assert_same(weights("run"), weights("fast", "train.lr=1e-3"))
    folder = RunFolder(tmp_path / "run")
    later_keys = ("student_spec", "batch_norm_lr", "teacher_steps")
    manifest = {key: value for key, value in folder.manifest().items() if key not in later_keys}
    folder.write_json("manifest.json", manifest)
    folder.remove("model.safetensors")
    assert_same(weights("run"), weights("slow", "train.lr=1e-4"))
