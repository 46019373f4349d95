"""Decides what unlabelled rows may change: the head, only the label shares, or nothing."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from arpo.heads._cross_validation import CrossValidation, Trial
from arpo.heads._maps import Maps, plain_maps
from arpo.heads._recipe import HeadRecipe
from arpo.heads._ridge import Linear, Ridge
from arpo.heads._rows import Rows
from arpo.heads._scaling import calibrated, class_scaling
from arpo.heads._self_training import adapt_scores, anchor_scale, with_guesses
from arpo.heads._shares import cautious_shares, changed_shares, is_new_domain

_LEAST_CONFIDENCE = 0.5
_LEAST_KEPT = 0.9  # of a label's sure answers
_MOST_SOURCE_LOSS = 0.05  # of balanced accuracy
_FEW_ROWS = 2.0  # added to both sides of a ratio, so that one or two rows decide nothing


@dataclass(frozen=True)
class CurrentHead:
    """What the model says before any adaptation.

    Attributes:
        held_out: Source rows that it was not fitted on, with its evidence as their features.
        unlabelled: Its evidence at the unlabelled rows.
        shares: The source's.
    """

    held_out: Rows
    unlabelled: Tensor
    shares: Tensor


@dataclass(frozen=True)
class Adaptation:
    """The result of `adapt`.

    Attributes:
        new_domain: Whether the unlabelled rows are of another domain than the source's.
        shares: The labels' shares for those rows.
        basis: Where they come from: "unlabelled", "source", or "cautious" for a blend of the
            source's and even ones.
        maps: The self-trained head, whose logits include `shares`. None if it was dropped.
        reason: Why it was dropped.
        overturned: The label whose answers it failed to keep, if that was the reason.
    """

    new_domain: bool
    shares: Tensor
    basis: str
    maps: Maps | None = None
    reason: str | None = None
    overturned: int | None = None


def adapt(
    recipe: HeadRecipe, source: Rows, unlabelled: Tensor, domains: Tensor, current: CurrentHead
) -> Adaptation:
    """Self-trains a head and checks it.

    `source` and `unlabelled` hold standardised features. `domains` numbers the domain of each
    unlabelled row.
    """
    new_domain = is_new_domain(source, unlabelled)
    if new_domain:
        dropped = Adaptation(True, cautious_shares(current.held_out, current.shares), "cautious")
    else:
        dropped = Adaptation(False, current.shares, "source")
    confidence = float(current.unlabelled.softmax(1).amax(1).mean())
    if confidence < _LEAST_CONFIDENCE:
        reason = f"the head expects only {confidence:.0%} of its guesses to be right"
        return replace(dropped, reason=reason)
    scale = anchor_scale(source, unlabelled, recipe.settled_penalty)
    problem = _Problem(recipe, source, unlabelled, domains, current, scale)
    if new_domain:
        return _in_a_new_domain(problem, dropped)
    return _in_the_same_domain(problem, dropped)


@dataclass(frozen=True)
class _Problem:
    recipe: HeadRecipe
    source: Rows
    unlabelled: Tensor
    domains: Tensor
    current: CurrentHead
    scale: float  # of the anchors

    def ridge_with_guesses(self, rows: Rows) -> Ridge:
        penalty = self.recipe.settled_penalty
        return with_guesses(rows, self.unlabelled, self.domains, penalty, self.scale)[1]

    def self_trained(self, rows: Rows) -> Linear:
        """As `HeadRecipe.self_train`, but with no DI map, which would be slow to fit many times."""
        head = self.ridge_with_guesses(rows).solve(self.recipe.settled_penalty)
        return head.then(adapt_scores(head(rows.features), rows, head(self.unlabelled), self.scale))


def _in_the_same_domain(problem: _Problem, dropped: Adaptation) -> Adaptation:
    """The source's rows stand for the unlabelled ones, so they can judge the self-training."""
    current = problem.current
    changed = changed_shares(current.unlabelled, current.shares, current.held_out.effective_rows)
    if changed is not None:
        dropped = replace(dropped, shares=changed, basis="unlabelled")

    penalty = problem.recipe.settled_penalty
    folds = CrossValidation(problem.source, problem.recipe.seed, by_domain=False)
    plain = folds.run(lambda _, ridge: ridge.solve(penalty))
    trained = folds.run(lambda rows, _: problem.ridge_with_guesses(rows).solve(penalty))
    if trained.score <= plain.score + plain.error / 2:
        return replace(dropped, reason="it is no better on the source's held-out rows")
    maps = plain_maps(problem.ridge_with_guesses(problem.source), penalty)
    head, _ = calibrated(maps.head, replace(folds.rows, features=trained.logits), dropped.shares)
    return replace(dropped, maps=replace(maps, head=head))


