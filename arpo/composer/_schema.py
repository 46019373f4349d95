"""Every config key, with its meaning and its allowed range.

Where a key is passed to an argument, its default is that argument's.
"""

import copy
from dataclasses import dataclass, field
from typing import Any

from arpo.composer._defaults import Default, DefaultsOf

_ANY = float("inf")
_BACKBONE = DefaultsOf("arpo.models:open_backbone")
_CALIBRATION = DefaultsOf("arpo.training:Calibration")
_CORPUS = DefaultsOf("arpo.data:read_corpus")
_DADEE = DefaultsOf("arpo.rivals:DAdEE")
_EVALUATE = DefaultsOf("arpo.training:Trainer.evaluate")
_HEAD = DefaultsOf("arpo.training:ClosedFormHead")
_INFOPROMPT = DefaultsOf("arpo.rivals:InfoPrompt")
_MODEL = DefaultsOf("arpo.models:PromptedModel")
_RUN_SCORING = DefaultsOf("arpo.training:default_scoring")
_SCORING = DefaultsOf("arpo.evaluation:Scoring")
_SEARCH = DefaultsOf("arpo.experiments:StrategySearch")
_TASK = DefaultsOf("arpo.models:TaskSpec.of")
_TERMS = DefaultsOf("arpo.losses:Disentanglement")
_TRAINING = DefaultsOf("arpo.training:TrainingArguments")
_TRANSFER = DefaultsOf("arpo.training:Transfer")
_XPROMPT = DefaultsOf("arpo.rivals:XPrompt")


def key(
    default: Any,
    about: str,
    within: tuple[float, float] | tuple[str, ...] | None = None,
    *,
    built: bool = False,
    options: str | None = None,
) -> Any:
    """Declares a key.

    Args:
        default: A value, or the `Default` of an argument.
        about: Its meaning, for the table of keys.
        within: Its range, or its allowed words.
        built: Whether Python callers may pass an object in place of a name.
        options: For a component's name, the key that holds its options. The name's own key then
            takes both too, as in `{name: hsic, kernel: laplace}`.
    """
    metadata = {"about": about, "within": within, "built": built, "options": options}
    if isinstance(default, Default):
        return field(default_factory=default.value, metadata=metadata)
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class ModelConfig:
    name: str | None = key(
        None,
        "A Hugging Face model, or a folder. null chooses one that suits the rows",
    )
    revision: str | None = key(None, "Its branch, tag or commit")
    tuning: str = key(
        _MODEL.tuning,
        "What is trained beside the head. Setting either prefix key makes it `split_prefix`",
        built=True,
        options="model.options",
    )
    options: dict[str, Any] = key({}, "That tuning's options, such as `rank`")
    prefix_length: int = key(_MODEL.prefix_length, "Prompt vectors", (1, _ANY))
    invariant_share: float = key(_MODEL.invariant_share, "The share of them that is DI", (0, 1))
    dtype: str = key(_BACKBONE.dtype, "Of the frozen weights", ("float32", "bfloat16", "float16"))
    pooling: str = key(
        _BACKBONE.pooling,
        "What a closed-form head reads: the model's own choice, the `mean` state, an encoder's "
        "`first` or a causal model's `last`",
        ("auto", "mean", "first", "last"),
    )
    input_prefix: str | None = key(None, "Words before each text. null is the model's own")
    respell: bool = key(True, "Respells unknown words before a classifier reads them")
    glossary: list[str] = key([], "Words and phrases that are never respelt, such as product names")


