"""`compose`: a checked config and its data, ready to fit."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import arpo
from arpo.composer._config import (
    Settings,
    flatten,
    parse_overrides,
    read_settings,
    resolve,
    to_yaml,
)
from arpo.composer._model import saved_config
from arpo.composer._parts import Parts, read_options
from arpo.data._corpus import Corpus, read_corpus
from arpo.errors import ConfigError, RunError, notify
from arpo.models._backbone import Backbone, load_backbone
from arpo.runs._folder import CONFIG, FORMAT_VERSION, MANIFEST, METRICS, TRIALS, RunFolder
from arpo.training._experiment import Experiment
from arpo.types import Progress, no_progress


def compose(config: Settings | str | os.PathLike[str], overrides: Iterable[str] = ()) -> "Job":
    """Checks a config and reads its data. No model is loaded until `fit`.

    Args:
        config: Nested or dotted keys, or the path of a YAML file.
        overrides: "KEY=VALUE" strings, as on the command line.
    """
    return compose_layers(
        config if isinstance(config, Mapping) else read_settings(config), parse_overrides(overrides)
    )


def compose_layers(*layers: Settings) -> "Job":
    parts = Parts(*resolve(*layers))
    config, data = parts.config, parts.config.data
    parts.check_names()
    parts.record_built_tuning()
    if not data.source:
        raise ConfigError("There is nothing to train on. Pass --source FILE, or set data.source.")
    if not config.out:
        raise ConfigError("The run needs a folder. Pass --out DIR, or set out.")
    corpus = read_corpus(
        data.source,
        data.target,
        read_options(data),
        validation=data.validation,
        template=data.template,
        seed=config.seed,
    )
    return Job(parts, corpus, RunFolder(Path(config.out).expanduser()))


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, which `arpo.load` opens, and what metrics.json holds."""

    path: Path
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


class Job:
    def __init__(self, parts: Parts, corpus: Corpus, folder: RunFolder) -> None:
        self._parts, self._corpus, self._folder = parts, corpus, folder

    def fit(self, progress: Progress = no_progress) -> Run:
        """Trains, searches and scores. In a folder that holds this run already, it resumes.

        `progress` is called with the name of a stage, how much of it is done, and its total.
        """
        folder = self._folder
        self._saved_manifest()  # before the lock, whose file must not land in a stranger's folder
        with folder.locked():
            saved = self._saved_manifest()
            if folder.has(METRICS):
                notify(f"{folder.path} holds this run, finished. Nothing was trained.")
                return Run(folder.path, folder.read_json(METRICS))
            return Run(folder.path, self._experiment(saved, progress).run(progress))

    def _saved_manifest(self) -> dict[str, Any] | None:
        """The manifest of an earlier start of this same run. Anything else there is an error."""
        folder, advice = self._folder, "Choose another folder with --out, or remove this one."
        if folder.is_unused():
            return None
        if not folder.has(MANIFEST):
            raise RunError(f"{folder.path} is not empty, and is not a run. {advice}")
        manifest = folder.manifest()
        if not folder.has(CONFIG):
            return None
        old, new = (
            flatten(dataclasses.asdict(config))
            for config in (saved_config(folder), self._parts.config)
        )
        # Files are compared by their contents, so they may move.
        changed = [
            key
            for key in old | new
            if old.get(key) != new.get(key) and key not in ("out", "data.source", "data.target")
        ]
        if changed:
            details = "; ".join(
                f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in changed[:4]
            )
            raise RunError(f"{folder.path} holds a run with another config: {details}. {advice}")
        if manifest.get("data") != self._corpus.fingerprints or len(old["data.source"]) != len(
            new["data.source"]
        ):
            raise RunError(
                f"{folder.path} holds a run on other data: the files or their contents "
                f"differ. {advice}"
            )
        return manifest

    def _experiment(self, saved: dict[str, Any] | None, progress: Progress) -> Experiment:
        parts, corpus, config = self._parts, self._corpus, self._parts.config
        progress("Loading", 0, 2)
        usable = parts.usable_operators(corpus)
        progress("Loading", 1, 2)
        revision = saved["backbone"]["revision"] if saved else config.model.revision
        backbone = load_backbone(config.model.name, revision, len(corpus.labels), config.seed)
        self._give_notices(backbone)
        trials = config.search.trials if usable else 0
        if trials != config.search.trials:
            notify("There is no operator to search over, so the model is trained once.")
        if saved and self._folder.has(TRIALS) and saved["operators"] != list(usable):
            raise RunError(
                f"{self._folder.path} began with the operators {saved['operators']}, but "
                f"{list(usable)} "
                "can run now. Resume where the same extras are installed, or choose another folder."
            )
        manifest = {
            "format_version": FORMAT_VERSION,
            "arpo_version": arpo.__version__,
            "backbone": {"name": backbone.name, "revision": backbone.revision},
            "labels": corpus.labels,
            "domains": corpus.domains,
            "pairs": corpus.has_pairs,
            "operators": list(usable),
            "data": corpus.fingerprints,
        }
        self._folder.write_json(MANIFEST, manifest)
        self._folder.write(CONFIG, to_yaml(config).encode())
        progress("Loading", 2, 2)
        build_trainer = functools.partial(parts.trainer, backbone, corpus, usable)
        return Experiment(
            self._folder, corpus, build_trainer, parts.study(usable), trials, config.search.prefer
        )

    def _give_notices(self, backbone: Backbone) -> None:
        corpus, model = self._corpus, self._parts.model(backbone)
        task = self._parts.task(backbone, model, corpus.labels)
        task.notify_of_cuts([*corpus.train, *corpus.validation, *corpus.target])
        if not any(self._parts.term_weights()):
            return
        if model.tuning.split(model.tuning.prefix()) is None:
            notify("This tuning has no DI and DS parts, so the disentanglement terms are left out.")
        elif len(corpus.domains) == 1:
            notify("The source has one domain, so the terms that compare domains are left out.")
