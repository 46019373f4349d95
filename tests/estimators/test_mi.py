"""MI estimators against closed forms, and as penalties."""

import copy
import math

import pytest
import torch
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from torch import nn

from arpo.errors import InputError
from arpo.estimators import (
    CLUB,
    DV,
    FGAN,
    KSG,
    NWJ,
    SMILE,
    CriticEstimator,
    Gaussian,
    InfoNCE,
    KLToPrior,
    MIPenalty,
    mi_estimators,
)
from arpo.evaluation import probe

RHO = 0.8
TRUE_MI = -0.5 * math.log(1 - RHO**2)
SCORED = [
    name for name in mi_estimators.names() if issubclass(mi_estimators.get(name), CriticEstimator)
]
DIVERGENCES = ["js", "kl", "reverse_kl", "pearson", "hellinger"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def correlated(rows):
    x, noise = torch.randn(2, rows, 1)
    return x, RHO * x + math.sqrt(1 - RHO**2) * noise


class TrueRatio(nn.Module):
    """The exact log density ratio, which the two parameters can spoil."""

    def __init__(self, scale=1.0, shift=0.0):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(scale))
        self.shift = nn.Parameter(torch.tensor(shift))

    def forward(self, x, y):
        ratio = TRUE_MI - (y.mT - RHO * x) ** 2 / (2 * (1 - RHO**2)) + y.mT**2 / 2
        return self.scale * ratio + self.shift


def train(estimator, draw, steps=250):
    optimiser = torch.optim.Adam(estimator.parameters(), 5e-3)
    for _ in range(steps):
        optimiser.zero_grad()
        estimator(*draw()).loss.backward()
        optimiser.step()
    return estimator.eval()


@pytest.mark.parametrize(
    ("kind", "shift"), [(DV, 3.0), (InfoNCE, -3.0), (NWJ, 1.0), (FGAN, 0.0), (SMILE, 0.0)]
)
def test_the_optimal_critic_gives_the_true_value(kind, shift):
    estimate = kind(1, 1, critic=TrueRatio(shift=shift))(*correlated(3000)).estimate
    assert estimate.item() == pytest.approx(TRUE_MI, abs=0.04)


@pytest.mark.parametrize("divergence", DIVERGENCES)
def test_each_divergence_trains_the_critic_to_the_true_ratio(divergence):
    """Two labels that agree in exactly eight rows of ten."""
    x = torch.arange(200) % 2
    y = torch.where(torch.arange(200) < 160, x, 1 - x)
    estimator = train(FGAN(2, 2, divergence=divergence, hidden=16), lambda: (x, y))
    mi = 0.8 * math.log(1.6) + 0.2 * math.log(0.4)
    assert estimator(x, y).estimate.item() == pytest.approx(mi, abs=0.01)


@pytest.mark.parametrize("critic", ["separable", "joint", "bilinear"])
def test_each_critic_learns(critic):
    estimator = train(InfoNCE(1, 1, critic=critic, hidden=32), lambda: correlated(64))
    # A bilinear critic lacks the ratio's y^2 term.
    shortfall = 0.22 if critic == "bilinear" else 0.08
    assert TRUE_MI - shortfall < estimator(*correlated(1000)).estimate < TRUE_MI + 0.08


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(DV, TRUE_MI), (FGAN, TRUE_MI), (KLToPrior, TRUE_MI), (CLUB, RHO**2 / (1 - RHO**2))],
)
def test_training_reaches_the_closed_form(kind, expected):
    estimator = train(kind(1, 1, hidden=32), lambda: correlated(256))
    assert estimator(*correlated(3000)).estimate.item() == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("kind", [NWJ, DV, InfoNCE, CLUB])
def test_conditional_mi_ignores_a_common_cause_and_finds_a_link_whose_sign_it_sets(kind):
    def draw(linked, rows=200):
        label = torch.randint(2, (rows,))
        x, y = correlated(rows)
        sign = 2.0 * label[:, None] - 1
        if linked:
            return x, sign * y, label
        return x + 2 * sign, torch.randn(rows, 1) + 2 * sign, label

    def trained_estimate(linked):
        estimator = train(kind(1, 1, dim_given=2, hidden=32), lambda: draw(linked), 500)
        return estimator(*draw(linked, 3000)).estimate.item()

    expected = RHO**2 / (1 - RHO**2) if kind is CLUB else TRUE_MI
    assert trained_estimate(linked=False) == pytest.approx(0, abs=0.08)
    assert trained_estimate(linked=True) == pytest.approx(expected, abs=0.08, rel=0.15)


def test_the_moving_average_changes_the_gradient_and_not_the_estimate():
    x, y = correlated(200)
    critic = TrueRatio()
    averaged = DV(1, 1, critic=critic, momentum=0.5)
    plain = DV(1, 1, critic=critic, momentum=0)
    averaged(x, y)
    critic.shift.data += math.log(3)  # the partition function triples, so its average doubles
    out = averaged(x, y)
    assert out.estimate == plain(x, y).estimate == -out.loss
    slopes = [torch.autograd.grad(loss, critic.scale)[0] for loss in (out.loss, plain(x, y).loss)]
    assert (slopes[0] / slopes[1]).item() == pytest.approx(3 / 2, rel=1e-3)


def test_dv_does_not_run_away_when_the_mi_exceeds_the_log_of_the_batch():
    estimator = DV(20, 20)
    estimates = []
    optimiser = torch.optim.Adam(estimator.parameters(), 1e-3)
    for _ in range(700):
        x, noise = torch.randn(2, 128, 20)
        out = estimator(x, 0.8 * x + 0.6 * noise)  # 10.2 nats
        optimiser.zero_grad()
        out.loss.backward()
        nn.utils.clip_grad_norm_(estimator.parameters(), 5.0)
        optimiser.step()
        estimates.append(out.estimate.item())
    assert 5 < torch.tensor(estimates[-100:]).median() < 11