@dataclass
class HeadConfig:
    closed_form: bool = key(
        _MODEL.closed_form_head, "Starts the head as a ridge fit to the untuned features"
    )
    penalty: float | None = key(
        _HEAD.penalty,
        "Of that fit, in units of a feature's variance. null is searched for",
        (1e-6, _ANY),
    )
    split: bool = key(_HEAD.split, "Learns DI and DS as narrow maps, where there are two domains")
    independence: float | None = key(
        _HEAD.independence,
        "The weight that keeps the domain out of DI. null is searched for",
        (0, _ANY),
    )
    invariant_width: int | None = key(
        _HEAD.invariant_width, "DI's width. null is searched for", (1, _ANY)
    )
    search: bool = key(
        _HEAD.search, "Cross-validates those three. Without it they are 1, 0.5 and the labels"
    )
    names: bool = key(
        _HEAD.names, "Draws each class toward its name, as far as the rows bear that out"
    )
    refit: bool = key(True, "At the end, lets the head learn from the validation rows too")
    self_training: bool = key(
        True, "Adapts the head and the label shares to `data.unlabelled`, where its checks pass"
    )
    prior: bool = key(
        True, "Probabilities follow the labels' shares in the source, or in `data.unlabelled`"
    )
    shares: dict[str, float] = key(
        {},
        "The shares to follow instead, as in `head.shares.spam=0.02`. Others divide the rest",
    )
    calibrate: bool = key(True, "Fits a temperature, offsets and any thresholds to held-out rows")
    threshold: str | None = key(
        _CALIBRATION.threshold,
        "Moves a rare label's decision: `f1` to the best F1, or such as `precision:0.9`",
    )
    threshold_labels: list[str] = key([], "The labels that it is for. Without any, the rare ones")


@dataclass
class TaskConfig:
    name: str | None = key(
        None,
        "The task. Unless it is set, the first source's columns decide",
        options="task.options",
    )
    label_words: dict[str, str] = key({}, "A word for each label, in place of a trained head")
    options: dict[str, Any] = key({}, "That task's options, such as `max_new_tokens`")
    run_code: bool = key(False, "Runs generated code to score it. This is no sandbox")


@dataclass
class TransferConfig:
    run: str | None = key(None, "A run folder whose weights are the start")
    keep: str = key(_TRANSFER.keep, "Its DI slots, or all of its tuning", ("invariant", "all"))
    freeze: bool = key(_TRANSFER.freeze, "Holds the kept DI slots still")


@dataclass
class RivalConfig:
    steps: int | None = key(
        None, "Of a rival's first phase, which precedes `train.steps`. null is as many", (0, _ANY)
    )
    runs: list[str] = key([], "ATTEMPT: prompt runs to mix. Without any, one is trained a domain")
    token_share: float = key(
        _XPROMPT.token_share, "XPrompt: the share of the tokens that is pruned", (0, 0.99)
    )
    piece_share: float = key(
        _XPROMPT.piece_share, "XPrompt: that of the other tokens' pieces", (0, 0.99)
    )
    pieces: int = key(_XPROMPT.pieces, "XPrompt: pieces in a token", (1, _ANY))
    rows: int = key(_XPROMPT.rows, "XPrompt: the rows that importance is measured on", (1, _ANY))
    head_weight: float = key(
        _INFOPROMPT.head_weight, "InfoPrompt: the weight of its term on the head", (0, _ANY)
    )
    representation_weight: float = key(
        _INFOPROMPT.representation_weight, "InfoPrompt: that of its term on states", (0, _ANY)
    )
    distillation: float = key(
        _DADEE.distillation, "DAdEE: its weight, beside the adversarial term's 1", (0, _ANY)
    )
    threshold: float | None = key(
        _DADEE.threshold,
        "DAdEE: how sure an exit must be. null is chosen on the validation rows",
        (0, 1),
    )
    temperature: float = key(_DADEE.temperature, "DAdEE: that of its distillation", (0, _ANY))
    adaptation_rate: float = key(
        _DADEE.adaptation_rate, "DAdEE: the share of `train.lr` at which it adapts", (0, _ANY)
    )
    clip: float = key(
        _DADEE.clip, "DAdEE: the largest weight of a discriminator. 0 is no limit", (0, _ANY)
    )


