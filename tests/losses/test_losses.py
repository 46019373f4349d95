import copy
import math
import sys

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners

from arpo.losses import (
    AdaptiveHSIC,
    AdaptiveTemperature,
    ContrastiveLoss,
    FusedDistance,
    QuantileMiner,
    alignment,
    combine_gradients,
    orthogonality,
    pair_loss,
    spectral_penalty,
    uniformity,
)
from tests.support import python

LABELS = torch.arange(12) % 3


@pytest.fixture
def z():
    return torch.randn(
        12, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True
    )


def on_circle(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], -1)


EVERY_LOSS = {
    "orthogonality": lambda z: orthogonality(z[:5], z[5:]),
    "alignment": lambda z: alignment(z[:6], z[6:]),
    "uniformity": uniformity,
    "spectral": spectral_penalty,
    "pair": lambda z: pair_loss(z, LABELS),
    "contrastive": lambda z: ContrastiveLoss()(z, LABELS),
    "mined and mixed": lambda z: ContrastiveLoss(miner=QuantileMiner(0.6, 0.3), mixing=0.5)(
        z, LABELS
    ),
}


@pytest.mark.parametrize("loss", EVERY_LOSS.values(), ids=EVERY_LOSS)
def test_gradients_scale_precision_and_equal_rows(loss, z):
    state = torch.get_rng_state()
    assert torch.autograd.gradcheck(loss, z)
    torch.testing.assert_close(loss(z * 50), loss(z))
    assert loss(z.bfloat16()).item() == pytest.approx(loss(z).item(), rel=0.05)
    collapsed = torch.ones(12, 5, requires_grad=True)
    assert torch.autograd.grad(loss(collapsed), collapsed)[0].isfinite().all()
    assert torch.equal(torch.get_rng_state(), state)


def test_closed_forms_on_a_circle():
    assert orthogonality(on_circle(0.0), on_circle(60.0, 90.0) * 3) == pytest.approx(0.125)
    assert alignment(on_circle(0.0, 0.0), on_circle(90.0, 180.0)) == pytest.approx(3)
    assert uniformity(on_circle(0.0, 120.0, 240.0)) == pytest.approx(-6)
    # The pair of one label is 1 apart. Of the two between labels, one is within the margin.
    assert pair_loss(
        on_circle(0.0, 60.0, 120.0), torch.tensor([0, 0, 1]), margin=1.5
    ) == pytest.approx(1.25)


def test_the_spectral_penalty_uses_only_the_eigenvalues_a_batch_can_have():
    simplex = torch.eye(4, 50, requires_grad=True)  # three equal eigenvalues of 1/4
    assert spectral_penalty(simplex).item() == pytest.approx(0, abs=1e-9)
    penalty = spectral_penalty(simplex, floor=0.35)
    assert penalty.item() == pytest.approx(3 * 0.1**2)
    assert torch.autograd.grad(penalty, simplex)[0].isfinite().all()
    assert spectral_penalty(
        on_circle(0.0, 180.0, 0.0, 180.0), floor=0.1, dispersion=2
    ) == pytest.approx(0.01 + 1)


def test_the_contrastive_loss_matches_ntxent(z):
    """With equally many positives for each anchor, the two average alike."""
    torch.testing.assert_close(ContrastiveLoss(0.2)(z, LABELS), losses.NTXentLoss(0.2)(z, LABELS))


def test_positives_can_be_limited_to_other_domains():
    z = on_circle(0.0, 0.0, 90.0, 180.0)
    labels = torch.tensor([0, 0, 0, 1])
    want = (2 * math.log1p(math.exp(-1)) + math.log(2)) / 3
    assert ContrastiveLoss(1.0)(z, labels, across=torch.tensor([0, 0, 1, 1])) == pytest.approx(want)


def test_mixing_matches_explicit_mixtures():
    z = on_circle(0.0, 40.0, 150.0)
    share = torch.rand(2, 3, generator=torch.Generator().manual_seed(0)).sqrt()[:, 2:]
    mixed = torch.nn.functional.normalize(share * z[2] + (1 - share) * z[[1, 0]], dim=-1)
    want = torch.nn.functional.softplus((z[:2] * mixed).sum(-1) - z[0] @ z[1]).mean()
    torch.testing.assert_close(ContrastiveLoss(1.0, mixing=1.0)(z, torch.tensor([0, 0, 1])), want)


