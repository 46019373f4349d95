"""The public pipeline, with no config."""

import copy
import json
import pickle
import shutil

import pytest
import torch
import transformers

import arpo
from arpo.data import read_corpus
from arpo.errors import ArpoWarning, ConfigError, RunError
from arpo.estimators import HSIC
from arpo.gate import WarmupGate, policies
from arpo.inference import TrainedModel
from arpo.losses import Disentanglement
from arpo.models import PromptedModel, tunings
from arpo.perturb import EmbeddingOperator, Strategy, operators
from arpo.training import (
    Callback,
    RobustTrainerMixin,
    StrategySearch,
    Trainer,
    TrainingArguments,
)
from tests.support import CLEAN_SCORES

TEXTS = ["plot cast script was great", "cable screen router is dull"]


@pytest.fixture(scope="module")
def corpus(toy_files):
    return read_corpus(toy_files[0])


def same(ours, theirs):
    torch.testing.assert_close(ours.trained_weights(), theirs.trained_weights(), atol=0, rtol=0)


def test_the_command_makes_the_calls_that_a_user_could(tiny_model, toy_files, tmp_path):
    config = {"model.name": tiny_model, "data.source": toy_files[:2], "train.steps": 24}
    config["strategy.operators.fgsm"] = 0.02
    run = arpo.compose(config | CLEAN_SCORES | {"out": tmp_path / "command"}).fit()
    assert run.metrics["gate"][0]["opened"]

    corpus = read_corpus(toy_files[:2])
    model = PromptedModel.from_pretrained(tiny_model, corpus)
    strategy = Strategy([operators.create("fgsm", strength=0.02, norm="l2")])
    trainer = Trainer(model, corpus, TrainingArguments(steps=24), strategy=strategy)
    trainer.train()
    trainer.save(tmp_path / "mine")
    for name in ("model.safetensors", "respelling.json", "trials/000.json"):
        assert (tmp_path / "mine" / name).read_bytes() == (run.path / name).read_bytes()
    assert arpo.load(tmp_path / "mine").predict(TEXTS) == ["Good", "Bad"]
    with pytest.raises(RunError, match="made_by was 'Trainer'"):
        arpo.compose(config | {"out": tmp_path / "mine"}).fit()


def test_a_trainer_resumes_in_its_folder_and_refuses_anothers(tiny_model, corpus, tmp_path):
    class Stop(Callback):
        def on_step_end(self, trainer):
            if trainer.step == 3:
                raise KeyboardInterrupt

    def trainer(warmup=1, callbacks=()):
        return Trainer(
            PromptedModel.from_pretrained(tiny_model, corpus, tuning="split_prefix"),
            corpus,
            TrainingArguments(steps=5, save_every=0, keep_best=False),
            strategy=Strategy([operators.create("fgsm")]),
            gate=WarmupGate(warmup=warmup),
            disentanglement=Disentanglement(minimize_with="infonce"),
            callbacks=callbacks,
        )

    resumed = trainer()
    calm = trainer()
    with pytest.warns(ArpoWarning, match="one domain"), pytest.raises(KeyboardInterrupt):
        trainer(callbacks=[Stop()]).train(tmp_path)
    with pytest.raises(RunError, match=r"gate\.options\.warmup was 1 and is now 2"):
        trainer(warmup=2).train(tmp_path)
    resumed.train(tmp_path)
    calm.train()
    same(resumed.model, calm.model)
    assert resumed.history == calm.history
    resumed.save(tmp_path, resumed.evaluate(probes=False))
    assert "Verdict" in (tmp_path / "report.html").read_text()


def test_a_search_ends_with_its_choice_in_the_users_model(tiny_model, corpus):
    model = PromptedModel.from_pretrained(
        tiny_model, corpus, tuning="prompt", prefix_length=4, pooling="mean"
    )
    start = model.tuning.prefix().detach().clone()
    trainer = Trainer(model, corpus, TrainingArguments(steps=4, keep_best=False))
    StrategySearch(trainer, 2, operators=[operators.create("pgd")], acquisition="sobol").run()
    assert not torch.equal(model.tuning.prefix(), start)
    texts, labels = zip(*((row.text, row.label) for row in corpus.validation), strict=True)
    assert TrainedModel(model).predict(texts) == list(labels)


def test_a_head_that_nothing_fits_is_refused(tiny_model, corpus):
    with pytest.raises(ConfigError, match="Add ClosedFormHead"):
        Trainer(PromptedModel.from_pretrained(tiny_model, corpus), corpus, stages=[]).train()


def test_a_built_tuning_reloads_with_its_options(fit, tiny_model):
    backbone = transformers.AutoModel.from_pretrained(tiny_model)
    settings = CLEAN_SCORES | {"train.steps": 4, "train.lr": 0.01, "data.target": []}
    built = fit(settings | {"model.tuning": tunings.create("lora", backbone=backbone, alpha=128)})
    named = settings | {"model.tuning": "lora", "model.options.alpha": 128}
    named = fit(named | {"out": built.path.with_name("named")})
    usual = arpo.load(built).model.untrained(tuning_options={})
    usual.load_trained_weights(arpo.load(built).model.trained_weights())
    ours, theirs = (arpo.load(run).predict_proba(TEXTS) for run in (built, named))
    assert torch.equal(ours, theirs)
    assert not torch.allclose(ours, TrainedModel(usual).predict_proba(TEXTS), atol=1e-3)


