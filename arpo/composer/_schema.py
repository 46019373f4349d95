"""Every config key, with its default, its meaning and its allowed range."""

import copy
from dataclasses import dataclass, field
from typing import Any

_ANY = float("inf")


def key(default: Any, about: str, within: tuple[float, float] | None = None) -> Any:
    metadata = {"about": about, "within": within}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class ModelConfig:
    name: str = key("sentence-transformers/all-MiniLM-L6-v2", "A Hugging Face encoder, or a folder")
    revision: str | None = key(None, "Its branch, tag or commit")
    tuning: str = key("split_prefix", "What is trained beside the head")
    prefix_length: int = key(20, "Prompt vectors", (1, _ANY))
    invariant_share: float = key(0.5, "The share of them that is DI", (0, 1))


@dataclass
class DataConfig:
    source: list[str] = key([], "Labelled files to train on. Each is a domain")
    target: list[str] = key([], "Labelled files that are only scored")
    text: list[str] = key([], "The text column, or the two of a pair")
    label: str | None = key(None, "The label column")
    domain: str | None = key(None, "A column that names each row's domain")
    header: bool | None = key(None, "Whether the first row names the columns")
    delimiter: str | None = key(None, "The character between cells")
    encoding: str | None = key(None, "The text encoding")
    section: str | None = key(None, "Which list to read, in a JSON file that holds several")
    no_label: list[str] | None = key(None, "Values that mark a row with no label")
    template: str = key("{text}", "Wraps each text, and is never perturbed")
    max_length: int = key(128, "Tokens kept from each row", (8, _ANY))
    validation: float = key(0.15, "The share of each source held out", (0.001, 0.9))


@dataclass
class TrainConfig:
    steps: int = key(300, "Optimiser steps in each trial", (1, _ANY))
    batch_size: int = key(16, "Rows in each step", (4, _ANY))
    lr: float = key(0.01, "The peak learning rate", (0, _ANY))
    head_lr_factor: float = key(1.0, "The head's learning rate, as a multiple of that", (0, _ANY))
    weight_decay: float = key(0.01, "AdamW's", (0, _ANY))
    warmup: float = key(0.1, "The share of the steps over which the rate rises", (0, 1))
    balanced: bool = key(True, "Draws evenly from every domain and label")


@dataclass
class LossConfig:
    invariant: float = key(0.1, "Weight: DI keeps the label and sheds the domain", (0, _ANY))
    specific: float = key(0.1, "Weight: DS keeps the domain and sheds the label", (0, _ANY))
    orthogonality: float = key(0.02, "Weight: the two parts do not overlap", (0, _ANY))
    contrastive: float = key(0.02, "Weight: DI gathers by label, and DS by domain", (0, _ANY))
    conditional: float = key(0.02, "Weight: DI and DS are independent given the label", (0, _ANY))
    pair: float = key(0.05, "Weight: perturbed rows' DS gathers by domain", (0, _ANY))
    beta_invariant: float = key(0.1, "The label's part in the invariant term", (0, _ANY))
    beta_specific: float = key(0.5, "The label's part in the specific term", (0, _ANY))
    minimize_with: str = key("hsic", "The penalty or MI estimator for dependence pushed down")
    maximize_with: str = key("hsic", "The same for dependence pushed up")
    condition_with: str = key("hsic", "The same for the conditional term")
    temperature: float = key(0.2, "Of the contrastive term", (0.01, 0.2))
    adapt_temperature: bool = key(False, "Lets the temperature follow the batches")
    quantiles: list[float] | None = key(
        None, "Pairs by these two quantiles of distance, not all pairs"
    )
    ramp: float = key(0.5, "The share of the steps over which the five terms rise", (0, 1))


@dataclass
class GateConfig:
    name: str = key("dynamic", "The policy that turns perturbation on")
    options: dict[str, Any] = key({}, "That policy's options. The search sets `threshold`")


@dataclass
class StrategyConfig:
    operators: dict[str, Any] = key(
        {"fgsm": {"strength": 0.05, "norm": "l2"}},
        "Each operator's strength, or its options. 0 is off",
    )
    alpha: float = key(1.0, "The weight of the perturbed losses", (0, _ANY))


@dataclass
class SearchConfig:
    trials: int = key(
        0, "Trainings to choose from. 0 trains once, with the default strategy", (0, _ANY)
    )
    initial: int = key(5, "Trials before the first model is fitted", (1, _ANY))
    acquisition: str = key("qlognehvi", "How the next trial is chosen")
    operators: list[str] = key(
        ["domain_swap", "phrase_swap", "char_swap", "fgsm", "pgd"],
        "Those to switch on and off, beside the default strategy's",
    )
    prefer: dict[str, float] = key(
        {}, "Weights on accuracy, robustness and cost. Without any, the knee is chosen"
    )


@dataclass
class Config:
    seed: int = key(0, "For every random choice", (0, 2**31 - 1))
    out: str | None = key(None, "The run folder")
    method: str = key("arpo", "A preset, which any other key overrides")
    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    gate: GateConfig = field(default_factory=GateConfig)
    strategy: StrategyConfig = field(default_factory=StrategyConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
