"""The default recipe, whole, on a tiny model that pools by the mean as e5 does."""

import json
import math
import shutil

import pytest
import torch
import transformers

import arpo
from arpo.composer._filling import fill_from_tuning
from arpo.composer._fit_schema import resolve_run
from arpo.errors import ArpoWarning, ConfigError, RunError
from arpo.evaluation import Predictor, guessing_warning
from arpo.models import PromptedModel, TaskSpec
from arpo.models._conventions import Conventions
from arpo.training import Trainer
from tests.support import python
from tests.tasks.test_tasks import chosen, located, rows, scored

QUICK = {"head.independence": 0.5, "evaluation.probes": False, "evaluation.suite_rows": 0}
TEXTS = ["plot cast script was great", "cable screen router is dull"]


@pytest.fixture(scope="module")
def embedder(tiny_model, tmp_path_factory):
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("models") / "e5-small-tiny")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder


@pytest.fixture(scope="module")
def usual(embedder, toy_files):
    return {"model.name": embedder, "data.source": toy_files[:2], "data.target": toy_files[2:]}


@pytest.fixture(scope="module")
def default_run(usual, tmp_path_factory):
    return arpo.compose(usual | {"out": tmp_path_factory.mktemp("runs") / "default"}).fit()


@pytest.fixture
def fit(usual, tmp_path):
    def run(settings, name="run", **options):
        return arpo.compose(usual | QUICK | {"out": tmp_path / name} | settings).fit(**options)

    return run


def test_every_stage_runs_and_the_model_learns(default_run):
    metrics = default_run.metrics
    page = (default_run.path / "report.html").read_text()
    stages = metrics["stages"]["main"]
    target = metrics["target"]["hotels"]
    assert min(scores["accuracy"] for scores in metrics["source"].values()) > 0.9
    assert target["accuracy"] >= metrics["baseline"]["target"]["hotels"]["accuracy"] > 0.7
    assert (stages["head"]["width"], len(stages["head"]["trials"])) == (2, 11)
    assert (metrics["steps"], stages["refit"]["rows"]) == (54, 320)
    probes = metrics["probes"]["domain"]
    assert probes["specific"]["linear"] > probes["invariant"]["linear"] + 0.1
    assert (target["suite"], target["suite_rows"], len(target["attacks"])) == ("text-v2", 60, 8)
    assert all(word in page for word in ("Baseline", "Respelling: on", "at most 60 rows"))


def test_the_loaded_model_is_the_scored_one_and_attacks_go_through_its_respeller(
    default_run, toy_files, tmp_path
):
    model = arpo.load(default_run)
    typos = model.predict_proba(["plot cast script was gr3at", "cable screen ro uter is dulll"])
    assert torch.equal(typos, model.predict_proba(TEXTS))
    scores = model.evaluate(toy_files[2], sample=0, suite="text-v1")
    assert scores["accuracy"] == default_run.metrics["target"]["hotels"]["accuracy"]
    assert list(scores["levels"]) == ["character"]
    bare = arpo.load(default_run)
    bare.model.respellers.clear()
    unspelt = bare.evaluate(toy_files[2], sample=0, suite="text-v1")
    assert scores["robust_accuracy"] > unspelt["robust_accuracy"] + 0.2

    (shutil.copytree(default_run, tmp_path / "run") / "respelling.json").unlink()
    with pytest.raises(RunError, match=r"respelling\.json"):
        arpo.load(tmp_path / "run")


def test_respelling_turns_itself_off_where_the_typo_is_the_label(fit):
    typos = [
        "wonderful"[:at] + extra + "wonderful"[at:] for at in (3, 5, 7) for extra in "bcghjkmpqtvxz"
    ]
    source = [(f"it was {n} wonderful", "typed well") for n in range(len(typos))]
    source += [(f"it was {n} {typo}", "typed badly") for n, typo in enumerate(typos)]
    settings = {"data.source": source, "data.target": [], "train.steps": 0, "data.validation": 0.3}
    settings |= {"model.input_prefix": ""}
    with pytest.warns(ArpoWarning, match="Respelling is off"):
        run = fit(settings)
    assert arpo.load(run).respeller is None
    assert run.metrics["source"]["source"]["accuracy"] > 0.9


