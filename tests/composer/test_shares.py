"""Label shares and thresholds, from the config to the answers."""

import json
import random
from collections import Counter

import pytest
import torch

import arpo
from arpo.data import read_corpus
from arpo.errors import ConfigError, ExportError, InputError
from arpo.models import PromptedModel
from arpo.training import Trainer, TrainingArguments
from tests.cli.test_commands import arpo as command
from tests.composer.test_default import embedder  # noqa: F401 (a fixture)

pytestmark = pytest.mark.filterwarnings("ignore::arpo.errors.ArpoWarning")
NOUNS = [
    "battery",
    "screen",
    "charger",
    "cable",
    "router",
    "laptop",
    "plot",
    "script",
    "cast",
    "ending",
    "sequel",
    "villain",
]
QUICK = {"evaluation.probes": False, "evaluation.suite_rows": 0, "model.respell": False}


def rare(count, seed):
    """A tenth are spam. "great" is in 90% of those and 20% of the others, and is all the evidence.

    So by Bayes' rule P(spam) is 1/3 with that word, and 1/73 without it.
    """
    rng = random.Random(seed)
    rows = []
    for index in range(count):
        is_spam = index % 10 == 0
        word = "great" if rng.random() < (0.9 if is_spam else 0.2) else "dull"
        text = f"{' '.join(rng.sample(NOUNS, 5))} was {word}"
        rows.append({"text": text, "label": "spam" if is_spam else "ham"})
    return rows


NEW = [row["text"] for row in rare(300, seed=1)]
IS_GREAT = torch.tensor([text.endswith("great") for text in NEW])


def spam_chances(model):
    return model.predict_proba(NEW)[:, model.labels.index("spam")]


@pytest.fixture(scope="module")
def fit(embedder, tmp_path_factory):  # noqa: F811
    def run(settings):
        usual = {"model.name": embedder, "data.source": rare(800, seed=0), "train.steps": 0}
        return arpo.compose(
            usual | QUICK | {"out": tmp_path_factory.mktemp("run")} | settings
        ).fit()

    return run


@pytest.fixture(scope="module")
def head_run(fit):
    return fit({})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train.steps": 40, "train.keep_best": False, "head.calibrate": False},
        {"train.steps": 150, "train.lr": 0.01, "head.closed_form": False, "method": "lora"},
    ],
    ids=["head", "tuned", "from scratch"],
)
def test_probabilities_follow_the_real_shares(fit, head_run, settings):
    if "method" in settings:
        settings = settings | {"train.keep_best": False}
    chances = spam_chances(arpo.load(fit(settings) if settings else head_run))
    assert float(chances.mean()) == pytest.approx(0.1, abs=0.035)
    assert float(chances[IS_GREAT].mean()) == pytest.approx(1 / 3, abs=0.12)


def test_shares_at_predict_follow_bayes_rule_and_equal_those_at_fit(fit, head_run, tmp_path):
    model = arpo.load(head_run)
    assert model.shares == pytest.approx({"ham": 0.9, "spam": 0.1})
    even = model.with_shares({"spam": 0.5})
    torch.testing.assert_close(
        spam_chances(even).logit(), spam_chances(model).logit() + torch.tensor(9.0).log()
    )
    assert model.shares["spam"] == pytest.approx(0.1)
    at_fit = arpo.load(fit({"head.shares.spam": 0.5}))
    assert (spam_chances(at_fit) - spam_chances(even)).abs().mean() < 0.05

    (tmp_path / "new.txt").write_text("\n".join(NEW[:20]))
    result = command("predict", head_run.path, tmp_path / "new.txt", "--share", "spam=0.5")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["label"] for line in lines] == even.predict(NEW[:20]) != model.predict(NEW[:20])
    with pytest.raises(ExportError, match=r"head\.shares"):
        even.export(tmp_path / "export")


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({"spma": 0.1}, "Did you mean 'spam'"),
        ({"spam": 5}, "above 0 and below 1"),
        ({"spam": float("nan")}, "above 0 and below 1"),
        ({"spam": 0.3, "ham": 0.3}, "must sum to 1"),
    ],
)
def test_bad_shares_are_refused(head_run, tiny_model, shares, message):
    with pytest.raises(InputError, match=message):
        arpo.load(head_run).with_shares(shares)
    corpus = read_corpus(rare(50, seed=0))
    model = PromptedModel.from_pretrained(tiny_model, corpus)
    with pytest.raises(InputError, match=message):
        Trainer(model, corpus, TrainingArguments(shares=shares))


