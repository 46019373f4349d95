"""What is measured: each method, with its settings and seeds."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.suite import rivals
from benchmarks.suite.settings import SHORTCUTS, SUITE

FEW_SHOT = ("emotions_8shot", "news_8shot", "intents_5shot")
TUNED = ("questions", "emotions", "rare_label", "finance")
ATTACKED = ("questions", "emotions")
WITH_DOMAINS = tuple(SHORTCUTS)
BUDGETED = ("emotions_8shot", "news_8shot", "intents_5shot", "multi_label", "questions", "german")
HEAD = {"train.steps": 0}


class Row(NamedTuple):
    """`method` is a rival's function, or keys of `arpo fit`."""

    method: Callable | dict
    settings: tuple[str, ...]
    seeds: tuple[int, ...] = (0, 1, 2)
    attacked: tuple[str, ...] = ()  # the settings on which it also faces the word attacks
    times_the_default: float = 0  # its `search.budget`


ROWS = {
    "default": Row({}, (*SUITE, *SHORTCUTS), attacked=ATTACKED),
    "attack": Row({"strategy.operators.fgsm": 0.02}, ATTACKED, attacked=ATTACKED),
    "RTE": Row({}, ("rte",), (0,)),
    "terms while tuning": Row(
        {"loss.invariant": 0.1, "loss.conditional": 0.025}, WITH_DOMAINS, (0,)
    ),
    "no tuning": Row(HEAD, SUITE, (0,)),
    "no names": Row(HEAD | {"head.names": False}, SUITE, (0,)),
    "no refit": Row(HEAD | {"head.refit": False}, SUITE, (0,)),
    "128 tokens": Row(HEAD | {"data.max_length": 128, "data.both_ends": False}, SUITE, (0,)),
    "logistic regression": Row(rivals.logistic_regression, (*SUITE, "rte")),
    "group-balanced": Row(
        functools.partial(rivals.logistic_regression, balance_groups=True), WITH_DOMAINS
    ),
    "SetFit": Row(rivals.setfit, FEW_SHOT, (0,)),
    "fine-tuning": Row(rivals.fine_tuning, TUNED, (0,)),
    "budget": Row({}, BUDGETED, (0,), times_the_default=5),
}
