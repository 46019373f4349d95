"""Draws the plots in docs/: `python -m benchmarks.plots scaling` or `... staircase`. Linux only."""

import math
import sys

import matplotlib.pyplot as plt
import torch

from arpo.estimators import mi_estimators
from arpo.estimators._mi.base import build_estimator
from tests.support import ROOT, python

MEASURE = """
    import time, torch
    from arpo.kernels import hsic
    from benchmarks.rivals import eager_hsic
    from tests.support import megabytes
    torch.set_num_threads(2)
    def run(x, y):
        start = time.perf_counter()
        torch.autograd.grad({function}(x, y, 8.0, 8.0).sum(), (x, y))
        return time.perf_counter() - start
    run(*(torch.randn(1, 64, 64, requires_grad=True) for _ in range(2)))
    x, y = (torch.randn(1, {rows}, 64, requires_grad=True) for _ in range(2))
    before = megabytes("VmRSS")
    print(min(run(x, y) for _ in range(2)), megabytes("VmHWM") - before)
"""


def scaling():
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    sizes = [1000, 2000, 4000, 8000, 16_000, 50_000]
    for name, function, counts in (
        ("arpo", "hsic", sizes),
        ("eager PyTorch", "eager_hsic", sizes[:-1]),
    ):
        results = []
        for rows in counts:
            printed = python(MEASURE.format(function=function, rows=rows))
            results.append([float(figure) for figure in printed.split()])
        print(name, dict(zip(counts, results, strict=True)))
        for axis, values in zip(axes, zip(*results, strict=True), strict=True):
            axis.loglog(counts, values, "o-", label=name)
    for axis, label in zip(axes, ("Seconds", "Peak MB beyond the inputs"), strict=True):
        axis.set(xlabel="Rows", ylabel=label)
        axis.grid(alpha=0.3)
    axes[0].legend()
    figure.suptitle("HSIC forward and backward, 64 + 64 features, two threads")
    return figure


def staircase(width=20, rows=128, steps=600):
    torch.manual_seed(0)
    truth = torch.tensor([2.0, 4, 6, 8, 10]).repeat_interleave(steps)
    names = mi_estimators.names()
    figure, axes = plt.subplots(
        math.ceil(len(names) / 3), 3, figsize=(9, 7), sharex=True, sharey=True, layout="constrained"
    )
    for name, axis in zip(names, axes.flat, strict=False):
        estimator = build_estimator(mi_estimators.get(name), width, width)
        optimiser = torch.optim.Adam([{"params": list(estimator.parameters())}], 1e-3)
        estimates = []
        for unexplained in (-2 * truth / width).exp():
            x, noise = torch.randn(2, rows, width)
            out = estimator(x, (1 - unexplained).sqrt() * x + unexplained.sqrt() * noise)
            estimates.append(out.estimate.item())
            if out.loss.requires_grad:
                optimiser.zero_grad()
                out.loss.backward()
                torch.nn.utils.clip_grad_norm_(estimator.parameters(), 5.0)
                optimiser.step()
        axis.plot(estimates, alpha=0.25, linewidth=0.5)
        axis.plot(
            range(25, len(truth) - 24), torch.tensor(estimates).unfold(0, 50, 1).mean(1), "C0"
        )
        axis.plot(truth, "k", linewidth=1)
        axis.set(title=f"{name} (bound: {estimator.bound})", ylim=(-1, 14))
    figure.supxlabel(
        f"Step, on batches of {rows} correlated Gaussian rows. Black is the true value."
    )
    figure.supylabel("Nats")
    return figure


if __name__ == "__main__":
    for plot in sys.argv[1:]:
        draw = {"scaling": scaling, "staircase": staircase}[plot]
        draw().savefig(ROOT / "docs" / f"{plot}.png", dpi=90)