@pytest.mark.parametrize(
    "labels", [torch.arange(12), torch.zeros(12, dtype=int)], ids=["no positive", "no negative"]
)
def test_a_batch_with_no_pairs_gives_a_zero_with_a_graph(z, labels):
    loss = ContrastiveLoss()(z, labels)
    assert loss == 0
    assert not torch.autograd.grad(loss, z)[0].any()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_contrastive_loss_is_small_in_memory():
    code = """
        import torch
        from arpo.losses import ContrastiveLoss
        from tests.support import megabytes
        z = torch.randn(512, 128, requires_grad=True)
        before = megabytes("VmRSS")
        ContrastiveLoss()(z, torch.arange(512) % 2).backward()
        print(megabytes("VmHWM") - before)
    """
    assert int(python(code)) < 100


def test_our_distance_drops_into_the_library(z):
    for metric, theirs in (
        ("euclidean", distances.LpDistance()),
        ("squared", distances.LpDistance(power=2)),
    ):
        ours = FusedDistance(metric)
        torch.testing.assert_close(ours(z, z[:4]), theirs(z, z[:4]))
        torch.testing.assert_close(
            losses.TripletMarginLoss(distance=ours)(z, LABELS),
            losses.TripletMarginLoss(distance=theirs)(z, LABELS),
        )
        torch.testing.assert_close(
            miners.BatchHardMiner(distance=ours)(z, LABELS),
            miners.BatchHardMiner(distance=theirs)(z, LABELS),
        )
    torch.testing.assert_close(FusedDistance("cosine")(z), 1 - distances.CosineSimilarity()(z))
    torch.testing.assert_close(
        FusedDistance().pairwise_distance(z[:6], z[6:]), (z[:6] - z[6:]).norm(dim=1)
    )


def test_the_miner_takes_near_positives_and_far_negatives():
    z = on_circle(0.0, 10.0, 20.0, 100.0, 170.0)
    labels = torch.tensor([0, 0, 1, 0, 1])
    pairs = QuantileMiner(0.5, 0.75)(z, labels)
    anchors, positives, others, negatives = pairs
    assert positives[anchors == 0].tolist() == [1]
    assert negatives[others == 0].tolist() == [4]
    assert losses.ContrastiveLoss()(z, labels, pairs) > 0


@pytest.mark.parametrize("start", [0.01, 0.2])
@pytest.mark.parametrize("rule", ["support", "variance"])
def test_the_temperature_settles_at_its_target_from_either_side(rule, start):
    cosines = torch.randn(64, 30, generator=torch.Generator().manual_seed(0)) * 0.1
    temperature = AdaptiveTemperature(start, rule=rule, target=5.0)
    for _ in range(300):
        logits = cosines / temperature.update(cosines)
    reached = (
        logits.var() if rule == "variance" else (1 / logits.softmax(-1).square().sum(-1)).mean()
    )
    assert reached.item() == pytest.approx(5, rel=0.02)


def test_a_stateful_contrastive_loss_resumes_and_keeps_its_bounds(z):
    first, second = (
        ContrastiveLoss(AdaptiveTemperature(target=100, gain=1), mixing=0.5) for _ in range(2)
    )
    for _ in range(20):
        first(z, LABELS)
    assert first.temperature.value == pytest.approx(0.2)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert first(z, LABELS) == second(z, LABELS)


def test_adaptive_hsic_follows_its_formula_with_a_straight_through_average():
    class Given(torch.nn.Module):
        def forward(self, x, y):
            return x

    penalty = AdaptiveHSIC(momentum=0.5, penalty=Given())
    for h, value, slope in [(0.0, 0, 1), (0.8, 0.4 / 0.6, 1 / 0.6**2), (1.5, 9 + 5, 100)]:
        h = torch.tensor(h, requires_grad=True)
        out = penalty(h, None)
        assert (out.item(), torch.autograd.grad(out, h)[0].item()) == pytest.approx(
            (value, slope), rel=1e-4
        )
    penalty(torch.tensor(torch.nan), None)
    assert penalty.state_dict()["average"] == pytest.approx(0.95)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"project": False}, [1, 1]),
        ({}, [1, 2]),  # (2, 0) becomes (1, 1), and (-1, 1) becomes (0, 1)
        ({"weights": [2, 1]}, [2, 3]),
        ({"project": False, "balance": 1}, [1 - 0.5**0.5, 0.5**0.5]),
    ],
)
def test_gradients_combine_as_worked_by_hand(options, expected):
    a, b = (torch.ones((), requires_grad=True) for _ in range(2))
    combine_gradients([2 * a, b - a], [a, b], **options)
    assert [a.grad.item(), b.grad.item()] == pytest.approx(expected)


def test_gradients_that_agree_or_vanish_just_add_to_what_is_there():
    weight = torch.ones(2, requires_grad=True)
    weight.grad = torch.ones(2)
    combine_gradients([weight.sum(), weight[0], 0 * weight[1], torch.tensor(1.0)], [weight])
    assert weight.grad.tolist() == [3, 2]