@pytest.mark.parametrize("score", [100.0, -100.0])
@pytest.mark.parametrize(
    ("name", "options"),
    [(n, {}) for n in SCORED] + [("fgan", {"divergence": d}) for d in DIVERGENCES],
)
def test_extreme_scores_stay_finite(name, options, score):
    critic = TrueRatio(scale=0.01, shift=score)
    out = mi_estimators.create(name, dim_x=1, dim_y=1, critic=critic, **options)(*correlated(16))
    gradients = torch.autograd.grad(out.estimate + 2 * out.loss, list(critic.parameters()))
    assert torch.stack([*out, *gradients]).isfinite().all()


def test_clipping_bounds_the_scores():
    estimator = FGAN(1, 1, critic=TrueRatio(shift=100.0), clip=5)
    assert estimator(*correlated(16)).estimate.item() == pytest.approx(5)


def test_infonce_tops_out_at_the_log_of_the_batch():
    class Matching(nn.Module):
        def forward(self, x, y):
            return 100 * x @ y.mT

    estimator = InfoNCE(8, 8, critic=Matching())
    labels = torch.arange(8)
    assert estimator(labels, labels).estimate == pytest.approx(math.log(8))


@pytest.mark.parametrize("critic", ["separable", "bilinear"])
def test_infonce_without_a_matrix_is_the_cross_entropy_of_the_scores(critic):
    x, noise = torch.randn(2, 150, 3, generator=torch.Generator().manual_seed(0))
    estimator = InfoNCE(3, 3, critic=critic)
    exact = copy.deepcopy(estimator).double()
    loss = estimator(x, x + noise).loss
    scores = exact.critic(x.double(), (x + noise).double())
    expected = nn.functional.cross_entropy(scores, torch.arange(150)) - math.log(150)
    results = [loss, *torch.autograd.grad(loss, list(estimator.parameters()))]
    wanted = [expected, *torch.autograd.grad(expected, list(exact.parameters()))]
    torch.testing.assert_close(results, wanted, check_dtype=False, rtol=1e-4, atol=2e-6)


def test_ksg_matches_scikit_learn():
    x, y = ((t / t.std(correction=0)).double() for t in correlated(400))
    labels = (y[:, 0] > 0.3).long()
    for target, peer in ((y[:, 0], mutual_info_regression), (labels, mutual_info_classif)):
        theirs = peer(x.numpy(), target.numpy(), n_neighbors=5, random_state=0)[0]
        assert KSG()(x, target).estimate.item() == pytest.approx(theirs, abs=1e-3)


def test_ksg_of_a_label_with_itself_is_its_entropy():
    labels = torch.arange(1000) % 4
    assert KSG()(labels, labels).estimate.item() == pytest.approx(math.log(4), abs=0.01)


def test_the_gaussian_estimate_is_unbiased_on_few_rows():
    x, y = torch.randn(2, 2000, 30, 5)
    assert Gaussian()(x, y).estimate.mean().item() == pytest.approx(0, abs=0.015)
    assert Gaussian()(x, RHO * x + 0.6 * y).estimate.mean().item() == pytest.approx(
        5 * TRUE_MI, abs=0.03
    )


@pytest.mark.parametrize("kind", [CLUB, InfoNCE])
def test_a_penalty_removes_a_planted_attribute_from_a_fresh_probe(kind):
    def draw(rows):
        label, attribute = torch.randint(2, (2, rows))
        x = torch.randn(rows, 6) * 0.5
        x[:, 0] += 2.0 * label - 1
        x[:, 1] += 2.0 * attribute - 1
        return x, label, attribute

    def probed(weight):
        torch.manual_seed(0)
        encoder = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
        head = nn.Linear(3, 2)
        optimiser = torch.optim.Adam(
            [*encoder.parameters(), *head.parameters()], 3e-3, weight_decay=1e-3
        )
        penalty = MIPenalty(kind(3, 2, hidden=32))
        for _ in range(400):
            x, label, attribute = draw(128)
            z = encoder(x) + 0.1 * torch.randn(128, 3)
            loss = nn.functional.cross_entropy(head(z), label)
            if weight:
                loss = loss + weight * penalty(z, attribute)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        assert all(parameter.grad is None for parameter in penalty.estimator.parameters())
        x, label, attribute = draw(600)
        z = encoder(x) + 0.1 * torch.randn(600, 3)
        return probe(z, label)["linear"], max(probe(z, attribute).values())

    _, before = probed(0)
    label_kept, after = probed(1.0)
    assert before > 0.7
    assert after < 0.58
    assert label_kept > 0.93


def test_a_penalty_can_be_called_twice_before_backward_and_resumes():
    x, y = correlated(32)
    first = MIPenalty(DV(1, 1))
    second = MIPenalty(DV(1, 1, seed=5))
    (first(x.requires_grad_(), y) + first(x, -y)).backward()
    assert x.grad.abs().sum() > 0
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert first(x, y) == second(x, y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: InfoNCE(3, 2)(torch.ones(4, 2), torch.ones(4, 2)), r"dim_x is 3.*\(4, 2\)"),
        (lambda: InfoNCE(1, 2)(torch.ones(4), torch.arange(4)), "labels from 0 to 3"),
        (lambda: InfoNCE(1, 1)(torch.ones(4), torch.ones(4), torch.arange(4)), "dim_given"),
        (lambda: FGAN(1, 1, divergence="helinger"), "Did you mean 'hellinger'"),
        (lambda: MIPenalty(KSG()), "no gradient"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
