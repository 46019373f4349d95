"""Each label's calibration and ranking, and the rows that face an attack."""

import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import calibration_curve

import arpo
from arpo.auditing._queries import Classifier, Queried
from arpo.evaluation import Scoring, guessing_warning, run_figures
from arpo.evaluation._comparison import BEFORE_SAMPLE, BEFORE_SUITE
from arpo.evaluation._sampling import stratified_sample
from arpo.evaluation._textattack import _wrapped
from arpo.report import audit_verdict
from arpo.tasks import Classification, MultiLabel
from arpo.types import Example, no_progress

TOKENISER = Classifier.tokeniser


class Table(Classifier):
    """Gives row n's logits to any text that holds that number, which no attack edits."""

    def __init__(self, logits):
        self.table = torch.as_tensor(logits).float()

    def logits(self, rows):
        numbers = [next(word for word in row.text.split() if word[0] == "#") for row in rows]
        return self.table[[int(number.strip("#.,!?")) for number in numbers]]


def scored(task, logits, labels, **options):
    rows = [Example(f"#{number}", label) for number, label in enumerate(labels)]
    predictor = Queried(Table(logits), task, task.labels)
    scoring = Scoring(**{"suite_rows": 0, "suite": "text-v1"} | options)
    return scoring(predictor, rows, no_progress, "")


@pytest.fixture(scope="module")
def balanced_head():
    """5% positive, under the probabilities that would be right if half were."""
    truth = np.arange(1000) < 50
    evidence = np.random.default_rng(0).normal(np.where(truth, 0.5, -0.5))
    logits = np.stack([np.zeros(1000), evidence], 1)
    task = Classification(TOKENISER, labels=["no", "yes"])
    scores = scored(task, logits, np.where(truth, "yes", "no").tolist())
    return SimpleNamespace(truth=truth, chances=1 / (1 + np.exp(-evidence)), scores=scores)


def test_each_labels_calibration_is_scikit_learns(balanced_head):
    truth = balanced_head.truth
    chances = balanced_head.chances
    calibration = balanced_head.scores["calibration"]
    rare = calibration["labels"]["yes"]
    seen, claimed = calibration_curve(truth, chances, n_bins=10)
    assert [part["share"] for part in rare["bins"]] == pytest.approx(seen, abs=1e-4)
    assert [part["probability"] for part in rare["bins"]] == pytest.approx(claimed, abs=1e-4)
    assert (rare["share"], rare["probability"]) == pytest.approx((0.05, chances.mean()), abs=1e-4)
    assert rare["error"] == pytest.approx(chances.mean() - 0.05, abs=1e-3)  # each bin is too high
    assert calibration["log_loss"] == pytest.approx(metrics.log_loss(truth, chances), abs=1e-4)
    constant = metrics.log_loss(truth, np.full(1000, 0.05))
    assert calibration["constant_log_loss"] == pytest.approx(constant, abs=1e-4)


def test_the_verdict_on_such_a_model_is_as_bad_as_it_is(balanced_head):
    verdict = "\n".join(audit_verdict(balanced_head.scores))
    assert "worse than chance or the majority class (0.95)" in verdict
    assert "worse than the 0.199 of giving every row the labels' shares" in verdict
    assert f"label is yes, off by {100 * balanced_head.chances.mean() - 5:.1f} points" in verdict
    assert "The label yes is rare (5.0% of rows)" in verdict
    assert "no clear gain" not in verdict


@pytest.mark.parametrize(
    ("accuracy", "matthews", "words"),
    [(0.73, 0.0, "worse than"), (0.73, 0.3, "worse than"), (0.94, 0.0, "no clear gain")],
)
def test_a_score_clearly_under_the_majoritys_is_worse(accuracy, matthews, words):
    scores = {"rows": 150, "majority": 0.95, "accuracy": accuracy, "matthews": matthews}
    assert words in guessing_warning(scores)


def test_the_verdict_says_worse_even_of_answers_that_follow_the_labels():
    scores = {
        "metric": "accuracy",
        "rows": 1000,
        "majority": 0.9,
        "accuracy": 0.85,
        "matthews": 0.5,
    }
    assert audit_verdict(scores)[1:] == [
        "The model is worse than always giving the majority class (90.0%)."
    ]


def assert_is_the_curve(figures, truth, chances):
    want = metrics.average_precision_score(truth, chances)
    assert figures["average_precision"] == pytest.approx(want, abs=1e-4)
    curve = figures["precision_recall_curve"]
    for recall, precision, threshold in zip(*curve.values(), strict=True):
        given = chances >= threshold - 1e-6
        assert recall == pytest.approx(given[truth].mean(), abs=1e-4)
        assert precision == pytest.approx(truth[given].mean(), abs=1e-4)
    assert curve["recall"] == sorted(set(curve["recall"]))
    assert (curve["recall"][-1], len(curve["recall"])) == (1, min(50, truth.sum()))


def test_a_rare_label_has_its_curve(balanced_head):
    classes = balanced_head.scores["classes"]
    assert_is_the_curve(classes["yes"], balanced_head.truth, balanced_head.chances)
    assert "precision_recall_curve" not in classes["no"]


