"""`load`: the chosen model of a run."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from arpo.composer._assembly import Assembly
from arpo.composer._claim import saved_config
from arpo.composer._export import write_adapter
from arpo.composer._fit_schema import FIT, task_configs
from arpo.composer._new_rows import NewRows
from arpo.errors import ExportError, RunError, require, unknown
from arpo.evaluation._predictor import Predictor
from arpo.evaluation._probes import probe_model
from arpo.evaluation._scoring import Scoring
from arpo.models._backbone import reopen_backbone
from arpo.runs._folder import MANIFEST, METRICS, RESPELLING, WEIGHTS, RunFolder
from arpo.spelling import Respeller
from arpo.types import Progress, no_progress

File = str | os.PathLike[str]


def load(path: File, *, task: str | None = None, run_code: bool = False) -> "TrainedModel":
    """The chosen model of a run. It runs no code from the folder, and loads no pickle.

    Args:
        path: The run folder.
        task: Which task, in a run of several. The default is the first.
        run_code: Lets `evaluate` run generated code, whatever the run's config says.
    """
    folder = RunFolder(path)
    manifest = folder.manifest()
    if manifest.get("kind") == "distill":
        raise RunError(f"{folder.path} holds an image model. Open it with arpo.load_student.")
    if not folder.has(WEIGHTS):
        raise RunError(
            f"{folder.path} has no model yet. Run its `arpo fit` command again to finish it."
        )
    config, weights = saved_config(folder, FIT), folder.read_weights(WEIGHTS)
    config.task.run_code = run_code
    try:
        records = manifest["tasks"]
        name = next(iter(records)) if task is None else task
        if name not in records:
            raise RunError(f"{folder.path}: {unknown('task', name, records)}")
        assembly = Assembly(config, reopen_backbone(manifest["backbone"]), records)
        metrics = folder.read_json(METRICS) if folder.has(METRICS) else {}
        searched = metrics["strategy"]["settings"] if metrics else {}
        own, pairs = task_configs(config)[name], records[name]["pairs"]
        layout = assembly.tasks[name].layout
    except (KeyError, TypeError, StopIteration) as error:
        raise RunError(f"{folder.path / MANIFEST} is damaged: {error!r}") from None
    model = assembly.model(searched.get("invariant_share"))
    model.load_trained_weights(weights)
    predictor = replace(
        assembly.predictors(model)[name], respeller=_respeller(folder, name, metrics)
    )
    return TrainedModel(predictor, NewRows(own, layout, pairs, records[name]), records[name])


def _respeller(folder: RunFolder, task: str, metrics: Mapping[str, Any]) -> Respeller | None:
    """A file that the metrics call for must be there."""
    record = metrics.get("stages", {}).get(task, {}).get("respelling")
    if not (folder.has(RESPELLING) or (record and record["used"])):
        return None
    match folder.read_json(RESPELLING):
        case dict(tasks) if task not in tasks:
            return None
        case dict(tasks) if isinstance(tasks[task], dict):
            return Respeller(tasks[task])
    raise RunError(f"{folder.path / RESPELLING} is damaged: it holds no list of words.")


class TrainedModel:
    def __init__(self, predictor: Predictor, rows: NewRows, record: Mapping[str, Any]) -> None:
        self._predictor, self._rows, self._record = predictor, rows, record

    @property
    def labels(self) -> list[str]:
        """As the training file spells them, in the order of `predict_proba`'s columns."""
        return list(self._predictor.task.labels)

    @property
    def respeller(self) -> Respeller | None:
        """What respells each text before the model reads it, if anything does."""
        return self._predictor.respeller

    def predict(self, texts: Iterable[Any]) -> list[Any]:
        """A label, number, choice, answer or list of completions for each row, as the task has it.

        A row is a text, or a pair of them, such as (question, passage). For multiple choice it is
        (question, choices). It may also be an `Example`.
        """
        return self._predictor.predict(self._rows.given(texts))

    def predict_proba(self, texts: Iterable[Any]) -> Tensor:
        """(texts, labels), for classification."""
        require(bool(self.labels), f"A {self._record['task']} run has no labels. Call predict.")
        return self._predictor.logits(self._rows.given(texts)).softmax(-1)

    def evaluate(
        self,
        file: Any,
        overrides: Iterable[str] = (),
        *,
        attacks: Sequence[str] = (),
        sample: int = 100,
        rows: int = 0,
        suite: str | None = None,
        progress: Progress = no_progress,
    ) -> dict[str, Any]:
        """Scores labelled rows, as `arpo evaluate --json` does.

        Args:
            file: A path, or rows in memory. They are scored clean and under the text suite.
            overrides: "data.KEY=VALUE" strings, for how to read it.
            attacks: TextAttack recipes to run too: "deepwordbug", "pruthi" or "pwws".
            sample: How many rows face embedding PGD and those recipes. 0 skips PGD.
            rows: Scores a fixed sample of this many rows. 0 scores all.
            suite: "text-v2" or "text-v1". The default is the run's own.
            progress: Called with the name of a stage, how much of it is done, and its total.
        """
        scoring = Scoring(rows, sample, attacks, suite=suite or self._rows.config.evaluation.suite)
        predictor = self._predictor.remembering()
        examples = self._rows.labelled(file, overrides, self.labels)
        predictor.task.notify_of_cuts(examples)
        several = len({row.domain for row in examples}) > 1
        scores = scoring(predictor, examples, progress, "Text attacks")
        return scores | {"probes": probe_model(predictor, examples) if several else None}

    def export(self, out: File, *, format: str = "peft") -> None:
        """Writes an adapter that stock PEFT loads. Raises `ExportError` where there can be none."""
        if format != "peft":
            raise ExportError(unknown("format", format, ["peft"]))
        write_adapter(self._predictor, self._rows, self._record, Path(out).expanduser())

    def _predict_file(self, file: File, overrides: Iterable[str]) -> Iterator[dict[str, Any]]:
        predictor, labels = self._predictor, self.labels
        for rows in self._rows.streamed(file, overrides, predictor.task.notify_of_cuts):
            answers: list[dict[str, Any]]
            if labels:
                answers = [
                    {
                        "label": labels[shares.index(max(shares))],
                        "probabilities": {
                            k: round(p, 6) for k, p in zip(labels, shares, strict=True)
                        },
                    }
                    for shares in predictor.logits(rows).softmax(-1).tolist()
                ]
            else:
                answers = [{"prediction": answer} for answer in predictor.predict(rows)]
            for row, answer in zip(rows, answers, strict=True):
                yield answer | {"text": row.text} | ({} if row.pair is None else {"pair": row.pair})
