"""`load`: the chosen model of a run."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from arpo.composer._config import parse_overrides, parse_yaml, resolve
from arpo.composer._parts import Parts, read_options
from arpo.composer._schema import Config
from arpo.data._reader import DataFile, read_file
from arpo.data._table import ReadOptions
from arpo.errors import ConfigError, DataError, InputError, RunError, require, unknown
from arpo.evaluation._classifier import Classifier
from arpo.evaluation._probes import probe_model
from arpo.evaluation._scores import embedding_scores, fixed_sample, text_scores
from arpo.evaluation._textattack import RECIPES, recipe_scores
from arpo.models._backbone import load_backbone
from arpo.runs._folder import CONFIG, MANIFEST, WEIGHTS, RunFolder
from arpo.types import Example, Progress, no_progress

Text = str | tuple[str, str]
File = str | os.PathLike[str]


def saved_config(folder: RunFolder) -> Config:
    settings = parse_yaml(folder.read_text(CONFIG), folder.path / CONFIG)
    if not isinstance(settings, dict):
        raise RunError(f"{folder.path / CONFIG} is damaged: it holds no keys.")
    return resolve(settings)[0]


def file_options(overrides: Iterable[str]) -> ReadOptions:
    """The reading options in "data.KEY=VALUE" strings."""
    settings = parse_overrides(overrides)
    allowed = [f"data.{field.name}" for field in dataclasses.fields(ReadOptions)]
    for name in settings:
        if name not in allowed:
            raise ConfigError(unknown("reading option", name, allowed))
    return read_options(resolve(settings)[0].data)


def load(path: File) -> "TrainedModel":
    """The chosen model of a run. It runs no code from the folder, and loads no pickle."""
    folder = RunFolder(path)
    manifest = folder.manifest()
    if not folder.has(WEIGHTS):
        raise RunError(
            f"{folder.path} has no model yet. Run its `arpo fit` command again to finish it."
        )
    config, weights = saved_config(folder), folder.read_weights(WEIGHTS)
    try:
        name, revision = manifest["backbone"]["name"], manifest["backbone"]["revision"]
        labels, pairs = list(manifest["labels"]), bool(manifest["pairs"])
    except (KeyError, TypeError) as error:
        raise RunError(f"{folder.path / MANIFEST} is damaged: {error!r}") from None
    parts, backbone = Parts(config, {}), load_backbone(name, revision, len(labels), config.seed)
    model = parts.model(backbone)
    model.load_trained_weights(weights)
    return TrainedModel(Classifier(model, parts.task(backbone, model, labels)), config, pairs)


class TrainedModel:
    def __init__(self, classifier: Classifier, config: Config, pairs: bool) -> None:
        self._classifier, self._config, self._pairs = classifier, config, pairs

    @property
    def labels(self) -> list[str]:
        """As the training file spells them, in the order of `predict_proba`'s columns."""
        return list(self._classifier.task.labels)

    def predict(self, texts: Iterable[Text]) -> list[str]:
        """A label for each text, or for each pair of texts if the run was trained on pairs."""
        labels = self.labels
        return [labels[index] for index in self.predict_proba(texts).argmax(-1).tolist()]

    def predict_proba(self, texts: Iterable[Text]) -> Tensor:
        """(texts, labels)."""
        require(not isinstance(texts, str), "Pass a list of texts, as in predict([text]).")
        return self._classifier.logits([self._example(text) for text in texts]).softmax(-1)

    def evaluate(
        self,
        file: File,
        overrides: Iterable[str] = (),
        *,
        attacks: Sequence[str] = (),
        sample: int = 100,
        progress: Progress = no_progress,
    ) -> dict[str, Any]:
        """Scores a labelled file, as `arpo evaluate --json` does.

        Args:
            file: Every row of it is scored clean and under the text suite.
            overrides: "data.KEY=VALUE" strings, for how to read it.
            attacks: TextAttack recipes to run too: "deepwordbug", "pruthi" or "pwws".
            sample: How many rows face embedding PGD and those recipes. 0 skips PGD.
            progress: Called with the name of a stage, how much of it is done, and its total.
        """
        require(sample >= 0, f"sample cannot be negative, got {sample}.")
        require(sample > 0 or not attacks, "An attack needs a sample of at least 1 row.")
        for name in attacks:
            require(name in RECIPES, unknown("attack", name, RECIPES))
        rows = (
            self._read(file, overrides, labelled=True).relabelled(self.labels, "the run").examples
        )
        few = fixed_sample(rows, sample)
        # The recipes come first, so that a missing extra is reported at once.
        recipes = {name: recipe_scores(self, few, name, progress) for name in attacks}
        scores = text_scores(self._classifier, rows, progress, "Text attacks")
        return scores | {
            "embedding_pgd": embedding_scores(self._classifier, few, progress) if few else None,
            "textattack": recipes,
            "probes": probe_model(self._classifier, rows)
            if len({row.domain for row in rows}) > 1
            else None,
        }

    def _read(self, file: File, overrides: Iterable[str], *, labelled: bool) -> DataFile:
        """Reads as the run did where that fits the file, and otherwise by detection alone."""
        given, trained = file_options(overrides), read_options(self._config.data)
        stated = {
            name: value
            for name, value in vars(given).items()
            if value != getattr(ReadOptions, name)
        }
        # These describe the training files themselves, and would misread another without a word.
        inherited = dataclasses.replace(
            trained, header=None, delimiter=None, encoding=None, section=None
        )
        for options in (inherited, dataclasses.replace(inherited, domain=None), given):
            try:
                data = read_file(
                    file,
                    dataclasses.replace(options, **stated),
                    labelled=labelled,
                    pairs=self._pairs,
                )
                break
            except DataError:
                if options is given:
                    raise
        rows = [
            dataclasses.replace(row, template=self._config.data.template) for row in data.examples
        ]
        self._classifier.task.notify_of_cuts(rows)
        return dataclasses.replace(data, examples=rows)

    def _example(self, text: Text) -> Example:
        if not self._pairs:
            return Example(text, template=self._config.data.template)  # type: ignore[arg-type]
        if not (isinstance(text, tuple | list) and len(text) == 2 and isinstance(text[1], str)):
            raise InputError(
                f"This run was trained on pairs, so each row needs two texts. Got {text!r}."
            )
        return Example(text[0], pair=text[1], template=self._config.data.template)
