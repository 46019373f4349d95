import math
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from sklearn.metrics import adjusted_mutual_info_score

from arpo.errors import ConfigError, InputError, ReliabilityWarning
from arpo.estimators import KSG, NWJ, estimate_mi, known_distributions

SUITE = known_distributions()


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("gaussian_6", "gaussian"),
        ("cubic_4", "gaussian"),
        ("labels_10", "infonce"),
        ("independent", "gaussian"),
    ],
)
def test_the_default_is_within_a_tenth(name, chosen):
    result = estimate_mi(*SUITE[name].sample(10_000, seed=1))
    assert result.value == pytest.approx(SUITE[name].mi, rel=0.1, abs=0.05)
    assert result.estimator == chosen


def test_dependence_that_no_gaussian_sees_is_found():
    x, noise = torch.randn(2, 3000, generator=torch.Generator().manual_seed(0))
    y = x.abs() + 0.3 * noise
    truth = scipy.stats.differential_entropy(y.numpy()) - scipy.stats.norm(scale=0.3).entropy()
    result = estimate_mi(x, y)
    assert (result.estimator, result.bound) == ("infonce", "lower")
    assert result.value == pytest.approx(truth, abs=0.1)


def test_the_suite_states_its_values_rightly():
    """The heavy-tailed form against SciPy's densities, which would not fit another correlation."""
    x, y = (t.double().numpy() for t in SUITE["heavy_4"].sample(100_000))
    rho = math.sin(math.pi / 2 * np.mean(np.sign(x * y)))
    joint = scipy.stats.multivariate_t(shape=np.kron([[1, rho], [rho, 1]], np.eye(10)), df=3)
    alone = scipy.stats.multivariate_t(shape=np.eye(10), df=3)
    log_ratios = joint.logpdf(np.hstack([x, y])) - alone.logpdf(x) - alone.logpdf(y)
    assert log_ratios.mean() == pytest.approx(4, abs=0.05)
    spiral, _ = SUITE["spiral_4"].sample(9)
    gaussian, _ = SUITE["gaussian_4"].sample(9)
    torch.testing.assert_close(spiral.norm(dim=1), gaussian.norm(dim=1))


def test_the_bmi_tasks_are_its_forty_and_turn_the_uniform_cube():
    assert sum(name.startswith("bmi_") for name in SUITE) == 40
    cube, _ = SUITE["bmi_uniform_3"].sample(500)
    turned, _ = SUITE["bmi_uniform_spiral_3"].sample(500)
    torch.testing.assert_close(turned.norm(dim=1), cube.norm(dim=1))
    assert turned.min() < 0


def test_the_standard_error_matches_the_spread_over_samples():
    results = [
        estimate_mi(*SUITE["gaussian_2"].sample(2000, seed), "gaussian") for seed in range(40)
    ]
    stated = np.mean([result.stderr for result in results])
    observed = np.std([result.value for result in results])
    assert stated == pytest.approx(observed, rel=0.35)


def test_held_out_scoring_does_not_reward_memorising():
    x, y = torch.randn(2, 300, 30, generator=torch.Generator().manual_seed(0))
    assert estimate_mi(x, y, "infonce").value < 0.05


def test_infonce_warns_near_its_ceiling():
    with pytest.warns(ReliabilityWarning, match=r"ceiling of log\(600\)"):
        estimate_mi(*SUITE["gaussian_10"].sample(600), "infonce")


def test_frames_arrays_and_names_give_what_tensors_give():
    x, labels = SUITE["labels_2"].sample(300)
    want = estimate_mi(x, labels)
    names = pd.Series(np.array(["no", "yes"])[labels])
    assert want.estimator == "ksg"
    assert estimate_mi(x.numpy(), labels.tolist()) == want
    assert estimate_mi(pd.DataFrame(x.numpy()), names) == want
    mixed = pd.DataFrame({"number": x[:, 1].numpy(), "name": names})
    assert estimate_mi(mixed, names.astype("category")).value == pytest.approx(
        math.log(2), abs=0.05
    )


def test_given_a_label_and_with_a_built_estimator():
    label = torch.arange(600) % 2
    x, y = torch.randn(2, 600, generator=torch.Generator().manual_seed(0)) + 4 * label
    state = torch.get_rng_state()
    built = NWJ(1, 1, hidden=16)
    before = [weight.clone() for weight in built.parameters()]
    assert estimate_mi(x, y, built).value > 0.4
    assert estimate_mi(x, y, given=label).value < 0.05
    torch.testing.assert_close(list(built.parameters()), before)
    assert torch.equal(torch.get_rng_state(), state)


def test_bad_input_is_named():
    x = torch.arange(50.0)
    with pytest.raises(InputError, match="y has missing values"):
        estimate_mi(x, pd.Series([None, *"a" * 49]))
    with pytest.raises(InputError, match="equally many rows"):
        estimate_mi(x, x[1:])
    with pytest.raises(ConfigError, match="Did you mean 'divergence'"):
        estimate_mi(x, x, "fgan", divergance="kl")


