"""Refuses a training that cannot work, and gives notice of settings that do nothing."""

from arpo.errors import ConfigError, ConfigWarning, notify, require
from arpo.optim import ProcessGroup
from arpo.training._prior import chosen_shares
from arpo.training._stage import StageContext
from arpo.training._stages.self_training import SelfTraining

_FEWEST_ROWS_FOR_TERMS = 4


def check_training(context: StageContext, *, has_operators: bool, has_terms: bool) -> None:
    """`has_terms` says whether there are disentanglement terms."""
    model = context.model
    args = context.args
    require(
        list(context.corpora) == list(model.tasks),
        f"Pass a corpus for each of {list(model.tasks)}.",
    )
    ProcessGroup().require_even_shares(args.batch_size)
    for task, corpus in context.corpora.items():
        labels = model.tasks[task].labels
        require(
            corpus.labels == list(labels) or not labels,
            f"The model has the labels {labels}, and the corpus {corpus.labels}.",
        )
        if corpus.is_zero_shot and (context.steps or task not in model.tasks_with_readouts):
            raise ConfigError(
                "A model from data.label_names alone is a closed-form head, with no tuning. "
                "Pass a source, or leave method, train.steps and task.label_words unset."
            )
    chosen_shares(model, context.corpora, args)  # which raises if they do not fit the labels

    has_tuning = len(model.trained_parameters()) > len(model.head_parameters)
    trains_head = context.steps and model.head_parameters
    if not (has_tuning or model.readouts or trains_head):
        raise ConfigError(
            "Nothing would be learnt. Only classification with no label words, and regression, "
            "have a closed-form head (head.closed_form). Choose another method, such as lora."
        )
    if has_terms and args.batch_size < _FEWEST_ROWS_FOR_TERMS:
        raise ConfigError(
            "The disentanglement terms compare rows, so train.batch_size must be "
            f"{_FEWEST_ROWS_FOR_TERMS} or more, got {args.batch_size}."
        )
    for stage in context.stages:
        if stage.replaces_task_loss and (has_operators or has_terms):
            raise ConfigError(
                f"{type(stage).__name__} replaces the task's loss, so it takes no operator or "
                "loss term."
            )


def require_fitted_heads(context: StageContext) -> None:
    """Call it after the stages that precede the tuning."""
    for readout in context.model.readouts.values():
        if not readout.get_parameter("weight").any():
            raise ConfigError(
                "The model has a closed-form head, and no stage has fitted it. Add "
                "ClosedFormHead() to the stages, or build the model with closed_form_head=False."
            )


def give_notices(context: StageContext, *, has_terms: bool) -> None:
    model = context.model
    has_self_training = any(stage.name == SelfTraining.name for stage in context.stages)
    a_stage_adapts = any(stage.reads_unlabelled for stage in context.stages)
    for task, corpus in context.corpora.items():
        model.tasks[task].notify_of_cuts([*corpus.train, *corpus.validation, *corpus.target])
        if has_terms and len(corpus.domains) == 1:
            notify(
                "The source has one domain, so the terms that compare domains are left out. "
                "data.unlabelled or data.pseudo_domains would give them more.",
                ConfigWarning,
            )
        self_trains = has_self_training and task in model.tasks_with_readouts and corpus.has_classes
        if corpus.unlabelled and not (self_trains or a_stage_adapts or has_terms):
            notify(
                "data.unlabelled is unused. It serves head.self_training, in classification from "
                "a closed-form head, and any term with a weight, as in loss.invariant=0.1.",
                ConfigWarning,
            )