@dataclass
class DataConfig:
    source: list[str] = key([], "Labelled files to train on. Each is a domain")
    target: list[str] = key([], "Labelled files that are only scored")
    hold_out: list[str] = key([], "Domains of the source that become targets")
    unlabelled: list[str] = key([], "Texts of the new domain, to adapt to")
    pseudo_domains: int = key(
        _CORPUS.pseudo_domains, "Clusters the training rows into this many domains", (0, 64)
    )
    shots: int = key(_CORPUS.shots, "Trains on this many rows of each label. 0 is all", (0, _ANY))
    text: list[str] = key([], "The text column, or the two of a pair")
    label: str | None = key(None, "The label column")
    domain: str | None = key(None, "A column that names each row's domain")
    header: bool | None = key(None, "Whether the first row names the columns")
    delimiter: str | None = key(None, "The character between cells, or `none`")
    quoting: str | None = key(None, "How cells are quoted: double, single, backslash or none")
    encoding: str | None = key(None, "The text encoding. `utf-8:replace` lets bad bytes pass")
    section: str | None = key(None, "Which sheet, or which list of a JSON file, to read")
    no_label: list[str] | None = key(None, "Values that mark a row with no label")
    multi_label: bool | None = key(None, "Whether a cell such as `a,b` holds several labels")
    template: str = key(_CORPUS.template, "Wraps each text, and is never perturbed")
    label_names: dict[str, str] = key(
        {},
        "What a label means, as in `data.label_names.0=billing`. With no source, the model is "
        "made from these alone",
    )
    label_map: dict[str, str] = key(
        {},
        "For targets of another task: what each label of the source counts as there, as in "
        "`data.label_map.neutral=not_entailment`",
    )
    target_template: str | None = key(
        None,
        "In place of `data.template`, for targets that are scored by `data.label_map` or by label "
        "words of their own",
    )
    max_length: int | None = key(
        _TASK.max_length, "Tokens kept from each row. null is the model's limit", (8, _ANY)
    )
    both_ends: bool = key(
        _TASK.both_ends, "A longer text keeps its start and its end, not only its start"
    )
    validation: float = key(_CORPUS.validation, "The share of each source held out", (0.001, 0.9))
    separate_copies: bool = key(
        _CORPUS.separate_copies,
        "Keeps near-copies on one side of a split, and the source's rows out of a target",
    )


@dataclass
class TrainConfig:
    steps: int | None = key(
        _TRAINING.steps,
        "Optimiser steps in each trial. null is up to three passes over the rows",
        (0, _ANY),
    )
    batch_size: int = key(_TRAINING.batch_size, "Rows in each batch, over all processes", (1, _ANY))
    accumulate: int = key(_TRAINING.accumulate, "Batches in each step", (1, _ANY))
    lr: float | None = key(
        _TRAINING.lr, "The peak learning rate. null is the tuning's own", (0, _ANY)
    )
    head_lr_factor: float | None = key(
        _TRAINING.head_lr_factor, "The head's, as a multiple of that", (0, _ANY)
    )
    weight_decay: float = key(_TRAINING.weight_decay, "AdamW's", (0, _ANY))
    warmup: float = key(
        _TRAINING.warmup, "The share of the steps over which the rate rises", (0, 1)
    )
    balanced: bool = key(
        _TRAINING.balanced, "Weights the rows so that the domain does not predict the label"
    )
    even_labels: bool | None = key(
        _TRAINING.even_labels,
        "Batches have as many rows of each label. null is false from a closed-form head",
    )
    start_temperature: float | None = key(
        _TRAINING.start_temperature,
        "Softens a closed-form head as the tuning starts. null is 5, or 1 with no calibration",
        (1e-3, _ANY),
    )
    balance: str = key(
        _TRAINING.balance,
        "How the terms' gradients combine: `sum`, `pcgrad` or `reweight`",
        ("sum", "pcgrad", "reweight"),
    )
    keep_best: bool = key(
        _TRAINING.keep_best, "Ends at the best state by validation, which may be the start"
    )
    mixed_precision: str = key(
        _TRAINING.mixed_precision,
        "Of training's products. `auto` is bfloat16 on a GPU that has it",
        ("auto", "none", "bfloat16", "float16"),
    )
    checkpointing: bool = key(
        _TRAINING.checkpointing, "Recomputes each layer in the backward pass, to save memory"
    )
    save_every: float = key(_TRAINING.save_every, "Seconds between checkpoints", (0, _ANY))
    trackers: list[str] = key([], "Accelerate's trackers, such as `tensorboard`")


