"""`TrainingArguments`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from arpo.errors import require, unknown
from arpo.optim import PRECISIONS

_LOWEST_VALUES = {
    "steps": 0,
    "lr": 0,
    "head_lr_factor": 0,
    "alpha": 0,
    "pair_weight": 0,
    "warmup": 0,
    "batch_size": 1,
    "accumulate": 1,
}
_BALANCES = ("sum", "pcgrad", "reweight")


@dataclass(frozen=True, kw_only=True)
class TrainingArguments:
    """The settings of a training. Each step minimises

        task(clean) + disentanglement + gate * alpha * (task(perturbed) + pair_weight * pair)

    Attributes:
        steps: Optimiser steps. None is three passes over the rows from a closed-form head, or
            one from scratch, from 50 steps to 2,000. It is fewer where the domain predicts the
            label.
        batch_size: Rows in each batch, over all processes.
        accumulate: Batches in each step.
        lr: The peak learning rate. None is the tuning's `learning_rate`.
        head_lr_factor: The head's learning rate, as a multiple of `lr`. None is the tuning's.
        weight_decay: AdamW's weight decay.
        warmup: The share of the steps over which the rate rises. It then falls evenly to 0.
        balanced: Weights the rows so that the domain does not predict the label.
        even_labels: With `balanced`, a batch draws evenly from every pairing of a domain and a
            label. Otherwise each label keeps its share. None is False from a closed-form head.
        start_temperature: Divides a closed-form head's evidence as the tuning starts. The head is
            sure of the rows that it was fitted on, which would leave them little to teach. None
            is 5 where a `Calibration` stage will set the scale again, and otherwise 1.
        keep_best: Ends at the state that did best on the validation rows, which may be the start.
        mixed_precision: "none", "bfloat16" or "float16". "auto" is bfloat16 on a GPU that has it.
        checkpointing: Recomputes each layer in the backward pass, to save memory.
        save_every: Seconds between checkpoints, where the training has a folder.
        alpha: The weight of the perturbed losses.
        reach: The share of a row's margin that a gradient attack may use up. None is no limit.
        pair_weight: The weight of the term that gathers perturbed rows' DS features by domain.
        ramp: The share of the steps over which the disentanglement terms rise.
        seed: For the batches, the perturbations and the stages.
        balance: How a step combines its terms' gradients. "sum" adds them. With "pcgrad", each
            first loses its part against every other. With "reweight", each is divided by the
            square root of its norm, taken before its weight. Both cost a backward pass a term.
        prior: Whether a classifier's probabilities follow the labels' shares in the source, or in
            the unlabelled rows. None is True, except in a folder that was begun without it.
        shares: The shares to follow instead, by label. Labels that are left out divide the rest.

    Example:
        >>> TrainingArguments(steps=100, lr=1e-3).batch_size
        16
    """

    steps: int | None = None
    batch_size: int = 16
    accumulate: int = 1
    lr: float | None = None
    head_lr_factor: float | None = None
    weight_decay: float = 0.01
    warmup: float = 0.1
    balanced: bool = True
    keep_best: bool = True
    mixed_precision: str = "auto"
    checkpointing: bool = False
    save_every: float = 30.0
    alpha: float = 1.0
    reach: float | None = 1.0
    pair_weight: float = 0.0
    ramp: float = 0.5
    seed: int = 0
    balance: str = "sum"
    prior: bool | None = None
    shares: Mapping[str, float] | None = None
    even_labels: bool | None = None
    start_temperature: float | None = None

    @property
    def wants_prior(self) -> bool:
        """Whether label shares are added to the evidence."""
        return self.prior is not False or bool(self.shares)

    def __post_init__(self) -> None:
        for name, least in _LOWEST_VALUES.items():
            value = getattr(self, name)
            fits = value is None or least <= value < math.inf
            require(fits, f"{name} must be {least} or more, got {value}.")
        require(self.reach is None or self.reach > 0, f"reach must be above 0, got {self.reach}.")
        require(
            self.mixed_precision in PRECISIONS,
            unknown("mixed_precision", self.mixed_precision, PRECISIONS),
        )
        require(
            self.start_temperature is None or 0 < self.start_temperature < math.inf,
            f"start_temperature must be above 0, got {self.start_temperature}.",
        )
        require(self.balance in _BALANCES, unknown("balance", self.balance, _BALANCES))
