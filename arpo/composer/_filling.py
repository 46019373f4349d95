"""Writes into a config what its unset keys come to, so that the stored config is complete."""

import logging
from collections.abc import Mapping
from typing import Any

from arpo.composer._schema import Config
from arpo.data import Corpus
from arpo.errors import ConfigError
from arpo.models import TaskSpec, Tuning, is_encoder_decoder, tunings
from arpo.training import default_steps, suited_backbone


def fill_from_tuning(config: Config, objects: Mapping[str, Any]) -> None:
    """Fills the learning rates, and for a built tuning its name and length."""
    model = config.model
    if "length" in model.options:
        raise ConfigError("Set model.prefix_length, and not model.options.length.")
    built = objects.get("model.tuning")
    if built is None:
        tunings.check_options(model.tuning, model.options)
    else:
        model.tuning = tunings.name_of(built) or model.tuning
        model.prefix_length = built.length or model.prefix_length
    if config.train.lr is None:
        config.train.lr = _tuning_default(config, objects, "learning_rate")
    if config.train.head_lr_factor is None:
        config.train.head_lr_factor = _tuning_default(config, objects, "head_lr_factor")


def fill_from_data(
    config: Config,
    objects: Mapping[str, Any],
    corpora: Mapping[str, Corpus],
    specs: Mapping[str, TaskSpec],
) -> None:
    """Fills the backbone and the number of steps."""
    named_model = config.model.name
    if named_model is None:
        choice = suited_backbone(corpora.values())
        config.model.name = choice.name
        logging.getLogger("arpo").info(f"The model is {choice.name}, {choice.reason}.")
    if config.train.steps is not None:
        return
    has_words = [bool(spec.options.get("label_words")) for spec in specs.values()]
    config.train.steps = _steps(config, objects, corpora, has_words)
    # An encoder-decoder gets no fitted head, so with no steps it would learn nothing.
    is_untuned = config.train.steps == 0
    if is_untuned and named_model and is_encoder_decoder(named_model, config.model.revision):
        config.train.steps = _steps(config, objects, corpora, has_words=[True])


def _steps(
    config: Config, objects: Mapping[str, Any], corpora: Mapping[str, Corpus], has_words: list[bool]
) -> int:
    """`has_words` says for each task whether it answers in label words."""
    are_read_whole = all(corpus.is_read_whole for corpus in corpora.values())
    return default_steps(
        corpora.values(),
        config.train.batch_size * config.train.accumulate,
        has_fitted_head=config.head.closed_form and are_read_whole and not any(has_words),
        has_label_words=all(has_words),
        fewest_rows=_tuning_default(config, objects, "fewest_rows"),
        backbone=config.model.name,
    )


def _tuning_default(config: Config, objects: Mapping[str, Any], name: str) -> Any:
    """A tuning that is registered as a function has the base class's defaults."""
    tuning = objects.get("model.tuning") or tunings.get(config.model.tuning)
    return getattr(tuning, name, getattr(Tuning, name))