@dataclass
class LossConfig:
    invariant: float = key(0.0, "Weight: DI keeps the label and sheds the domain", (0, _ANY))
    specific: float = key(0.0, "Weight: DS keeps the domain and sheds the label", (0, _ANY))
    orthogonality: float = key(0.0, "Weight: the two parts do not overlap", (0, _ANY))
    contrastive: float = key(0.0, "Weight: DI gathers by label, and DS by domain", (0, _ANY))
    conditional: float = key(0.0, "Weight: DI and DS are independent given the label", (0, _ANY))
    spectral: float = key(
        _TERMS.spectral, "Weight: neither DI nor DS collapses to a few directions", (0, _ANY)
    )
    alignment: float = key(
        _TERMS.alignment, "Weight: positive pairs lie close on the unit sphere", (0, _ANY)
    )
    uniformity: float = key(
        _TERMS.uniformity, "Weight: DI and DS each spread over that sphere", (0, _ANY)
    )
    pair: float = key(
        _TRAINING.pair_weight, "Weight: perturbed rows' DS gathers by domain", (0, _ANY)
    )
    beta_invariant: float = key(
        _TERMS.beta_invariant, "The label's part in the invariant term", (0, _ANY)
    )
    beta_specific: float = key(
        _TERMS.beta_specific, "The label's part in the specific term", (0, _ANY)
    )
    minimize_with: str = key(
        _TERMS.minimize_with,
        "The penalty or MI estimator for dependence pushed down",
        built=True,
        options="loss.minimize_options",
    )
    minimize_options: dict[str, Any] = key({}, "That measure's options, such as `kernel`")
    maximize_with: str = key(
        _TERMS.maximize_with,
        "The same for dependence pushed up",
        built=True,
        options="loss.maximize_options",
    )
    maximize_options: dict[str, Any] = key({}, "That measure's options")
    condition_with: str = key(
        _TERMS.condition_with,
        "The same for the conditional term",
        built=True,
        options="loss.condition_options",
    )
    condition_options: dict[str, Any] = key({}, "That measure's options")
    small_labels: bool = key(
        _TERMS.small_labels,
        "Labels with only 2 or 3 rows in a batch count in the terms within labels",
    )
    temperature: float = key(0.2, "Of the contrastive term", (0.01, 0.2))
    adapt_temperature: bool = key(False, "Lets the temperature follow the batches")
    temperature_variance: float | None = key(
        None,
        "Adapts it to hold the logits' variance at this, and not the number of competing rows",
        (1e-6, _ANY),
    )
    mixing: float = key(
        0.0, "The share of the hardest negatives that are mixed with a positive", (0, 1)
    )
    quantiles: list[float] | None = key(
        None, "Pairs by these two quantiles of distance, not all pairs"
    )
    ramp: float = key(
        _TRAINING.ramp, "The share of the steps over which all terms but `pair` rise", (0, 1)
    )


@dataclass
class GateConfig:
    name: str = key(
        "dynamic", "The policy that turns perturbation on", built=True, options="gate.options"
    )
    options: dict[str, Any] = key({}, "That policy's options. The search sets `threshold`")


@dataclass
class StrategyConfig:
    operators: dict[str, Any] = key(
        {"fgsm": {"strength": 0.1, "norm": "l2"}},
        "Each operator's strength, or its options. 0 is off. With `top_lora`, `fgsm` is off "
        "unless a `strategy` or `gate` key, or `search.trials`, is set",
    )
    alpha: float = key(_TRAINING.alpha, "The weight of the perturbed losses", (0, _ANY))
    reach: float | None = key(
        _TRAINING.reach,
        "The share of a row's margin that a gradient attack may use up. null is no limit",
    )