def test_a_built_gate_is_recorded_compared_and_rebuilt(fit_default):
    gate = WarmupGate(warmup=1)
    run = fit_default({"gate.name": gate})
    gate.warmup = 2
    with pytest.raises(RunError, match="warmup was 1 and is now 2"):
        fit_default({"gate.name": gate})
    shutil.rmtree(run.path / "trials")
    (run.path / "metrics.json").unlink()
    assert arpo.compose(run.path / "config.yaml").fit().metrics == run.metrics


@pytest.mark.parametrize("registry", [policies, operators, arpo.search.acquisitions])
def test_every_component_is_rebuilt_from_its_config(registry):
    for name in set(registry.names()) & {"dynamic", "ramp", "always", "pgd", "fgsm", "qlognehvi"}:
        config = registry.create(name).get_config()
        assert registry.create(name, **json.loads(json.dumps(config))).get_config() == config
    assert operators.create("fgsm", norm="l2").get_config() == {"strength": 0.05, "norm": "l2"}


def test_examples_in_memory_keep_every_field():
    rows = [
        arpo.Example(f"keep {n} safe", "ab"[n % 2], template="Say: {text}", protected=("safe",))
        for n in range(20)
    ]
    corpus = read_corpus(rows, template="Other: {text}")
    assert {(row.template, row.protected) for row in corpus.train} == {("Say: {text}", ("safe",))}
    asked = [
        arpo.Example(f"which {n}", "a", pair="a or a", answers=("a",), occurrence=1)
        for n in range(9)
    ]
    assert {row.occurrence for row in read_corpus(asked, task="extractive_qa").train} == {1}
    code = read_corpus([arpo.Example(f"def f{n}():\n", "    pass", tests="f()") for n in range(9)])
    assert (code.layout, code.train[0].tests, code.train[0].label) == ("code", "f()", "    pass")


def test_a_plugged_in_attack_has_its_reach_limited_too(tiny_model, corpus):
    class Mine(EmbeddingOperator):
        follows_gradient = True

        def offset(self, embeddings, mask, slope, generator):
            return self.strength * slope(0 * embeddings).sign()

    def perturbed_loss(reach):
        model = PromptedModel.from_pretrained(tiny_model, corpus)
        arguments = TrainingArguments(steps=1, reach=reach)
        gate = policies.create("always")
        trainer = Trainer(model, corpus, arguments, strategy=Strategy([Mine(0.3)]), gate=gate)
        trainer.train()
        return trainer.history[0]["perturbed"]

    assert perturbed_loss(0.01) < perturbed_loss(None) / 2


def test_a_loaded_model_survives_deepcopy_and_a_small_pickle(toy_run):
    model = arpo.load(toy_run)
    pickled = pickle.dumps(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickled)):
        assert torch.equal(twin.predict_proba(TEXTS), model.predict_proba(TEXTS))
        twin.model.tuning.prefix().data.zero_()
        assert not torch.equal(twin.predict_proba(TEXTS), model.predict_proba(TEXTS))
    assert len(pickled) < 20_000


def test_a_device_that_is_absent_is_named(toy_run):
    with pytest.raises(ConfigError, match="'cuda:99' cannot be used"):
        arpo.load(toy_run, device="cuda:99")


def test_in_a_transformers_trainer_it_learns_and_compute_metrics_gets_logits(
    tiny_model, corpus, tmp_path
):
    class RobustTrainer(RobustTrainerMixin, transformers.Trainer):
        pass

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_model)
    rows = [
        {**tokenizer(row.text), "labels": int(row.label == "Good"), "domain": n % 2}
        for n, row in enumerate(corpus.train)
    ]

    def trainer():
        transformers.set_seed(0)
        options = {"max_steps": 40, "save_steps": 38, "learning_rate": 3e-3, "report_to": "none"}
        return RobustTrainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(tiny_model),
            transformers.TrainingArguments(tmp_path, remove_unused_columns=False, **options),
            train_dataset=rows,
            processing_class=tokenizer,
            compute_metrics=lambda p: {
                "accuracy": (p.predictions.argmax(-1) == p.label_ids).mean()
            },
            strategy=Strategy([operators.create("fgsm", norm="l2")]),
            gate=WarmupGate(warmup=30),
            domain_penalty=HSIC(unbiased=True, normalize=True),
        )

    first = trainer()
    first.train()
    assert first.evaluate(rows)["eval_accuracy"] > 0.9
    saved = tmp_path / "checkpoint-38"
    for pickled in ("optimizer.pt", "scheduler.pt", "rng_state.pth"):
        (saved / pickled).unlink()
    second = trainer()
    second.train(str(saved))
    assert second.gate.events == first.gate.events != []
