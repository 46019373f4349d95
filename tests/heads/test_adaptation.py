"""What unlabelled rows may change, on features whose truth is known."""

import pytest
import torch
from sklearn.metrics import precision_recall_curve

from arpo.heads import (
    CurrentHead,
    HeadRecipe,
    Rows,
    adapt,
    best_cut,
    checked_scaling,
    class_thresholds,
    multi_label_thresholds,
)
from arpo.heads._cross_validation import CrossValidation
from arpo.heads._scaling import logit_scaling
from arpo.heads._shares import is_new_domain
from tests.heads.test_head import WIDTH, accuracy, sample

RARE = {(0, 0): 950, (0, 1): 50}
RECIPE = HeadRecipe(3)


def shares_of(rows):
    return rows.labels.bincount().double() / len(rows)


def adapted(rows, unlabelled):
    """The result, the head that it stands for, and the head without it."""
    shares = shares_of(rows)
    head, _, out_of_fold = RECIPE.fit(rows, shares)
    current = CurrentHead(out_of_fold, head(unlabelled) - shares.log(), shares)
    result = adapt(RECIPE, rows, unlabelled, torch.ones(len(unlabelled)).long(), current)

    def with_shares(features):
        return head(features) + (result.shares / shares).log()

    return result, result.maps or with_shares, head


def bayes_probabilities(rows, share):
    """Of label 1. Each label raises its own feature by 2, under noise of variance 1."""
    features = rows.features * WIDTH**0.5
    return (2 * (features[:, 1] - features[:, 0]) + torch.tensor(share).logit()).sigmoid()


def test_with_a_rare_label_the_probabilities_are_those_of_bayes_rule():
    rows = sample(RARE)
    new = sample({(0, 0): 9500, (0, 1): 500}, seed=1)
    chances = RECIPE.fit(rows, shares_of(rows)).maps(new.features).softmax(1)[:, 1]
    assert float(chances.mean()) == pytest.approx(0.05, abs=0.01)
    assert (chances - bayes_probabilities(new, 0.05)).abs().mean() < 0.015


def test_the_prior_is_one_for_all_domains_and_so_no_shortcut():
    rows = sample({(0, 0): 760, (0, 1): 40, (1, 0): 20, (1, 1): 180})
    head = RECIPE.fit(rows, shares_of(rows)).maps
    means = []
    for domain in (0, 1):
        new = sample({(domain, 0): 1000, (domain, 1): 1000}, seed=1)
        means.append(float(head(new.features).softmax(1)[:, 1].mean()))
    assert means[0] == pytest.approx(means[1], abs=0.06)


def test_rescaling_is_kept_only_where_it_lowers_the_log_loss():
    rows = sample({(0, 0): 1500, (0, 1): 1500})
    odds = bayes_probabilities(rows, 0.5).logit()
    right = torch.stack([torch.zeros_like(odds), odds], 1)
    even = torch.tensor([0.5, 0.5]).double()

    def scaling_of(logits):
        return checked_scaling(Rows(logits, rows.targets, rows.labels, rows.domains, 2), even)

    wrong = 3 * right + torch.tensor([0.0, 2.0])
    mended = scaling_of(wrong)(wrong)
    assert (mended.softmax(1) - right.softmax(1)).abs().mean() < 0.01
    best = logit_scaling(Rows(right, rows.targets, rows.labels, rows.domains, 2), even)(right)
    assert scaling_of(best) is None


def test_other_shares_alone_are_no_new_domain():
    rows = sample(RARE)
    assert not is_new_domain(rows, sample({(0, 0): 50, (0, 1): 250}, seed=1).features)
    assert is_new_domain(rows, sample({(1, 0): 285, (1, 1): 15}, seed=1).features)


def test_rows_of_the_same_pool_leave_a_rare_label_rare():
    result, head, _ = adapted(sample(RARE), sample(RARE, seed=1).features)
    assert (result.basis, result.shares.tolist()) == ("source", [0.95, 0.05])
    assert float(head(sample(RARE, seed=2).features).argmax(1).double().mean()) < 0.06


def test_a_change_of_shares_in_the_same_domain_is_found():
    sizes = {(0, 0): 300, (0, 1): 700}
    result, head, unadapted = adapted(sample(RARE), sample(sizes, seed=1).features)
    new = sample(sizes, seed=2)
    assert result.shares.tolist() == pytest.approx([0.3, 0.7], abs=0.06)
    assert accuracy(head, new) > accuracy(unadapted, new) + 0.1


