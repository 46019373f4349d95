"""Which label shares suit some unlabelled rows."""

import torch
from torch import Tensor

from arpo.heads._rows import Rows

# The squared distance between the means, as a share of a row's from the mean of its label. On the
# suite it is at most 0.01 within a domain, and at least 0.1 between two.
_LEAST_SHIFT = 0.04
_LEAST_SHIFT_OVER_NOISE = 3.0
_LEVEL = 0.001
_EM_STEPS = 200
_MOST_COST = 0.02
_MOST_GROWTH = 4.0
_BLENDS = (1.0, 0.75, 0.5, 0.25)  # how far towards even shares


def is_new_domain(source: Rows, unlabelled: Tensor) -> bool:
    """Whether the unlabelled features' mean lies apart from every mixture of the labels' means."""
    from scipy.optimize import nnls

    counts = source.effective_counts[:, None]
    members = counts * torch.nn.functional.one_hot(source.labels, source.outputs)
    totals = members.sum(0)
    means = members.T @ source.features / totals.clamp_min(1e-30)[:, None]
    sizes = totals.square() / members.square().sum(0).clamp_min(1e-300)  # effective rows
    scatter = (counts * (source.features - means[source.labels]).square()).sum()
    within = scatter / max(1, source.effective_rows - source.outputs)

    # A heavy last equation makes the mixture's weights sum to 1.
    target = unlabelled.mean(0)
    left = torch.nn.functional.pad(means.T, (0, 0, 0, 1), value=100.0)
    right = torch.nn.functional.pad(target, (0, 1), value=100.0)
    mixture = torch.from_numpy(nnls(left.numpy(), right.numpy(), maxiter=50 * source.outputs)[0])

    distance = (mixture @ means - target).square().sum()
    noise = within * (1 / len(unlabelled) + (mixture.square() / sizes.clamp_min(1)).sum())
    is_real = distance > _LEAST_SHIFT_OVER_NOISE * noise
    return bool(is_real and distance - noise > _LEAST_SHIFT * within)


def changed_shares(evidence: Tensor, shares: Tensor, source_rows: float) -> Tensor | None:
    """Estimates the shares of rows from the source's domain, by EM on their calibrated evidence.

    Returns None unless a likelihood-ratio test rejects the source's `shares`. Those, and the
    calibration, come from `source_rows` rows, so the test allows for their noise too.
    """
    from scipy.stats import chi2

    estimate = shares
    for _ in range(_EM_STEPS):
        counts = (evidence + estimate.log()).softmax(1).sum(0) + 1
        estimate = counts / counts.sum()

    def log_likelihood(candidate: Tensor) -> float:
        return float((evidence + candidate.log()).logsumexp(1).sum())

    statistic = 2 * (log_likelihood(estimate) - log_likelihood(shares))
    statistic *= source_rows / (source_rows + len(evidence))
    return estimate if chi2.sf(statistic, len(shares) - 1) < _LEVEL else None


def cautious_shares(held_out: Rows, shares: Tensor) -> Tensor:
    """Returns shares for a new domain, in which the source's may be far off.

    They are the most even ones that cost the source's `held_out` evidence at most two points,
    and make no label more than four times as common.
    """
    bar = _merit(held_out, shares, shares) - _MOST_COST
    for blend in _BLENDS:
        blended = ((1 - blend) * shares.log()).softmax(0)
        is_near = (blended / shares).max() <= _MOST_GROWTH
        if is_near and _merit(held_out, blended, shares) >= bar:
            return blended
    return shares


def _merit(held_out: Rows, prior: Tensor, true_shares: Tensor) -> float:
    """The mean of accuracy and macro F1."""
    weights = held_out.weights_at(true_shares)
    answers = (held_out.features + prior.log()).argmax(1)
    classes = held_out.outputs
    hits = answers.bincount(weights * (answers == held_out.labels), classes)
    sizes = answers.bincount(weights, classes) + held_out.labels.bincount(weights, classes)
    present = sizes > 0
    return float(hits.sum() + (2 * hits[present] / sizes[present]).mean()) / 2
