"""The default gate, scoring and number of steps. The config takes them from here too."""

import math
from collections import defaultdict
from collections.abc import Collection

from arpo.data import Corpus, effective_rows, weighted_counts
from arpo.evaluation import Scoring
from arpo.gate import DynamicGate
from arpo.training._backbone_choice import READING_BACKBONE
from arpo.types import Example

PASSES = 3
_FEWEST_STEPS = 50
_FEWEST_FROM_SCRATCH = 300
_MOST_STEPS = 2000


def default_gate(threshold: float = 0.1, window: int = 10) -> DynamicGate:
    """The paper's threshold of 0.3, which is `DynamicGate`'s, is never reached on a hard task."""
    return DynamicGate(threshold=threshold, window=window)


def default_scoring(suite_rows: int = 60, seed: int = 0) -> Scoring:
    """The text suite makes many queries for a row, so only a sample of each domain faces it."""
    return Scoring(suite_rows=suite_rows, seed=seed)


def default_steps(
    corpora: Collection[Corpus],
    rows_per_step: int,
    *,
    has_fitted_head: bool,
    has_label_words: bool = False,
    fewest_rows: int = 0,
    backbone: str | None = None,
    passes: int = PASSES,
) -> int:
    """Returns the number of optimiser steps for a training that names none.

    Args:
        corpora: One for each task.
        rows_per_step: The batch size, times the batches in a step.
        has_fitted_head: Whether every task starts from a closed-form head.
        has_label_words: Whether every task is read by the language model's own head instead.
        fewest_rows: With fewer training rows, a closed-form head is left untuned.
        backbone: Its name.
        passes: Over the training rows, from a head that is not random.
    """
    if any(corpus.is_zero_shot for corpus in corpora):
        return 0
    rows = sum(len(corpus.train) for corpus in corpora)
    one_pass = math.ceil(rows / rows_per_step)
    if has_fitted_head:
        if rows < fewest_rows:
            return 0
    elif backbone == READING_BACKBONE:  # it comes with a trained head
        passes = 1
    elif not has_label_words:
        return max(len(corpora) * _FEWEST_FROM_SCRATCH, min(one_pass, _MOST_STEPS))

    # Where the domain predicts the label, a long training memorises the rare groups and learns the
    # shortcut. So steps are multiplied by min(1, 2 ESS / n), with ESS the effective sample size.
    share = min(1.0, *(2 * _effective_share(corpus) for corpus in corpora))
    if share < 1:
        passes = 1
    steps = max(len(corpora) * _FEWEST_STEPS, min(passes * one_pass, _MOST_STEPS))
    return math.ceil(share * steps)


def _effective_share(corpus: Corpus) -> float:
    """Returns ESS / n, once the rows' weights also make the domain and the label independent."""
    if not corpus.has_classes:
        return effective_rows(corpus.train) / len(corpus.train)
    groups: dict[tuple[str, str | None], list[Example]] = defaultdict(list)
    for row in corpus.train:
        groups[row.domain, row.label].append(row)
    domains = weighted_counts(corpus.train, lambda row: row.domain)
    labels = weighted_counts(corpus.train, lambda row: row.label)
    totals = {(domain, label): domains[domain] * labels[label] for domain, label in groups}
    squares = sum(total**2 / effective_rows(groups[group]) for group, total in totals.items())
    return sum(totals.values()) ** 2 / squares / len(corpus.train)
