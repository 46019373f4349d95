"""A trainer's folder, model and features belong to one training."""

import contextlib
import json

import pytest
import torch

import arpo
from arpo.data import read_corpus
from arpo.errors import ArpoError, ArpoWarning, RunError
from arpo.evaluation import Predictor
from arpo.gate import policies
from arpo.inference import TrainedModel
from arpo.losses import Disentanglement
from arpo.models import PromptedModel
from arpo.optim import _optimizer
from arpo.perturb import operators
from arpo.training import (
    Callback,
    ClosedFormHead,
    Stage,
    StrategySearch,
    Trainer,
    TrainingArguments,
)


@pytest.fixture(scope="module")
def corpus(toy_files):
    return read_corpus(toy_files[0])


@pytest.fixture
def new_trainer(tiny_model, corpus):
    def build(tuning="lora", precision="auto", stages=(), **parts):
        arguments = TrainingArguments(
            steps=3, lr=0.05, keep_best=False, save_every=0, mixed_precision=precision
        )
        model = PromptedModel.from_pretrained(tiny_model, corpus, tuning=tuning)
        stages = [ClosedFormHead(penalty=1.0), *stages]
        gate = policies.create("always")
        return Trainer(model, corpus, arguments, stages=stages, gate=gate, **parts)

    return build


def search_of(trainer, trials=1, **options):
    fgsm = operators.create("fgsm")
    return StrategySearch(trainer, trials, operators=[fgsm], acquisition="sobol", **options)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}


@contextlib.contextmanager
def refused(folder, reason):
    before = files_of(folder)
    with pytest.raises(RunError, match=reason):
        yield
    assert files_of(folder) == before


def test_a_search_and_another_training_never_share_a_folder(new_trainer, tmp_path):
    searched = new_trainer()
    search_of(searched).run(tmp_path / "search")
    searched.save(tmp_path / "search")
    searched.save(tmp_path / "copy")
    single = new_trainer()
    single.train(tmp_path / "single")

    for folder in (tmp_path / "search", tmp_path / "copy"):
        with refused(folder, "trials was 1 and is now 2"):
            search_of(new_trainer(), 2).run(folder)
        with refused(folder, "holds a search"):
            new_trainer().train(folder)
        with refused(folder, "holds a search"):
            single.save(folder)
    with refused(tmp_path / "copy", "without the trials"):
        search_of(new_trainer()).run(tmp_path / "copy")
    with refused(tmp_path / "single", "holds a single training"):
        search_of(new_trainer()).run(tmp_path / "single")
    with refused(tmp_path / "single", "holds a single training"):
        searched.save(tmp_path / "single")

    again = new_trainer()
    search_of(again).run(tmp_path / "search")
    again.save(tmp_path / "search")
    assert again.history == searched.history

    single.save(tmp_path / "single")
    single.train()  # on from its tuned weights
    with refused(tmp_path / "single", "another training with the same settings"):
        single.save(tmp_path / "single")