@pytest.mark.parametrize(("sizes", "shift"), [((510, 90), 0), ((90, 510), 0), ((300, 300), 0.8)])
def test_a_real_new_domain_keeps_its_gain(sizes, shift):
    sizes = {(1, label): 3 * size for label, size in enumerate(sizes)}
    extra, new = (sample(sizes, shift=shift, seed=seed) for seed in (1, 2))
    result, head, unadapted = adapted(sample({(0, 0): 300, (0, 1): 300}), extra.features)
    assert result.new_domain
    assert result.maps is not None
    assert accuracy(head, new) > accuracy(unadapted, new) + 0.005


@pytest.mark.parametrize("seed", range(3))
def test_text_with_no_labels_in_it_does_no_harm(seed):
    off_topic = torch.randn(300, WIDTH, generator=torch.Generator().manual_seed(seed)).double()
    off_topic[:, :2] = 1 + 0.6 * off_topic[:, :2]  # between the labels, in one cloud
    off_topic[:, 1] += 0.3
    off_topic[:, -1] += 3
    rows = sample({(0, 0): 300, (0, 1): 300})
    _, head, unadapted = adapted(rows, off_topic / WIDTH**0.5)
    new = sample({(0, 0): 1000, (0, 1): 1000}, seed=9)
    assert accuracy(head, new) > accuracy(unadapted, new) - 0.02


def test_copies_of_a_row_stay_in_one_fold():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(40, 200, generator=generator).double().repeat(4, 1)
    labels = (torch.arange(40) % 2).repeat(4)
    scores = []
    for copies in (None, torch.arange(40).repeat(4)):
        rows = Rows(features, labels, labels, 0 * labels, 2, copies=copies)
        folds = CrossValidation(rows, 0, by_domain=False)
        scores.append(folds.run(lambda _, ridge: ridge.solve(1)).score)
    assert scores[0] > 0.95
    assert scores[1] < 0.7


def test_cuts_are_those_of_scikit_learns_curve():
    rows = sample(RARE)
    scores = (bayes_probabilities(rows, 0.05).logit() * 2).round() / 2  # with ties
    truth = rows.labels == 1
    precision, recall, _ = precision_recall_curve(truth, scores)
    weights = torch.ones_like(scores)

    cut = best_cut(scores, truth, weights, None)
    f1 = 2 * (truth & (scores > cut.value)).sum() / (truth.sum() + (scores > cut.value).sum())
    assert float(f1) == pytest.approx((2 * precision * recall / (precision + recall)).max())

    cut = best_cut(scores, truth, weights, 0.9)
    assert float(truth[scores > cut.value].double().mean()) == pytest.approx(cut.precision)
    assert cut.precision >= 0.9
    assert cut.recall == pytest.approx(recall[precision >= 0.9].max())


def test_thresholds_give_each_of_several_rare_labels_its_precision():
    rows = sample({(0, 0): 1800, (0, 1): 100, (0, 2): 100}, classes=3)
    logits = 2 * WIDTH**0.5 * rows.features[:, :3]
    thresholds, _ = class_thresholds(logits, rows.labels, torch.ones(2000).double(), [1, 2], 0.9)
    answers = (logits.softmax(1) / torch.tensor(thresholds)).argmax(1)
    for label in (1, 2):
        precision = float((rows.labels[answers == label] == label).double().mean())
        assert precision == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("rows_of_the_third", [0, 1])
def test_a_label_with_one_row_or_none_leaves_the_others_calibrated(rows_of_the_third):
    rows = sample({(0, 0): 150, (0, 1): 150, (0, 2): rows_of_the_third}, classes=3)
    head = RECIPE.fit(rows, torch.tensor([0.45, 0.45, 0.1]).double()).maps
    new = sample({(0, 0): 1000, (0, 1): 1000}, classes=3, seed=1)
    sureness = float(head(new.features).softmax(1).amax(1).mean())
    assert sureness == pytest.approx(accuracy(head, new), abs=0.04)
    assert sureness > 0.85


def test_a_common_label_gets_a_threshold_to_itself_and_a_rare_one_the_shared():
    targets = torch.zeros(100, 3)
    targets[:30, 0] = targets[:60, 1] = targets[:2, 2] = 1
    chances = torch.tensor([0.11, 0.61, 0.01]) + targets * torch.tensor([0.08, 0.08, 0.9])
    assert multi_label_thresholds(chances, targets, torch.ones(len(targets))) == [0.15, 0.65, 0.15]