@dataclass
class SearchConfig:
    budget: float = key(
        0.0,
        "Seconds in which to search the backbone, depth, passes, rate, length and attack",
        (0, _ANY),
    )
    trials: int = key(
        0, "Trainings to choose from. 0 trains once, with the default strategy", (0, _ANY)
    )
    initial: int = key(_SEARCH.initial, "Trials before the first model is fitted", (1, _ANY))
    acquisition: str = key(
        _SEARCH.acquisition,
        "How the next trial is chosen",
        built=True,
        options="search.acquisition_options",
    )
    acquisition_options: dict[str, Any] = key({}, "That acquisition's options, such as `samples`")
    operators: list[str] = key(
        ["domain_swap", "phrase_swap", "char_swap", "fgsm", "pgd"],
        "Those to switch on and off, beside the default strategy's",
    )
    prefer: dict[str, float] = key(
        {},
        "Weights on accuracy, robustness and cost, or with a budget latency. Without any, the "
        "knee is chosen, or with a budget the most accurate",
    )
    limits: dict[str, float] = key({}, "The worst acceptable value of any of those")
    fidelity: float = key(
        _SEARCH.fidelity, "A trial's share of the steps after its gate opens", (0.01, 1)
    )
    finalists: int = key(
        _SEARCH.finalists, "The best short trials, which are then trained in full", (1, _ANY)
    )
    fork: bool = key(
        _SEARCH.fork, "Trains the steps before the gate opens once. Short trials need it"
    )
    losses: bool = key(_SEARCH.losses, "Also searches the loss's settings. Such trials cannot fork")
    holdout: float = key(
        0.1, "The share of each source kept from the search, and reported", (0, 0.5)
    )
    warm_start: str | None = key(None, "A run folder whose best strategies are tried early")
    workers: int = key(_SEARCH.workers, "Trials that run at once on Ray. 0 needs no Ray", (0, _ANY))


@dataclass
class EvaluationConfig:
    rows: int = key(2000, "The most rows of each domain that `fit` scores. 0 is all", (0, _ANY))
    sample: int = key(
        _SCORING.sample, "Rows of each target that face embedding PGD and `attacks`", (0, _ANY)
    )
    attacks: list[str] = key([], "`typo_search`, or TextAttack recipes such as `deepwordbug`")
    radii: list[float] = key(_SCORING.radii, "Of embedding PGD, as shares of the mean norm")
    suite: str = key(_SCORING.suite, "The text attacks: `text-v2`, or `text-v1` for spelling alone")
    suite_rows: int | None = key(
        _RUN_SCORING.suite_rows, "The most rows of each domain that face them. null is all"
    )
    attack_sources: bool = key(
        _EVALUATE.attack_sources, "Whether the sources face it too, or only the targets"
    )
    probes: bool = key(_EVALUATE.probes, "Whether the features are probed and plotted")
    independence_test: str | None = key(
        None,
        "Tests DI against the domain and against DS: by `permutation`, `gamma` or the `wild` "
        "bootstrap",
        ("permutation", "gamma", "wild"),
    )
    baseline: bool = key(
        _EVALUATE.baseline, "Whether the closed-form head on the frozen model is scored too"
    )


@dataclass
class Config:
    seed: int = key(_TRAINING.seed, "For every random choice", (0, 2**31 - 1))
    out: str | None = key(None, "The run folder")
    device: str | None = key(None, "Such as `cpu` or `cuda:1`. null is the accelerator, if any")
    method: str = key("arpo", "A preset, which any other key overrides")
    model: ModelConfig = field(default_factory=ModelConfig)
    head: HeadConfig = field(default_factory=HeadConfig)
    data: DataConfig = field(default_factory=DataConfig)
    task: TaskConfig = field(default_factory=TaskConfig)
    tasks: dict[str, Any] = key({}, "More tasks by name, each with `data.*` and `task.*` keys")
    transfer: TransferConfig = field(default_factory=TransferConfig)
    rival: RivalConfig = field(default_factory=RivalConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    gate: GateConfig = field(default_factory=GateConfig)
    strategy: StrategyConfig = field(default_factory=StrategyConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
