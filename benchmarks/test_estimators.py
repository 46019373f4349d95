import contextlib
import io
import statistics
from functools import partial

import pytest
import torch

from arpo.estimators import (
    HSIC,
    BlockHSIC,
    estimate_mi,
    independence_penalties,
    known_distributions,
    mi_estimators,
)
from benchmarks.estimator_tables import bias_and_spread, timed
from benchmarks.rivals import with_backward
from benchmarks.timing import duration, interleaved


@pytest.mark.parametrize("name", mi_estimators.names())
def test_registered_estimators(name, record):
    cells = bias_and_spread(
        name,
        ["independent", "gaussian_2", "gaussian_6", "spiral_2", "labels_10"],
        rows=4000,
        seeds=3,
    )
    row = {"Estimator": name, "Bound": mi_estimators.get(name).bound} | cells
    record("estimate_mi on 4,000 rows: bias ± standard deviation in nats, over 3 samples", row)


@pytest.mark.parametrize("name", independence_penalties.names())
def test_registered_penalties(name, race, record):
    torch.manual_seed(0)
    penalty, x, labels = (
        independence_penalties.create(name),
        torch.randn(200, 128, 16),
        torch.arange(128) % 2,
    )
    sign = 2 * labels[:, None] - 1
    null, shifted, scaled = (
        penalty(rows, labels.expand(200, -1)) for rows in (x, x + 0.1 * sign, x * 1.15**sign)
    )
    large = torch.randn(1024, 64, requires_grad=True)
    seconds = race({name: with_backward(lambda rows: penalty(rows, labels.repeat(8)), large)})[name]
    row = {"Penalty": name, "Independent": f"{null.mean():.2g} ± {null.std():.1g}"}
    row |= {
        key: f"{(values.mean() - null.mean()) / null.std():.1f}"
        for key, values in (("Means differ", shifted), ("Scales differ", scaled))
    }
    record("Penalties against two labels", row | {"Time": duration(seconds)})


def test_the_default_against_torch_mist(record):
    mist = pytest.importorskip("torch_mist")

    def theirs(x, y):
        torch.manual_seed(0)
        features = y if y.is_floating_point() else torch.nn.functional.one_hot(y).float()
        with contextlib.redirect_stdout(io.StringIO()):
            return mist.estimate_mi(data=(x.numpy(), features.numpy()), verbose=False)[0]

    title, totals = "Defaults on 10,000 rows, in nats", []
    for name, known in known_distributions().items():
        x, y = known.sample(10_000, seed=7)
        (ours, our_time), (peer, peer_time) = timed(estimate_mi, x, y), timed(theirs, x, y)
        totals.append((abs(ours.value - known.mi), abs(peer - known.mi), our_time, peer_time))
        row = {
            "Distribution": name,
            "True": f"{known.mi:.2f}",
            "arpo": f"{ours.value:.2f} ± {ours.stderr:.2f}",
        }
        record(title, row | {"Chose": ours.estimator, "torch-mist": f"{peer:.2f}"})
    our_error, peer_error, our_time, peer_time = map(statistics.mean, zip(*totals, strict=True))
    record(
        title,
        {
            "Distribution": "Mean error",
            "arpo": f"{our_error:.2f}",
            "torch-mist": f"{peer_error:.2f}",
        },
    )
    record(
        title,
        {
            "Distribution": "Mean time",
            "arpo": duration(our_time),
            "torch-mist": duration(peer_time),
        },
    )


def weakly_dependent(rows, seed):
    x, noise = torch.randn(
        2, rows, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)
    )
    return x, noise + 0.45 * x.abs()


def test_the_permutation_test_against_hyppo(record):
    peer = pytest.importorskip("hyppo.independence").Hsic()

    def both(x, y, draws, seed):
        # hyppo's conventions: the unbiased statistic, and x's median distance as both sigmas.
        penalty = HSIC(bandwidth=torch.pdist(x).median(), unbiased=True)
        ours = timed(penalty.test, x, y, draws=draws, seed=seed)
        return ours, timed(
            peer.test, x.numpy(), y.numpy(), reps=draws, auto=False, workers=1, random_state=seed
        )

    small = [both(*weakly_dependent(100, seed), 99, seed) for seed in range(100)]
    for name, runs, (result, seconds) in zip(
        ("arpo", "hyppo"),
        zip(*small, strict=True),
        both(*weakly_dependent(1000, 0), 1000, 0),
        strict=True,
    ):
        power = sum(test.pvalue <= 0.05 for test, _ in runs) / len(runs)
        record(
            "HSIC permutation test",
            {
                "Library": name,
                "1,000 rows and draws": duration(seconds),
                "p": f"{result.pvalue:.3f}",
                "Power at 100 rows": f"{power:.2f}",
            },
        )


def test_block_hsic_is_linear(record):
    inputs = {rows: torch.randn(2, rows, 16) for rows in (100_000, 1_000_000)}
    seconds = interleaved(
        {rows: partial(BlockHSIC(), *pair) for rows, pair in inputs.items()}, rounds=3
    )
    record(
        "BlockHSIC, forward, 16 + 16 features",
        {f"{rows:,} rows": duration(taken) for rows, taken in seconds.items()},
    )
