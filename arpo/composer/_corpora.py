"""Reads the rows of each task that a config names."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from arpo.composer._fit_schema import task_configs
from arpo.composer._schema import Config
from arpo.data._corpus import Corpus, read_corpus
from arpo.data._pseudo_domains import clustered
from arpo.data._table import ReadOptions
from arpo.errors import ConfigError
from arpo.tasks import tasks


def read_options(config: Config) -> ReadOptions:
    data = config.data
    return ReadOptions(
        tuple(data.text),
        data.label,
        data.domain,
        data.header,
        data.delimiter,
        data.encoding,
        data.section,
        None if data.no_label is None else tuple(data.no_label),
        None if config.task.name is None else _task_class(config.task.name).layout,
        data.quoting,
        data.multi_label,
    )


def read_corpora(config: Config, objects: Mapping[str, Any]) -> dict[str, Corpus]:
    """`objects` holds any rows that were given in memory."""
    return {
        name: _corpus(own, objects, "" if name not in config.tasks else f"tasks.{name}.")
        for name, own in task_configs(config).items()
    }


def task_records(config: Config, corpora: Mapping[str, Corpus]) -> dict[str, dict[str, Any]]:
    """What the manifest says of each task."""
    records = {}
    for name, own in task_configs(config).items():
        corpus = corpora[name]
        task = own.task.name or corpus.layout
        tasks.check_options(
            task, [*own.task.options, *(["label_words"] * bool(own.task.label_words))]
        )
        facts = _task_class(task).facts(corpus.train, corpus.labels)
        records[name] = {
            "task": task,
            "facts": facts,
            "pairs": corpus.has_pairs,
            "domains": corpus.domains,
            "readings": [asdict(reading) for reading in corpus.readings],
        }
    return records


def _task_class(name: str) -> Any:
    return tasks.get(name)


def _corpus(config: Config, objects: Mapping[str, Any], prefix: str) -> Corpus:
    data = config.data
    if not data.source:
        advice = (
            f"Set {prefix}data.source." if prefix else "Pass --source FILE, or set data.source."
        )
        raise ConfigError(f"There is nothing to train on. {advice}")
    source, target, unlabelled = (
        objects.get(f"{prefix}data.{role}", getattr(data, role))
        for role in ("source", "target", "unlabelled")
    )
    corpus = read_corpus(
        source,
        target,
        read_options(config),
        unlabelled=unlabelled,
        as_targets=data.hold_out,
        validation=data.validation,
        holdout=config.search.holdout if config.search.trials else 0.0,
        template=data.template,
        seed=config.seed,
    )
    if data.shots:
        corpus = corpus.with_shots(data.shots, config.seed)
    if data.pseudo_domains > 1:
        corpus = replace(corpus, train=clustered(corpus.train, data.pseudo_domains, config.seed))
    return corpus
