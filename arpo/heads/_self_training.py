"""Self-training: the head learns from its own surest guesses at unlabelled rows."""

from dataclasses import replace

import torch
from torch import Tensor

from arpo.heads._ridge import Linear, Ridge
from arpo.heads._rows import Rows

_SHARES = (0.5, 0.7, 0.9)  # of each class's guesses, round by round
_GUESS_WEIGHT = 2.0  # as a multiple of a source row's
_MOST_GUESS_SHARE = 2 / 3  # of all the weight
_EM_STEPS = 30
_ANCHOR_ROWS = 40.0
_USUAL_SIZE = 0.8  # of a near domain's scores, beside those of the rows that were fitted


def anchor_scale(rows: Rows, unlabelled: Tensor, penalty: float) -> float:
    """Returns the factor that shrinks the anchors of `adapt_scores` for these features.

    In a far domain the source's head gives small scores. Anchors that stayed far out would leave
    the scarcer label only its tail.
    """
    head = Ridge(rows).solve(penalty)
    source = head(rows.features)
    centre = _class_means(source, rows).mean(0)
    unlabelled_spread = (head(unlabelled) - centre).square().sum(1).mean()
    source_spread = rows.weights @ (source - centre).square().sum(1)
    relative_size = float(unlabelled_spread / source_spread.clamp_min(1e-30)) ** 0.5
    return max(0.1, min(1.0, relative_size / _USUAL_SIZE) ** 4)


def adapt_scores(source: Tensor, rows: Rows, unlabelled: Tensor, scale: float) -> Linear:
    """Returns a map from a head's scores to logits for the unlabelled rows' domain.

    It fits their scores with a Gaussian for each class, by EM. The classes' shares are free. Their
    means and shared covariance are drawn towards those of the `source` scores, as if by a few rows,
    which keeps a domain with one label from being cut in two. Those anchors follow half of any
    shift that all the scores share, and are shrunk by `scale`.
    """
    classes = rows.outputs
    count = len(unlabelled)
    anchors = _class_means(source, rows)
    residuals = source - anchors[rows.targets]
    spread = residuals.T @ (rows.weights[:, None] * residuals)
    centre = anchors.mean(0)
    anchors = centre + scale * (anchors - centre)
    spread = scale**2 * spread
    # Scores may span fewer dimensions than they have, and separable ones have no spread.
    floor = (1e-4 * source.var(0).mean() + 1e-12) * torch.eye(len(spread)).to(spread)
    means = anchors
    covariance = spread
    sizes = source.new_zeros(classes)
    for _ in range(_EM_STEPS):
        weight = torch.linalg.solve(covariance + floor, means.T)
        logits = Linear(weight, (sizes + 1).log() - (means.T * weight).sum(0) / 2)
        guesses = logits(unlabelled).softmax(1)
        sizes = guesses.sum(0)
        sums = guesses.T @ unlabelled
        shift = (sums.sum(0) - sizes @ anchors) / count
        means = (sums + _ANCHOR_ROWS * (anchors + shift / 2)) / (sizes + _ANCHOR_ROWS)[:, None]
        cross = sums.T @ means
        scatter = unlabelled.T @ unlabelled - cross - cross.T + means.T @ (sizes[:, None] * means)
        anchor = _ANCHOR_ROWS + classes
        covariance = (scatter + anchor * spread) / (count + anchor)
    return logits


def with_guesses(
    rows: Rows, unlabelled: Tensor, domains: Tensor, penalty: float, scale: float
) -> tuple[Rows, Ridge]:
    """Returns the rows plus the surest guesses at `unlabelled`, and the ridge problem of both.

    Each class keeps the same share of its own guesses. The surest of all would favour one class
    more with every round.
    """
    both = rows
    ridge = Ridge(rows)
    means = _class_means(rows.features, rows)
    for share in _SHARES:
        head = ridge.solve(penalty)
        scores = head(unlabelled)
        logits = adapt_scores(head(rows.features), rows, scores, scale)(scores)
        sureness, guesses = logits.log_softmax(1).max(1)
        order = sureness.argsort(descending=True, stable=True)
        by_class = (order[guesses[order] == label] for label in range(rows.outputs))
        kept = torch.cat([ranked[: round(share * len(ranked))] for ranked in by_class])
        labels = torch.cat([rows.labels, guesses[kept]])
        both = Rows(
            torch.cat([rows.features, unlabelled[kept]]),
            labels,
            labels,
            torch.cat([rows.domains, domains[kept]]),
            rows.outputs,
            rows.balanced,
            names=rows.names,
            sample_weights=torch.cat([rows.effective_counts, rows.counts.new_ones(len(kept))]),
        )
        most_weight = _MOST_GUESS_SHARE / (1 - _MOST_GUESS_SHARE) / max(1, len(kept))
        guess_weight = min(_GUESS_WEIGHT / rows.effective_rows, most_weight)
        weights = torch.cat([rows.weights, rows.weights.new_full((len(kept),), guess_weight)])
        # Where one label prevails, the head would take whatever marks the domain for that label.
        offset = (unlabelled[kept] - means[guesses[kept]]).sum(0) / max(1, len(kept))
        aligned = torch.cat([rows.features, unlabelled[kept] - offset])
        ridge = Ridge(replace(both, features=aligned), weights / weights.sum())
    return both, ridge


def _class_means(values: Tensor, rows: Rows) -> Tensor:
    members = torch.nn.functional.one_hot(rows.targets, rows.outputs) * rows.weights[:, None]
    return members.T @ values / members.sum(0).clamp_min(1e-30)[:, None]
