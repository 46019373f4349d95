"""The corpora and the tasks that the `data` and `task` keys stand for."""

from collections.abc import Mapping
from typing import Any

from arpo.composer._fit_schema import task_configs
from arpo.composer._schema import Config
from arpo.data import READING_KEYS, Corpus, read_corpus
from arpo.errors import ConfigError
from arpo.models import TaskSpec
from arpo.runs import RunFolder, earlier_guesses
from arpo.tasks import tasks

_SOURCE_KEYS = ("source", "target", "unlabelled")


def read_corpora(config: Config, objects: Mapping[str, Any]) -> dict[str, Corpus]:
    """Reads each task's rows. `objects` has any that the caller passed in memory."""
    corpora = {}
    for name, task_config in task_configs(config).items():
        data = dict(vars(task_config.data))
        if config.out:
            for key, guess in earlier_guesses(RunFolder(config.out), name).items():
                if data[key] is None:
                    data[key] = guess
        prefix = f"tasks.{name}." if name in config.tasks else ""
        if not (data["source"] or data["label_names"]):
            advice = f"Set {prefix}" if prefix else "Pass --source FILE, or set "
            raise ConfigError(f"There is nothing to train on. {advice}data.source.")
        for key in _SOURCE_KEYS:
            data[key] = objects.get(f"{prefix}data.{key}", data[key])
        corpora[name] = _read(task_config, data)
    return corpora


def task_specs(config: Config, corpora: Mapping[str, Corpus]) -> dict[str, TaskSpec]:
    specs = {}
    for name, task_config in task_configs(config).items():
        options: dict[str, Any] = dict(task_config.task.options)
        options["max_length"] = task_config.data.max_length
        options["both_ends"] = task_config.data.both_ends
        if task_config.task.label_words:
            options["label_words"] = task_config.task.label_words
        specs[name] = TaskSpec.of(corpora[name], task_config.task.name, **options)
    return specs


def _read(config: Config, data: Mapping[str, Any]) -> Corpus:
    layout = None
    if config.task.name:
        task_class: Any = tasks.get(config.task.name)
        layout = task_class.layout
    return read_corpus(
        data["source"],
        data["target"],
        unlabelled=data["unlabelled"],
        hold_out=data["hold_out"],
        validation=data["validation"],
        test=config.search.holdout if config.search.trials else 0.0,
        separate_copies=data["separate_copies"],
        shots=data["shots"],
        pseudo_domains=data["pseudo_domains"],
        template=data["template"],
        label_names=data["label_names"],
        label_map=data["label_map"],
        label_words=config.task.label_words,
        target_template=data["target_template"],
        task=layout,
        seed=config.seed,
        **{key: data[key] for key in READING_KEYS},
    )