def test_method_head_is_the_baseline_and_embeds_each_row_once(fit, default_run, monkeypatch):
    seen = []
    run_backbone = PromptedModel.run_backbone

    def counted(self, batch, *arguments):
        seen.append(len(batch.input_ids))
        return run_backbone(self, batch, *arguments)

    monkeypatch.setattr(PromptedModel, "run_backbone", counted)
    metrics = fit({"method": "head"}).metrics
    assert 300 < sum(seen) <= 3 * 160 + 8
    assert metrics["baseline"] == default_run.metrics["baseline"]
    assert metrics["baseline"]["target"]["hotels"].items() <= metrics["target"]["hotels"].items()


def test_the_head_reads_the_models_own_pooling_after_its_own_prefix(default_run, embedder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(embedder)
    stock = transformers.AutoModel.from_pretrained(embedder)
    mean = stock(**tokenizer(f"query: {TEXTS[0]}", return_tensors="pt"))[0][0].mean(0)
    frozen = Predictor.of(arpo.load(default_run).model.untrained(), "main")
    (ours, _) = frozen.features([arpo.Example(TEXTS[0]), arpo.Example("a " * 30)])["head"]
    torch.testing.assert_close(ours, (mean - mean.mean()) / mean.std(correction=0))


def test_a_model_may_name_its_prefix(tmp_path):
    assert Conventions(str(tmp_path), None, "encoder").input_prefix() == ""
    settings = {"prompts": {"query": "q: ", "document": "d: "}, "default_prompt_name": "document"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(settings))
    assert Conventions(str(tmp_path), None, "encoder").input_prefix() == "d: "


def test_a_training_that_goes_wrong_ends_at_its_start(fit):
    wild = {"method": "lora", "train.lr": 30.0, "train.steps": 6}
    kept = fit(wild)
    lost = fit(wild | {"train.keep_best": False}, "lost")
    assert kept.metrics["kept"]["step"] == 0
    for name, scores in kept.metrics["baseline"]["source"].items():
        assert kept.metrics["source"][name]["accuracy"] == scores["accuracy"]
        assert lost.metrics["source"][name]["accuracy"] < scores["accuracy"]


def test_an_interrupted_default_ends_the_same(fit, tmp_path):
    def stop(stage, done, total):
        if (stage, done) == ("Training", 5):
            raise KeyboardInterrupt

    settings = {"train.steps": 9, "train.save_every": 0}
    stages = set()
    with pytest.raises(KeyboardInterrupt):
        fit(settings, progress=stop)
    resumed = fit(settings, progress=lambda stage, *_: stages.add(stage))
    assert "Fitting the head" not in stages
    assert resumed.metrics == fit(settings, "calm").metrics
    one, two = ((tmp_path / name / "model.safetensors").read_bytes() for name in ("run", "calm"))
    assert one == two


def test_unlabelled_text_trains_the_head_for_its_domain(fit, toy_files):
    lines = toy_files[2].read_text().splitlines()
    mostly_good = [line.split("\t")[0] for line in lines[::2] + lines[1:28:2]]
    settings = {
        "data.source": toy_files[0],
        "train.steps": 0,
        "data.unlabelled": [{"text": text} for text in mostly_good],
    }
    run = fit(settings)
    shares = run.metrics["stages"]["main"]["self_training"]["shares"]
    assert shares["Good"] == pytest.approx(0.85, abs=0.08)
    said = arpo.load(run).predict(mostly_good)
    assert said.count("Good") / len(said) == pytest.approx(shares["Good"], abs=0.02)
    with pytest.warns(ArpoWarning, match="data.unlabelled is unused"):
        fit(settings | {"head.self_training": False}, "off")


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5"])
def test_regression_has_a_closed_form_head_on_every_family(fit, make_model, family):
    settings = {"model.name": make_model(family), "data.source": rows(scored), "data.target": []}
    run = fit(settings | {"method": "head", "model.pooling": "mean"})
    assert run.metrics["source"]["source"]["pearson"] > 0.7


def test_method_head_refuses_a_task_that_has_none(fit):
    with pytest.raises(ConfigError, match="Nothing would be learnt"):
        fit({"method": "head", "data.source": rows(chosen), "data.target": []})


def test_a_run_at_chance_says_so(fit):
    noise = [(f"the plot {n} is here", "ab"[n * n % 7 % 2]) for n in range(200)]
    with pytest.warns(ArpoWarning, match="chance or the majority class"):
        run = fit({"method": "head", "data.source": noise, "data.target": []})
    assert "chance or the majority class" in (run.path / "report.html").read_text()
    skewed = {"rows": 1000, "majority": 0.9, "accuracy": 0.85}
    assert guessing_warning(skewed | {"matthews": 0.0})
    assert not guessing_warning(skewed | {"matthews": 0.5})


@pytest.mark.parametrize(
    ("settings", "tuning", "lr"),
    [
        ({}, "top_lora", 2e-3),
        ({"method": "lora"}, "lora", 1.5e-3),
        ({"model.prefix_length": 8}, "split_prefix", 0.01),
        ({"model.invariant_share": 0.3}, "split_prefix", 0.01),
        ({"model.prefix_length": 8, "method": "dept"}, "dept", 0.01),
        ({"method": "paper"}, "split_prefix", 1e-4),
    ],
)
def test_a_prefix_key_gets_a_prefix(settings, tuning, lr):
    config, objects = resolve_run(settings)
    fill_from_tuning(config, objects)
    assert (config.model.tuning, config.train.lr) == (tuning, lr)


@pytest.mark.parametrize(
    ("settings", "strength"),
    [
        ({}, 0),
        ({"strategy.operators.fgsm": 0.02}, 0.02),
        ({"gate.name": "always"}, 0.1),
        ({"search.trials": 3}, 0.1),
        ({"model.tuning": "lora"}, 0.1),
    ],
)
def test_the_top_layers_are_attacked_only_on_request(settings, strength):
    assert resolve_run(settings)[0].strategy.operators["fgsm"]["strength"] == strength


def test_the_steps_and_the_backbone_follow_the_data(tmp_path):
    def chosen_for(source):
        config = arpo.compose({"data.source": source, "out": tmp_path}).config
        return config.model.name.partition("/")[2], config.train.steps

    many = [(f"row {n}", "ab"[n % 2]) for n in range(3200)]
    assert chosen_for(many) == ("e5-small-v2", 3 * 180)
    assert chosen_for(many[:100]) == ("e5-small-v2", 0)

    def shortcut(rare):
        labels = {"books": "a" * rare + "b" * 500, "films": "b" * rare + "a" * 500}
        return {
            domain: [(f"{domain} {n}", label) for n, label in enumerate(labels[domain])]
            for domain in labels
        }

    # With a share p of the rows against the shortcut, the effective share is 4 p (1 - p).
    assert chosen_for(shortcut(500))[1] == 3 * math.ceil(1800 / 16)
    assert chosen_for(shortcut(10))[1] == math.ceil(58 * 2 * 4 * 10 * 500 / 510**2)
    assert chosen_for(rows(chosen)) == ("e5-small-v2", 300)
    assert chosen_for(rows(located)) == ("distilbert-base-cased-distilled-squad", 50)


def test_label_words_are_tuned_on_few_rows_as_they_have_no_fitted_head(make_model, tmp_path):
    source = [(f"the plot {n} was {word}", word) for n in range(30) for word in ("great", "dull")]
    config = {"data.source": source, "model.name": make_model("gpt2"), "out": tmp_path}
    assert arpo.compose(config).config.train.steps == 0

    words = {"great": "great", "dull": "dull"}
    job = arpo.compose(config | {"task.label_words": words})
    assert job.config.train.steps == 50
    spec = TaskSpec.of(job.corpus, label_words=words)
    model = PromptedModel.from_pretrained(make_model("gpt2"), spec)
    assert Trainer(model, job.corpus).context.steps == 50

    assert arpo.compose(config | {"model.name": make_model("t5")}).config.train.steps == 50


@pytest.mark.parametrize("method", ["arpo", "spot"])
def test_a_transfer_takes_the_backbone_and_the_tuning_of_its_run(
    default_run, toy_files, tmp_path, method
):
    settings = {"data.source": toy_files[2], "transfer.run": default_run.path, "method": method}
    run = arpo.compose(QUICK | settings | {"train.steps": 0, "out": tmp_path}).fit()

    def features(run):
        return Predictor.of(arpo.load(run).model, "main").features([arpo.Example("plot")])["head"]

    assert torch.equal(features(default_run), features(run))
    assert run.metrics["source"]["hotels"]["accuracy"] > 0.9


STOCK_PEFT = """
    import json, sys
    sys.modules["arpo"] = None
    import peft, safetensors.torch, torch, transformers

    def probabilities(folder):
        usage = json.load(open(f"{folder}/usage.json"))
        auto_class, name = getattr(transformers, usage["auto_class"]), f"{folder}/base"
        base = auto_class.from_pretrained(name, num_labels=usage["num_labels"])
        model = peft.PeftModel.from_pretrained(base, folder).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        texts = [usage["template"].replace("{text}", text) for text in %r]
        if usage["head_file"]:
            head = safetensors.torch.load_file(f"{folder}/{usage['head_file']}")
            means = [model(**tokenizer(t, return_tensors="pt"))[0][0].mean(0) for t in texts]
            pooled = torch.nn.functional.layer_norm(torch.stack(means), means[0].shape)
            logits = torch.nn.functional.linear(pooled, **head)
        elif tokenizer.pad_token:
            logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        else:
            logits = torch.cat([model(**tokenizer(t, return_tensors="pt")).logits for t in texts])
        return usage["auto_class"], logits.log_softmax(-1).tolist()

    print(json.dumps(list(map(probabilities, %r))))
"""


def test_stock_peft_gives_the_same_logits_from_a_closed_form_head(
    default_run, fit, make_model, tmp_path
):
    short = {"train.steps": 2, "train.keep_best": False, "data.target": [], "head.search": False}
    short |= {"model.respell": False, "evaluation.baseline": False, "head.split": False}
    cases = [
        {"method": "head", "train.steps": 0},
        {"model.prefix_length": 4},
        {"model.pooling": "first", "method": "prompt"},
        *({"model.name": make_model(family)} for family in ("roberta", "gpt2")),
        {"model.name": make_model("distilbert"), "model.pooling": "mean"},
    ]
    runs = [default_run, *(fit(short | case, f"run{n}") for n, case in enumerate(cases))]
    texts = [*TEXTS, "dull"]
    folders = [str(tmp_path / f"adapter{n}") for n in range(len(runs))]
    models = list(map(arpo.load, runs))
    with pytest.warns(ArpoWarning, match="respells unknown words.*leaves that out"):
        models[0].export(folders[0])
    for model, folder in zip(models[1:], folders[1:], strict=True):
        model.export(folder)
    printed = python(STOCK_PEFT % (texts, folders)).splitlines()[-1]
    classes, theirs = zip(*json.loads(printed), strict=True)
    ours = torch.stack([model.predict_proba(texts).log() for model in models])
    torch.testing.assert_close(ours, torch.tensor(theirs), atol=2e-3, rtol=2e-3)
    assert set(classes) == {"AutoModelForSequenceClassification", "AutoModel"}
    words = json.loads((tmp_path / "adapter0/words.json").read_text())
    assert arpo.spelling.Respeller(words)(["graet"]) == ["great"]
