"""The closed-form head, against scikit-learn and against data whose truth is known."""

import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as SklearnRidge

from arpo.heads import HeadRecipe, Rows
from arpo.heads._cross_validation import CrossValidation
from arpo.heads._ridge import Ridge
from arpo.losses import Disentanglement
from arpo.training import ClosedFormHead, TrainingArguments

WIDTH = 12


def sample(sizes, *, classes=2, shift=0.0, seed=0):
    """`sizes` maps (domain, label) to rows. Label k raises feature k, and domain 1 feature 0 by
    `shift` and the last one by 3."""
    generator = torch.Generator().manual_seed(seed)
    domains, labels = torch.tensor([key for key, size in sizes.items() for _ in range(size)]).T
    features = torch.randn(len(labels), WIDTH, generator=generator).double()
    features[torch.arange(len(labels)), labels] += 2
    features[:, 0] += shift * domains
    features[:, -1] += 3 * domains
    return Rows(features / WIDTH**0.5, labels, labels, domains, classes)


def even(size, classes=2, domains=2):
    return {(domain, label): size for domain in range(domains) for label in range(classes)}


def accuracy(head, rows):
    return float((head(rows.features).argmax(1) == rows.labels).double().mean())


def terms(**settings):
    stage = ClosedFormHead(terms=Disentanglement(**settings))
    return stage.recipe(TrainingArguments()).build_terms


def test_with_no_penalty_it_is_linear_discriminant_analysis():
    rows = sample(even(50, classes=4, domains=1), classes=4)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(rows.features, rows.labels)
    ours = Ridge(rows).solve(1e-9)(rows.features).softmax(1)
    torch.testing.assert_close(ours, torch.tensor(peer.predict_proba(rows.features)))


def test_for_numbers_it_is_ridge_regression_with_each_domain_counted_alike():
    rows = sample({(0, 0): 150, (1, 1): 30})
    numbers = rows.features[:, :3].sum(1) + 5
    rows = Rows(rows.features, numbers, rows.labels, rows.domains, 1)
    weights = torch.where(rows.domains == 0, 1 / 300, 1 / 60).double()
    peer = SklearnRidge(alpha=2 / WIDTH).fit(rows.features, numbers, weights)
    ours = Ridge(rows).solve(2)(rows.features)[:, 0]
    torch.testing.assert_close(ours, torch.tensor(peer.predict(rows.features)))


def test_balancing_ignores_a_shortcut_that_logistic_regression_takes():
    rows = sample({(0, 0): 380, (0, 1): 20, (1, 0): 20, (1, 1): 380})
    new = sample(even(500), seed=1)
    peer = LogisticRegression(C=100).fit(rows.features, rows.labels)
    assert accuracy(HeadRecipe().fit(rows).maps, new) > 0.9
    assert peer.score(new.features, new.labels) < 0.87


def test_probabilities_are_calibrated_whatever_the_penalty():
    rows = sample(even(400, domains=1))
    new = sample(even(2000, domains=1), seed=1)
    for penalty in (0.01, 30):
        head = HeadRecipe(penalty).fit(rows).maps
        sureness = float(head(new.features).softmax(1).amax(1).mean())
        assert sureness == pytest.approx(accuracy(head, new), abs=0.02)


def test_the_search_takes_a_weak_penalty_only_where_the_data_need_it():
    rows = sample(even(200, domains=1))
    shared = 10 * torch.randn(len(rows), 1, generator=torch.Generator().manual_seed(1))
    noisy = rows.features + shared * torch.arange(WIDTH) / WIDTH**0.5
    noisy = (noisy - noisy.mean(0)) / noisy.std(0) / WIDTH**0.5
    hidden = Rows(noisy, rows.targets, rows.labels, rows.domains, 2)
    assert HeadRecipe().fit(rows).record["penalty"] >= 10
    assert HeadRecipe().fit(hidden).record["penalty"] <= 0.3
    assert len(HeadRecipe(search=False).fit(rows).record["trials"]) == 1


def test_folds_are_domains_only_where_each_has_every_label():
    whole = sample(even(20))
    lacking = sample({(0, 0): 20, (0, 1): 20, (1, 0): 20})
    assert CrossValidation(whole, 0, by_domain=True).by_domain
    assert not CrossValidation(lacking, 0, by_domain=True).by_domain


@pytest.mark.parametrize("measure", ["hsic", "dcor", "club"])
def test_the_terms_take_the_domain_out_of_what_the_head_reads(measure):
    rows, new = (sample(even(200), shift=-1.5, seed=seed) for seed in (0, 1))

    def gap(features):
        """Between the domains, in standard deviations within a group."""
        means = torch.stack([features[new.groups == group].mean(0) for group in range(4)])
        spread = (features - means[new.groups]).std(0)
        return float(((means[2:] - means[:2]).mean(0) / spread).abs().max())

    loose, strict = (
        HeadRecipe(30, terms(minimize_with=measure), weight).fit(rows).maps for weight in (0, 2.5)
    )
    plain = HeadRecipe(30).fit(rows).maps
    assert accuracy(loose, new) == pytest.approx(accuracy(plain, new), abs=0.01)
    assert gap(new.features @ strict.invariant) < 0.5 * gap(loose(new.features).diff())
    assert accuracy(strict, new) > accuracy(plain, new)
    assert gap(new.features @ strict.specific) > 2


def test_many_labels_try_a_narrower_di_and_keep_it_only_if_it_is_as_good():
    rows = sample(even(30, classes=8), classes=8)
    maps, record, _ = HeadRecipe(1, terms(), 0.5).fit(rows)
    assert [trial["width"] for trial in record["trials"][1:]] == [8, 4]
    assert maps.invariant.shape[1] == record["width"] == 8


@pytest.mark.parametrize(
    ("shares", "shift", "gain"),
    [
        ((300, 300), 1.5, 0.03),
        ((510, 90), 0, 0.01),
        ((90, 510), 0, 0.01),
        ((600, 0), 0, 0.05),
        ((400, 150, 50), 1.5, 0.0),
    ],
)
def test_self_training_follows_a_shift_and_assumes_no_shares(shares, shift, gain):
    classes = len(shares)
    rows = sample(even(150, classes, domains=1), classes=classes)
    sizes = {(1, label): size for label, size in enumerate(shares)}
    extra, new = (sample(sizes, classes=classes, shift=shift, seed=seed) for seed in (1, 2))
    recipe = HeadRecipe(3)
    adapted = recipe.self_train(rows, extra.features, extra.domains)
    said = adapted(extra.features).softmax(1).mean(0).tolist()
    assert accuracy(adapted, new) > accuracy(recipe.fit(rows).maps, new) + gain
    assert said == pytest.approx([size / 600 for size in shares], abs=0.1)