def draws(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize(
    "form", [torch.Tensor.long, torch.Tensor.float, lambda v: v.numpy().astype(str)]
)
def test_independent_columns_of_many_values_have_none(form):
    x, y = torch.randint(90, (2, 300), generator=draws())
    assert estimate_mi(form(x), form(y)).value == pytest.approx(0, abs=0.15)
    noise = torch.randn(100, generator=draws())
    assert estimate_mi(form(torch.arange(100)), noise).value == pytest.approx(0, abs=0.15)


def test_the_dtype_changes_nothing():
    for values in (2, 30, 200):
        x, noise = torch.randint(values, (2, 400), generator=draws())
        y = x + noise // 2
        want = estimate_mi(x, y)
        assert estimate_mi(x.double(), pd.Series(y.tolist(), dtype=object)) == want


@pytest.mark.parametrize("estimator", [None, "gaussian", "ksg"])
def test_a_coin_tells_no_more_than_its_entropy(estimator):
    coin = (torch.arange(1000) % 2).float()
    assert estimate_mi(coin, coin, estimator).value == pytest.approx(math.log(2))
    assert estimate_mi(coin, coin, estimator, given=coin).value == pytest.approx(0, abs=1e-6)


def test_a_coin_among_other_columns_tells_no_more():
    coin = torch.arange(600) % 2
    a, b = torch.randn(2, 600, generator=draws())
    value = estimate_mi(torch.stack([coin, a], 1), torch.stack([coin, b], 1)).value
    assert value == pytest.approx(math.log(2), abs=0.1)


def test_counts_are_adjusted_for_chance_as_in_scikit_learn():
    x, noise = torch.randint(40, (2, 3000), generator=draws())
    y = (x + noise // 8) // 3
    x = x % 30
    entropy = min(scipy.stats.entropy(labels.bincount()) for labels in (x, y))
    want = entropy * adjusted_mutual_info_score(x, y, average_method="min")
    assert float(KSG()(x, y).estimate) == pytest.approx(want, abs=1e-5)


def test_a_rounded_quantity_keeps_its_order():
    exact, noise = torch.randn(2, 2000, generator=draws())
    x = (10 * exact).round()
    y = (9 * exact + math.sqrt(19) * noise).round()
    assert estimate_mi(x, y).value == pytest.approx(-math.log(0.19) / 2, abs=0.06)


def test_sharp_edges_are_not_lost():
    x, noise = torch.rand(2, 5000, generator=draws())
    assert estimate_mi(x, x + 0.2 * noise).value == pytest.approx(0.1 - math.log(0.2), abs=0.05)


@pytest.mark.parametrize(
    ("name", "rows", "reason"),
    [
        ("gaussian_2", 300, "nearest neighbours"),
        ("spiral_2", 2000, "far from jointly Gaussian"),
        ("gaussian_2", 1000, None),
        ("independent", 300, None),
    ],
)
def test_a_value_that_is_far_too_low_says_so(name, rows, reason):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = estimate_mi(*SUITE[name].sample(rows))
    is_low = result.value < SUITE[name].mi - 0.3
    if reason is None:
        assert not caught
        assert not is_low
        assert result.bound != "lower"
    else:
        (warning,) = caught
        assert warning.category is ReliabilityWarning
        assert reason in str(warning.message)
        assert is_low
        assert result.bound == "lower"


def test_a_critic_that_is_short_of_rows_says_so():
    with pytest.warns(ReliabilityWarning, match="lower bound.*training rows"):
        estimate_mi(*SUITE["gaussian_2"].sample(500), "infonce", hidden=32)


@pytest.mark.parametrize(
    "stored",
    [
        lambda x: [str(value) for value in x],
        lambda x: [Decimal(str(value)) for value in x],
        lambda x: pd.to_datetime((x * 1e12).astype("int64")),
    ],
    ids=["text", "decimal", "dates"],
)
def test_quantities_in_any_type_give_the_value_of_their_floats(stored):
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    expected = estimate_mi(x, x + noise, "gaussian").value
    assert expected == pytest.approx(math.log(2) / 2, abs=0.1)
    assert estimate_mi(stored(x), x + noise, "gaussian").value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (["a", "b", None] * 20, "missing values"),
        (np.ma.masked_less(np.arange(60.0), 3), "missing values"),
        (np.arange(60) * 1j, "one real number"),
        ([[f"id{i}", i % 7 / 2] for i in range(60)], "as ids do"),
    ],
    ids=range(4),
)
def test_cells_with_no_one_reading_are_refused(x, cause):
    with pytest.raises(InputError, match=cause):
        estimate_mi(x, np.arange(60.0), "gaussian")