def test_several_labels_are_judged_at_their_thresholds():
    rng = np.random.default_rng(0)
    truth = rng.random((800, 3)) < [0.5, 0.1, 0.02]
    logits = rng.normal(2 * truth - 1.5)
    chances = 1 / (1 + np.exp(-logits))
    task = MultiLabel(TOKENISER, labels=list("abc"), thresholds=[0.3, 0.6, 0.8])
    lists = [json.dumps(np.array(task.labels)[row].tolist()) for row in truth]
    scores = scored(task, logits, lists)
    given = chances > task.thresholds
    assert "precision_recall_curve" not in scores["classes"]["a"]
    for column, label in ((1, "b"), (2, "c")):
        figures = scores["classes"][label]
        assert_is_the_curve(figures, truth[:, column], chances[:, column])
        assert figures["precision"] == metrics.precision_score(truth[:, column], given[:, column])
    calibration = scores["calibration"]
    want = metrics.log_loss(truth.ravel(), chances.ravel())
    assert calibration["log_loss"] == pytest.approx(want, abs=1e-4)
    right = sum(part["rows"] * part["accuracy"] for part in calibration["bins"])
    assert right == pytest.approx((given == truth).sum(), abs=0.5)


def test_one_label_is_judged_by_the_tasks_answer_and_not_the_highest_logit():
    class Wary(Classification):
        def decode(self, logits):
            return super().decode(logits + torch.tensor([0, 2]))

    logits = torch.tensor([[0.7, 0.3]] * 4).log()
    scores = scored(Wary(TOKENISER, labels=["no", "yes"]), logits, ["yes", "yes", "yes", "no"])
    assert scores["calibration"]["bins"] == [{"rows": 4, "confidence": 0.3, "accuracy": 0.75}]
    assert [mistake["probability"] for mistake in scores["mistakes"]] == [0.3]


def test_textattack_sees_the_answer_that_the_thresholds_give(textattack):
    model = SimpleNamespace(predict_proba=lambda texts: torch.tensor([[0.7, 0.3]]))
    task = SimpleNamespace(layout="classification", thresholds=[0.875, 0.125])
    assert _wrapped(model, task)(["a"])[0].tolist() == pytest.approx([0.25, 0.75])


def drawn(sizes, rows, seed=0):
    task = Classification(TOKENISER, labels=list(sizes))
    examples = [Example(f"{label} {n}", label) for label in sizes for n in range(sizes[label])]
    sample = stratified_sample(task, examples, rows, seed)
    assert sample == stratified_sample(task, examples[::-1], rows, seed)
    assert len(set(sample)) == rows
    return Counter(row.label for row in sample)


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_has_every_label_in_its_share(seed):
    assert drawn({"a": 196, "b": 2, "c": 2}, 10, seed) == {"a": 8, "b": 1, "c": 1}
    assert drawn({"a": 120, "b": 60, "c": 20}, 20, seed) == {"a": 12, "b": 6, "c": 2}
    assert set(drawn({f"label {n}": 5 for n in range(77)}, 60, seed).values()) == {1}


def test_a_long_tail_of_labels_does_not_crowd_out_the_common_one():
    sizes = {"common": 450} | {f"rare {n}": 1 for n in range(50)}
    assert 44 <= drawn(sizes, 60)["common"] <= 54


def test_a_row_with_several_labels_goes_with_its_rarest():
    rows = [Example(str(n), json.dumps(["a", "b"] if n == 7 else ["a"])) for n in range(200)]
    assert rows[7] in stratified_sample(MultiLabel(TOKENISER, labels=["a", "b"]), rows, 5)


def test_an_attacked_sample_is_set_beside_the_same_rows_clean():
    # No attack moves this model, so any gap would be one between two sets of rows.
    labels = ["yes" if number % 10 == 0 else "no" for number in range(97)]
    logits = np.random.default_rng(0).normal(size=(97, 2))
    task = Classification(TOKENISER, labels=["no", "yes"])
    scores = scored(task, logits, labels, suite_rows=10, sample=7, attacks=["typo_search"])
    attacked = scores["robust_accuracy"]
    assert scores["accuracy"] != scores["before_attack"]["accuracy"] == attacked
    search = scores["typo_search"]
    assert scores["accuracy"] != search["before_attack"]["accuracy"] == search["accuracy"]
    for figures in scores["classes"].values():
        assert figures["recall"] != figures["recall_before_attack"] == figures["robust_recall"]
    verdict = "\n".join(audit_verdict(scores))
    assert f"a sample of 10 rows goes from {attacked:.1%} to {attacked:.1%}." in verdict
    run = {"target": {"new": scores}, "probes": None, "search": None, "training_tokens": 0}
    figures = run_figures(run)
    assert (figures[BEFORE_SUITE], figures[BEFORE_SAMPLE]) == (attacked, search["accuracy"])


def test_pgd_has_the_clean_figure_of_its_rows(build):
    predictor = build("bert")
    rows = [Example(f"the plot {n} was dull", predictor.task.labels[n % 3]) for n in range(31)]
    scoring = Scoring(sample=4, radii=[1e-6], suite_rows=0)
    scores = scoring(predictor, rows, no_progress, "")
    pgd = scores["embedding_pgd"]
    assert pgd["before_attack"] == pgd["radii"]["1e-06"]
    assert pgd["before_attack"]["accuracy"] != scores["accuracy"]


def test_a_sure_mistake_leaves_the_scores_fit_for_json():
    rows = [("great", "Good"), ("dull", "Bad")]
    scores = arpo.audit(lambda texts: [1.0] * len(texts), rows, labels=["Bad", "Good"], sample=0)
    want = metrics.log_loss([1, 0], [1.0, 1.0])
    stored = json.loads(json.dumps(scores, allow_nan=False))
    assert stored["calibration"]["log_loss"] == round(want, 4)