def _in_a_new_domain(problem: _Problem, dropped: Adaptation) -> Adaptation:
    """No labelled row is of this domain, so the checks look for the two ways to go wrong."""
    unlabelled = problem.unlabelled
    maps = problem.recipe.self_train(problem.source, unlabelled, problem.domains)
    logits = maps(unlabelled)

    # Texts that hold the labels form their clusters wherever the anchors are. Others form one
    # cloud, which anchors at the source's full spread push into a single label.
    strict = replace(problem, scale=1.0).self_trained(problem.source)(unlabelled)
    kept = _answers_kept(problem.current, logits).minimum(_answers_kept(problem.current, strict))
    if kept.min() < _LEAST_KEPT:
        reason = f"it would keep only {kept.min():.0%} of the head's sure answers"
        return replace(dropped, reason=reason, overturned=int(kept.argmin()))

    penalty = problem.recipe.settled_penalty
    folds = CrossValidation(problem.source, problem.recipe.seed, by_domain=False)
    plain = _centred(folds.run(lambda _, ridge: ridge.solve(penalty)), folds.rows)
    trained = _centred(folds.run(lambda rows, _: problem.self_trained(rows)), folds.rows)
    loss = _accuracy(plain) - _accuracy(trained)
    if loss > _MOST_SOURCE_LOSS:
        reason = f"it would tell the source's labels apart {100 * loss:.0f} points less well"
        return replace(dropped, reason=reason)

    # The mixture is fitted to the head's own guesses, so its probabilities are too sure.
    even = torch.full_like(dropped.shares, 1 / len(dropped.shares))
    factor = float(class_scaling(trained, even, from_logits=False).factor)
    maps = replace(maps, head=maps.head.scaled(factor))
    return Adaptation(True, _shares_of(maps(unlabelled)), "unlabelled", maps)


def _shares_of(logits: Tensor) -> Tensor:
    counts = logits.softmax(1).sum(0) + 1
    return counts / counts.sum()


def _answers_kept(current: CurrentHead, logits: Tensor) -> Tensor:
    """Returns, for each label, the share of the balanced head's answers that the new `logits` keep.

    An answer counts by its lead in probability. Other label shares, or a real shift, change the
    unsure answers. On off-topic text, or where a label collapses, the sure ones go too.
    """
    answers = logits.argmax(1)
    shares = _shares_of(logits)
    classes = len(shares)
    before, leads = _answers_and_leads(current.unlabelled)
    given = before.bincount(leads, classes)
    kept = before.bincount(leads * (answers == before), classes)

    # Where a label is scarce, many of its answers are mistakes, and are rightly overturned.
    held_out = current.held_out
    said, held_out_leads = _answers_and_leads(held_out.features)
    mistakes = held_out.weights_at(shares) * held_out_leads * (said != held_out.labels)
    expected = len(answers) * said.bincount(mistakes, classes)
    # A label that is rare in the source too gets less leeway, or it could vanish altogether.
    leeway = (classes * current.shares).clamp_max(1) * expected
    return (kept + _FEW_ROWS) / ((given - leeway).clamp_min(0) + _FEW_ROWS)


def _answers_and_leads(evidence: Tensor) -> tuple[Tensor, Tensor]:
    chances, labels = evidence.softmax(1).topk(2)
    return labels[:, 0], chances[:, 0] - chances[:, 1]


def _centred(trial: Trial, rows: Rows) -> Rows:
    """Removes the mean score, which a real shift or other shares would move for every row."""
    return replace(rows, features=trial.logits - rows.weights @ trial.logits)


def _accuracy(scored: Rows) -> float:
    return float(scored.weights @ (scored.features.argmax(1) == scored.labels).double())
