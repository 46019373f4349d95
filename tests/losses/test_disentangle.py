"""Each term, trained alone, moves a statistic that is measured without it."""

import copy

import pytest
import torch
from sklearn.metrics import silhouette_score

from arpo.losses import Disentanglement, TermWeights
from tests.peers import dcor

NONE = TermWeights(0, 0, 0, 0, 0)


def draw(rows):
    """Returns noisy rows whose first two columns show the label and the domain, then both."""
    labels, domains = torch.randint(2, (2, rows))
    x = torch.randn(rows, 6)
    x[:, :2] += 2 * torch.stack([labels, domains], 1) - 1
    return x, labels, domains


def dependence(a, b):
    return dcor.u_distance_correlation_sqr(a.double().numpy(), b.double().numpy())


def statistics(di, ds, labels, domains):
    return {
        "DI holds the domain": dependence(di, domains),
        "DI holds the label": dependence(di, labels),
        "DS holds the domain": dependence(ds, domains),
        "DS holds the label": dependence(ds, labels),
        "DI and DS overlap": dependence(di, ds),
        "they overlap within a label": dependence(di[labels == 0], ds[labels == 0]),
        "DI gathers by label": silhouette_score(di, labels, metric="cosine"),
        "DS gathers by domain": silhouette_score(ds, domains, metric="cosine"),
    }


def before_and_after(term, **options):
    torch.manual_seed(0)
    maps = (torch.eye(6) + 0.1 * torch.randn(2, 6, 6)).requires_grad_()
    x_test, test_labels, test_domains = draw(600)

    def measure():
        di, ds = x_test @ maps.detach()
        return statistics(di, ds, test_labels, test_domains)

    before = measure()
    objective = Disentanglement(6, 2, 2, weights=NONE._replace(**{term: 1.0}), **options)
    optimiser = torch.optim.Adam([maps], 0.02)
    for _ in range(150):
        x, labels, domains = draw(96)
        di, ds = x @ maps
        terms = objective(di, ds, labels, domains)
        assert list(terms) == [term]
        optimiser.zero_grad()
        terms[term].backward()
        optimiser.step()
    return before, measure()


@pytest.mark.parametrize(
    ("term", "options", "falls", "rises"),
    [
        ("invariant", {}, ["DI holds the domain"], ["DI holds the label"]),
        (
            "invariant",
            {"minimize_with": "club", "maximize_with": "infonce"},
            ["DI holds the domain"],
            [],
        ),
        ("specific", {}, ["DS holds the label"], ["DS holds the domain"]),
        ("orthogonality", {}, ["DI and DS overlap"], []),
        ("contrastive", {}, [], ["DI gathers by label", "DS gathers by domain"]),
        ("conditional", {}, ["they overlap within a label"], []),
        ("conditional", {"condition_with": "club"}, ["they overlap within a label"], []),
    ],
)
def test_a_term_moves_its_statistic(term, options, falls, rises):
    before, after = before_and_after(term, **options)
    for name in falls:
        assert after[name] < 0.5 * before[name], name
    for name in rises:
        assert after[name] > 1.3 * before[name], name


def test_the_domain_term_leaves_a_label_that_the_domain_predicts():
    torch.manual_seed(0)
    labels = torch.arange(200) % 2
    domains = torch.where(torch.rand(200) < 0.9, labels, 1 - labels)
    label_only = labels[:, None] + 0.1 * torch.randn(200, 4)
    objective = Disentanglement(4, 2, 2, weights=NONE._replace(invariant=1), beta_invariant=0)
    assert dependence(label_only, domains) > 0.5
    assert objective(label_only, label_only, labels, domains)["invariant"].abs() < 0.05


def test_one_domain_keeps_all_five_terms_finite_and_state_resumes():
    torch.manual_seed(0)
    x, labels, _ = draw(16)
    first, second = (Disentanglement(6, 2, 1, maximize_with="dv", seed=seed) for seed in (0, 9))
    inputs = (x, x.flip(1), labels, torch.zeros_like(labels))
    terms = first(*inputs)
    assert list(terms) == list(TermWeights._fields)
    assert torch.stack(list(terms.values())).isfinite().all()
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert first(*inputs) == second(*inputs)


@pytest.mark.parametrize("measure", ["hsic", "nwj"])
def test_labels_of_two_rows_count_unless_they_are_left_out(measure):
    torch.manual_seed(0)
    di = torch.randn(16, 4)
    inputs = (di, di + 0.1 * torch.randn(16, 4), torch.arange(16) // 2, torch.arange(16) % 2)
    options = {"weights": NONE._replace(conditional=1), "condition_with": measure}
    assert Disentanglement(4, 8, **options)(*inputs)["conditional"] > 0.1
    assert Disentanglement(4, 8, **options, small_labels=False)(*inputs)["conditional"] == 0


@pytest.mark.parametrize("rows", [1, 3])
def test_a_last_batch_of_few_rows_gives_finite_terms(rows):
    torch.manual_seed(0)
    x, labels, domains = draw(rows)
    terms = Disentanglement()(x.requires_grad_(), x.flip(1), labels, domains)
    assert torch.autograd.grad(sum(terms.values()), x)[0].isfinite().all()