def test_an_untrained_model_is_not_saved(new_trainer, tmp_path):
    with pytest.raises(ArpoError, match=r"Call train\(\) first"):
        new_trainer().save(tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_callback_gets_current_features_and_the_baseline_frozen_ones(new_trainer, corpus):
    def features(predictor, rows):
        return predictor.features(rows)["head"]

    class Nudge(Stage):
        def before_tuning(self, context):
            for name, weight in context.model.trained_parameters().items():
                if not name.startswith("readouts."):
                    weight.data += 0.01
            watch.check(context, context.predictor("main"), corpus.validation)
            return {}

    class Watch(Callback):
        checks = 0

        def on_train_begin(self, trainer):
            self.early = trainer.predictor("main")

        def on_step_end(self, trainer):
            self.check(trainer, self.early, corpus.validation[: 4 * trainer.step])
            self.check(trainer, trainer.predictor("main"), corpus.validation)

        def check(self, trainer, predictor, rows):
            uncached = Predictor.of(trainer.model, "main")
            torch.testing.assert_close(features(predictor, rows), features(uncached, rows))
            self.checks += 1

    for stages in ([], [Nudge()]):
        watch = Watch()
        trainer = new_trainer(stages=stages, callbacks=[watch])
        trainer.train()
        assert watch.checks == 6 + len(stages)
        frozen = Predictor.of(trainer.model.untrained(tuning="none"), "main")
        expected = features(frozen, corpus.validation)
        baseline = frozen.remembering(trainer.model.backbone.untuned_states)
        torch.testing.assert_close(features(baseline, corpus.validation), expected)
        assert not torch.allclose(features(trainer.predictor("main"), corpus.validation), expected)


@pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
@pytest.mark.parametrize("tuning", ["lora", "split_prefix"])
def test_a_search_of_the_losses_trains_the_callers_model(new_trainer, tuning, corpus, tmp_path):
    trainer = new_trainer(tuning, disentanglement=Disentanglement())
    model = trainer.model
    search_of(trainer, 3, losses=True).run(tmp_path)
    # As on a resume, where the model is rebuilt from the folder, and ends with another trial.
    model = PromptedModel.from_config(model.get_config())
    parts = {name: getattr(trainer, name) for name in ("stages", "gate", "disentanglement")}
    trainer = Trainer(model, corpus, trainer.args, **parts)
    search_of(trainer, 3, losses=True).run(tmp_path, choose=3)
    trainer.save(tmp_path)

    assert trainer.model is model
    chosen = arpo.runs.RunFolder(tmp_path).read_weights("trials/002.safetensors")
    torch.testing.assert_close(model.trained_weights(), chosen, atol=0, rtol=0)
    texts = [row.text for row in corpus.validation]
    ours = TrainedModel(model).predict_proba(texts)
    assert torch.equal(ours, arpo.load(tmp_path).predict_proba(texts))
    if tuning == "split_prefix":
        trial = json.loads((tmp_path / "trials/002.json").read_text())
        share = trial["strategy"]["settings"]["invariant_share"]
        assert model.tuning.invariant_length == round(20 * share) != 10


class Stop(Callback):
    def on_step_end(self, trainer):
        raise KeyboardInterrupt


@pytest.mark.parametrize("began_in", ["bfloat16", "none"])
def test_a_resume_on_other_hardware_keeps_the_precision(
    new_trainer, began_in, tmp_path, monkeypatch
):
    monkeypatch.setattr(_optimizer, "_has_bfloat16", lambda device: began_in == "bfloat16")
    calm = new_trainer(precision=began_in)
    calm.train()
    with pytest.raises(KeyboardInterrupt):
        new_trainer(callbacks=[Stop()]).train(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["mixed_precision"] == began_in

    monkeypatch.setattr(_optimizer, "_has_bfloat16", lambda device: began_in != "bfloat16")
    with refused(tmp_path, "mixed_precision was 'auto' and is now 'none'"):
        new_trainer(precision="none").train(tmp_path)
    resumed = new_trainer()
    with pytest.warns(ArpoWarning, match=f"began with mixed_precision={began_in}"):
        resumed.train(tmp_path)
    assert resumed.history == calm.history
    other = new_trainer()
    other.train()
    assert other.history != calm.history

    if began_in == "none":
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp16")
        with refused(tmp_path, "this launch asks for float16"):
            new_trainer().train(tmp_path)


def test_a_configs_search_keeps_its_precision_in_later_trials(fit_default, tmp_path, monkeypatch):
    settings = {"train.steps": 2, "search.trials": 2, "search.fork": False}
    settings |= {"train.keep_best": False, "search.operators": ["pgd"]}

    def stop(stage, done, total):
        if stage.startswith("Trial 1"):
            raise KeyboardInterrupt

    calm = fit_default(settings | {"out": tmp_path / "calm", "train.mixed_precision": "bfloat16"})
    with monkeypatch.context() as gpu:
        gpu.setattr(_optimizer, "_has_bfloat16", lambda device: True)
        with pytest.raises(KeyboardInterrupt):
            fit_default(settings, progress=stop)
    with pytest.warns(ArpoWarning, match="began with mixed_precision=bfloat16"):
        resumed = fit_default(settings)
    name = "trials/001.safetensors"
    assert (resumed.path / name).read_bytes() == (calm.path / name).read_bytes()


def test_a_folder_from_before_a_stage_had_an_option_resumes(new_trainer, tmp_path):
    first = new_trainer()
    first.train(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["settings"]["stages"][0]["options"]["split"]
    del manifest["settings"]["mixed_precision"], manifest["mixed_precision"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    other = new_trainer()
    other.stages[0].penalty = 2.0
    with refused(tmp_path, r"stages\.0\.options\.penalty was 1\.0 and is now 2\.0"):
        other.train(tmp_path)
    again = new_trainer()
    again.train(tmp_path)
    assert again.history == first.history
