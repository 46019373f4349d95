"""`load`, and the model that it gives."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.data import RowReader
from arpo.errors import ExportError, RunError, require, unknown
from arpo.evaluation import Predictor, Scoring, probe_model, with_target
from arpo.inference._answers import answer_records, write_answers
from arpo.inference._export.folder import write_export
from arpo.inference._outputs import mark_as_ours, require_replaceable
from arpo.inference._storage import load_model
from arpo.models import PromptedModel
from arpo.runs import RunFolder, stored_suite
from arpo.spelling import Respeller
from arpo.tasks import Classification, completed_shares
from arpo.types import Example, Progress, no_progress

File = str | os.PathLike[str]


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
    trained = TrainedModel(model, task, suite=stored_suite(folder))
    trained._folder = folder.path.absolute()
    return trained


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

    _shares: list[float] | None = None  # in place of the run's
    _folder: Path | None = None  # the run that it was loaded from

    def __init__(
        self, model: PromptedModel, task: str | None = None, *, suite: str | None = None
    ) -> None:
        self.model = model
        self._name = task or next(iter(model.tasks))
        self._suite = suite or Scoring.suite

    @property
    def labels(self) -> list[str]:
        """As the training file spells them, in the order of `predict_proba`'s columns."""
        return list(self._predictor.task.labels)

    @property
    def respeller(self) -> Respeller | None:
        """What respells each text before the model reads it, if anything does."""
        return self._predictor.respeller

    @property
    def shares(self) -> dict[str, float] | None:
        """The labels' shares that the probabilities assume, where the model has recorded them."""
        shares = self._shares or getattr(self.model.tasks[self._name], "shares", None)
        return None if shares is None else dict(zip(self.labels, shares, strict=True))

    def with_shares(self, shares: Mapping[Any, float]) -> "TrainedModel":
        """The same model, for rows in which the labels have these shares. Nothing is trained.

        Args:
            shares: By label, as in `{"spam": 0.02}`. Labels that are left out divide the rest.
        """
        task = self.model.tasks[self._name]
        require(isinstance(task, Classification), "Shares are for a model of one label a row.")
        current = self.shares
        if current is None:
            raise RunError(
                "This run is from before label shares were recorded, so they cannot be changed. "
                "Fit it again, into a new folder."
            )
        other = copy.copy(self)
        other._shares = completed_shares(shares, self.labels, list(current.values()))
        return other

    def predict(self, texts: Any) -> list[Any]:
        """A label, list of labels, number, choice or answer for each row, as the task has it.

        Args:
            texts: A list of rows, or anything that `fit` reads: a file, a data frame, a
                `datasets.Dataset` and so on. A row is a text, a pair such as (question, passage),
                (question, choices), or an `Example`.
        """
        return self._predictor.predict(self._rows(texts))

    def predict_proba(self, texts: Any) -> Tensor:
        """(rows, labels). Each row sums to 1, unless the task gives several labels."""
        predictor = self._predictor
        kind = self.model.specs[self._name].task
        require(bool(self.labels), f"A {kind} run has no labels. Call predict.")
        return predictor.task.probabilities(predictor.logits(self._rows(texts)))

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
            overwrite: Lets `out` replace a file that is not an unchanged table of arpo's answers.
                It never replaces `file`, or a file of the run.
            show_text: Adds the text that the model read, after any respelling, as `read` and
                `read_pair`.
            progress: Called with the name of a stage, the rows that are done, and 0 for the total.
        """
        source = Path(file).expanduser()
        target = Path(out).expanduser()
        require_replaceable(target, source, self._folder, overwrite=overwrite)
        blocks = self._reader.streamed(source, overrides)
        rows = write_answers(
            self._predictor, blocks, target, show_text=show_text, progress=progress
        )
        mark_as_ours(target)
        return rows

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
        predictor, examples = with_target(self._predictor, file, overrides)
        predictor.task.notify_of_cuts(examples)
        scores = scoring(predictor, examples, progress, "Text attacks")
        return scores | {
            "probes": probe_model(predictor, examples) if "domains" in scores else None
        }

    def export(
        self, out: File, *, format: str = "peft", int8: bool = False, check_on: Any = None
    ) -> None:
        """Writes a folder that needs no `arpo`. Raises `ExportError` where there can be none.

        Args:
            out: A new or empty folder.
            format: "peft" for an adapter, "transformers" for a whole model that `pipeline` loads,
                or "onnx" for one graph.
            int8: For "onnx": quantises the backbone's weights.
            check_on: The rows on which changed labels are counted: anything that `predict` takes.
                The default is the demo's sentences.
        """
        if self._shares is not None:
            raise ExportError("An export holds the run's own shares. Give head.shares to `fit`.")
        rows = None if check_on is None else self._reader.given(check_on)
        write_export(self.model, self._name, Path(out).expanduser(), format, int8, rows)

    @property
    def _predictor(self) -> Predictor:
        predictor = Predictor.of(self.model, self._name)
        return predictor if self._shares is None else predictor.at_shares(self._shares)

    @property
    def _reader(self) -> RowReader:
        return self.model.specs[self._name].row_reader(self.model.tasks[self._name])

    def _records(
        self, file: File, overrides: Iterable[str], *, show_text: bool = False
    ) -> Iterator[dict[str, Any]]:
        """What `arpo predict` prints."""
        blocks = self._reader.streamed(file, overrides)
        return answer_records(self._predictor, blocks, show_text=show_text)

    def _rows(self, texts: Any) -> list[Example]:
        rows = self._reader.given(texts)
        self._predictor.task.notify_of_cuts(rows)
        return rows