def test_a_threshold_moves_the_decision_and_leaves_the_probabilities(fit, head_run):
    """The likeliest label is nearly always ham, and the best F1 is to flag each "great"."""
    run = fit({"head.threshold": "f1"})
    model = arpo.load(run)
    threshold = run.metrics["stages"]["main"]["calibration"]["thresholds"]["spam"]
    flagged = torch.tensor([label == "spam" for label in model.predict(NEW)])
    assert torch.equal(flagged, spam_chances(model) > threshold)
    assert float((flagged == IS_GREAT).float().mean()) > 0.9
    assert Counter(arpo.load(head_run).predict(NEW))["spam"] < flagged.sum() / 2
    torch.testing.assert_close(spam_chances(model), spam_chances(arpo.load(head_run)))
    assert run.metrics["baseline"]["source"]["source"]["f1"] == pytest.approx(
        run.metrics["source"]["source"]["f1"]
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head.threshold": "0.9"}, "precision:0.9"),
        ({"head.threshold": "precision:90"}, "precision:0.9"),
        ({"head.threshold": "f1", "head.calibrate": False}, "needs head.calibrate"),
        ({"head.threshold": "f1", "head.threshold_labels": ["spma"]}, "Did you mean 'spam'"),
    ],
)
def test_a_bad_threshold_is_refused(fit, settings, message):
    with pytest.raises(ConfigError, match=message):
        fit(settings)


def test_with_several_labels_the_head_alone_is_its_own_baseline(fit):
    rng = random.Random(0)
    rows = []
    for _ in range(300):
        words = rng.sample(NOUNS, 4)
        labels = [name for name in NOUNS[:3] if (name in words) != (rng.random() < 0.1)]
        rows.append({"text": " ".join(words), "labels": labels})
    metrics = fit({"method": "head", "data.source": rows}).metrics
    assert metrics["baseline"]["source"]["source"]["micro_f1"] == pytest.approx(
        metrics["source"]["source"]["micro_f1"]
    )
    assert set(metrics["stages"]["main"]["calibration"]["thresholds"].values()) != {0.5}


def test_with_no_prior_the_threshold_is_still_the_rare_labels_at_its_real_share(fit):
    renamed = [row | {"label": "bad" if row["label"] == "spam" else "good"} for row in rare(800, 0)]
    run = fit({"data.source": renamed, "head.prior": False, "head.threshold": "f1"})
    points = run.metrics["stages"]["main"]["calibration"]["operating_points"]
    assert list(points) == ["bad"]
    assert points["bad"]["precision"] == pytest.approx(1 / 3, abs=0.08)


def test_a_map_scores_another_tasks_labels_in_fit_and_in_evaluate(fit, head_run):
    target = rare(100, seed=2)
    names = {"spam": "junk", "ham": "mail"}
    renamed = [row | {"label": names[row["label"]]} for row in target]
    model = arpo.load(head_run)
    said = model.predict([row["text"] for row in target])
    expected = sum(label == row["label"] for label, row in zip(said, target, strict=True)) / 100
    metrics = fit({"data.target": {"new": renamed}, "data.label_map": names}).metrics
    assert metrics["target"]["new"]["accuracy"] == pytest.approx(expected, abs=0.02)
    assert metrics["baseline"]["target"]["new"]["accuracy"] == pytest.approx(expected, abs=0.02)
    overrides = [f"data.label_map.{old}={new}" for old, new in names.items()]
    scores = model.evaluate(renamed, overrides, sample=0, rows=100, suite="text-v1")
    assert (scores["accuracy"], set(scores["classes"])) == (expected, {"junk", "mail"})


def test_target_rows_that_repeat_the_source_are_counted_and_not_scored(fit):
    source = rare(200, seed=0)
    shouted = [row | {"text": row["text"].upper()} for row in source[:30]]
    run = fit(
        {"data.source": source, "data.target": {"part": shouted + rare(40, 3), "all": shouted}}
    )
    scores = run.metrics["target"]["part"]
    assert (scores["rows"], scores["repeated_rows"]) == (40, 30)
    assert run.metrics["wholly_repeated"] == {"all": 30}
    assert "all its 30 rows repeat the source" in (run.path / "report.html").read_text()
