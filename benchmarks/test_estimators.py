import contextlib
import io
import statistics
from functools import partial

import pytest
import torch

from arpo.benchmarks._accuracy import timed
from arpo.benchmarks._timing import duration, interleaved
from arpo.estimators import (
    HSIC,
    BlockHSIC,
    estimate_mi,
    known_distributions,
)


def test_the_default_against_torch_mist(record):
    mist = pytest.importorskip("torch_mist")

    def theirs(x, y):
        torch.manual_seed(0)
        features = y if y.is_floating_point() else torch.nn.functional.one_hot(y).float()
        with contextlib.redirect_stdout(io.StringIO()):
            return mist.estimate_mi(data=(x.numpy(), features.numpy()), verbose=False)[0]

    title, totals = "Defaults on 10,000 rows, in nats", []
    for name, known in known_distributions().items():
        if name.startswith("bmi_"):
            continue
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
