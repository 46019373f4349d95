"""`load`, and the model that it gives."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.data import RowReader, Table, table_writer
from arpo.errors import DataError, RunError, require, unknown
from arpo.evaluation import Predictor, Scoring, probe_model
from arpo.inference._export.folder import write_export
from arpo.inference._storage import load_model
from arpo.models import PromptedModel
from arpo.runs import CONFIG, RunFolder
from arpo.spelling import Respeller
from arpo.types import Example, Progress, no_progress

File = str | os.PathLike[str]
_CHUNK_ROWS = 512


def load(
    path: File,
    *,
    task: str | None = None,
    run_code: bool = False,
    device: str | torch.device | None = None,
) -> "TrainedModel":
    """The chosen model of a run. It runs no code from the folder, and loads no pickle.

    Args:
        path: The run folder.
        task: Which task, in a run of several. The default is the first.
        run_code: Lets `evaluate` run generated code, whatever the run's config says.
        device: Such as "cpu" or "cuda:1". The default is the accelerator, if there is one.

    Example:
        >>> arpo.load("runs/reviews").predict(["plot cast script was great"])
        ['Good']
    """
    folder = RunFolder(path)
    model = load_model(folder, run_code=run_code, device=device)
    if task is not None and task not in model.tasks:
        raise RunError(f"{folder.path}: {unknown('task', task, model.tasks)}")
    # A run whose config names no suite was scored when there was only the first.
    suite = (
        folder.stored_config()["evaluation"].get("suite", "text-v1") if folder.has(CONFIG) else None
    )
    return TrainedModel(model, task, suite=suite)


class TrainedModel:
    """One task of a trained `PromptedModel`, for use on new rows. `arpo.load` gives one.

    Args:
        model: Such as a trainer's.
        task: Its name. The default is the first.
        suite: The text suite that `evaluate` uses by default.

    Example:
        >>> Trainer(model, corpus, TrainingArguments(steps=0)).train()
        >>> TrainedModel(model).predict_proba(["Broke after a week."]).shape
        torch.Size([1, 2])
    """

    def __init__(
        self, model: PromptedModel, task: str | None = None, *, suite: str | None = None
    ) -> None:
        self.model, self._name = model, task or next(iter(model.tasks))
        self._suite = suite or Scoring.suite

    @property
    def labels(self) -> list[str]:
        """As the training file spells them, in the order of `predict_proba`'s columns."""
        return list(self._predictor.task.labels)

    @property
    def respeller(self) -> Respeller | None:
        """What respells each text before the model reads it, if anything does."""
        return self._predictor.respeller

    def predict(self, texts: Any) -> list[Any]:
        """A label, list of labels, number, choice or answer for each row, as the task has it.

        Args:
            texts: A list of rows, or anything that `fit` reads: a file, a data frame, a
                `datasets.Dataset` and so on. A row is a text, a pair such as (question, passage),
                (question, choices), or an `Example`.
        """
        return self._predictor.predict(self._reader.given(texts))

    def predict_proba(self, texts: Any) -> Tensor:
        """(rows, labels). Each row sums to 1, unless the task gives several labels."""
        predictor, kind = self._predictor, self.model.specs[self._name].task
        require(bool(self.labels), f"A {kind} run has no labels. Call predict.")
        return predictor.task.probabilities(predictor.logits(self._reader.given(texts)))

    def predict_file(
        self,
        file: File,
        out: File,
        overrides: Iterable[str] = (),
        *,
        overwrite: bool = False,
        show_text: bool = False,
        progress: Progress = no_progress,
    ) -> int:
        """Writes the file's own columns with each row's answer added, and returns how many rows.

        Args:
            file: It is read a block at a time.
            out: Ends in .csv, .tsv, .xlsx, .parquet or .jsonl.
            overrides: "data.KEY=VALUE" strings, for how to read `file`.
            progress: Called with the name of a stage, the rows that are done, and 0 for the total.
        """
        source, target, done = Path(file).expanduser(), Path(out).expanduser(), 0
        if target.exists() and source.exists() and target.samefile(source):
            raise DataError(
                f"{target} is the file that is being read. Write the answers to another."
            )
        with table_writer(target) as write:
            for table, _, answers in self._answered(file, overrides):
                added = [_cells(answer) for answer in answers]
                rows = [[*row, *own.values()] for row, own in zip(table.rows, added, strict=True)]
                write(_distinct([*table.names, *added[0]]), rows)
                progress("Predicting", done := done + len(rows), 0)
        return done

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
            attacks: More to run: "typo_search", or TextAttack's "deepwordbug", "pruthi" or "pwws".
            sample: How many rows face embedding PGD and those attacks. 0 skips PGD.
            rows: Scores a fixed sample of this many rows. 0 scores all.
            suite: "text-v2" or "text-v1". The default is the run's own.
            progress: Called with the name of a stage, how much of it is done, and its total.
        """
        scoring = Scoring(rows, sample, attacks, suite=suite or self._suite)
        predictor, examples = self._predictor.remembering(), self._reader.labelled(file, overrides)
        predictor.task.notify_of_cuts(examples)
        scores = scoring(predictor, examples, progress, "Text attacks")
        return scores | {
            "probes": probe_model(predictor, examples) if "domains" in scores else None
        }

    def export(self, out: File, *, format: str = "peft", int8: bool = False) -> None:
        """Writes a folder that needs no `arpo`. Raises `ExportError` where there can be none.

        Args:
            out: A new or empty folder.
            format: "peft" for an adapter, "transformers" for a whole model that `pipeline` loads,
                or "onnx" for one graph.
            int8: For "onnx": quantises the backbone's weights.
        """
        write_export(self.model, self._name, Path(out).expanduser(), format, int8)

    @property
    def _predictor(self) -> Predictor:
        return Predictor.of(self.model, self._name)

    @property
    def _reader(self) -> RowReader:
        return self.model.specs[self._name].row_reader(self.model.tasks[self._name])

    def _records(
        self, file: File, overrides: Iterable[str], *, show_text: bool = False
    ) -> Iterator[dict[str, Any]]:
        """What `arpo predict` prints."""
        for _, rows, answers in self._answered(file, overrides):
            for row, answer in zip(rows, answers, strict=True):
                yield answer | {"text": row.text} | ({} if row.pair is None else {"pair": row.pair})

    def _answered(
        self, file: File, overrides: Iterable[str]
    ) -> Iterator[tuple[Table, list[Example], list[dict[str, Any]]]]:
        for block, (table, rows) in enumerate(self._reader.streamed(file, overrides)):
            if not block:
                self._predictor.task.notify_of_cuts(rows)
            for at in range(0, len(rows), _CHUNK_ROWS):
                own = rows[at : at + _CHUNK_ROWS]
                yield table.only(range(at, at + len(own))), own, self._answers(own)

    def _answers(self, rows: list[Example]) -> list[dict[str, Any]]:
        predictor, labels = self._predictor, self.labels
        if not labels:
            return [{"prediction": answer} for answer in predictor.predict(rows)]
        task, logits = predictor.task, predictor.logits(rows)
        return [
            {
                "labels" if isinstance(said, list) else "label": said,
                "probabilities": {k: round(p, 6) for k, p in zip(labels, chances, strict=True)},
            }
            for said, chances in zip(
                task.decode(logits), task.probabilities(logits).tolist(), strict=True
            )
        ]


def _cells(answer: dict[str, Any]) -> dict[str, Any]:
    match answer:
        case {"label": label, "probabilities": chances}:
            return {"label": label, "probability": chances[label]}
        case {"labels": labels, "probabilities": chances}:
            return {"labels": "; ".join(labels)} | {
                f"probability_{k}": p for k, p in chances.items()
            }
        case {"prediction": list(completions)}:
            return {f"prediction_{number}": own for number, own in enumerate(completions, 1)}
    return answer


def _distinct(names: Sequence[str]) -> list[str]:
    """An answer never takes the place of a column of the input, such as its true label."""
    taken: list[str] = []
    for name in names:
        while name.casefold() in map(str.casefold, taken):
            name = f"predicted_{name}" if name.isalpha() else f"{name}_"
        taken.append(name)
    return taken
