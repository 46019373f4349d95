"""`load`, and the model that it gives."""

import copy
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arpo.data import RowReader, check_table_format
from arpo.errors import ExportError, RunError, require, unknown
from arpo.evaluation import Predictor, Scoring, probe_model, with_target
from arpo.inference._answers import answer_records, write_answers
from arpo.inference._check import add_rows, rows_to_label, write_rows_to_label
from arpo.inference._export.folder import write_export
from arpo.inference._storage import load_model
from arpo.models import PromptedModel
from arpo.report import check_drift_page, write_check
from arpo.runs import RunFolder, check_table_output, mark_as_ours, stored_suite
from arpo.spelling import Respeller
from arpo.tasks import Classification, completed_shares
from arpo.trust import Decider, Limits, Traffic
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
        return list(self.predictor.task.labels)

    @property
    def respeller(self) -> Respeller | None:
        """What respells each text before the model reads it, if anything does."""
        return self.predictor.respeller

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
        return self.predictor.predict(self._rows(texts))

    def predict_proba(self, texts: Any) -> Tensor:
        """(rows, labels). Each row sums to 1, unless the task gives several labels."""
        predictor = self.predictor
        kind = self.model.specs[self._name].task
        require(bool(self.labels), f"A {kind} run has no labels. Call predict.")
        return predictor.task.probabilities(predictor.logits(self._rows(texts)))

    def decide(self, texts: Any, accuracy: float = 0.95) -> list[Any]:
        """Returns each row's answer, or None where a person should look.

        Those are the rows that the model is unsure of, and those unlike the training rows.

        Args:
            texts: Anything that `predict` takes.
            accuracy: The share of the answers that is to be right, on rows like the training rows.

        Example:
            >>> arpo.load("runs/reviews").decide(["plot cast script was great"], accuracy=0.8)
            ['Good']
        """
        decider = self._decider(accuracy)
        rows = self._rows(texts)
        if not rows:
            return []
        logits, features = self.predictor.logits_and_features(rows)
        pairs = zip(self.predictor.task.decode(logits), decider(logits, features), strict=True)
        return [None if decision.passed_on else answer for answer, decision in pairs]

    def embed(self, texts: Any) -> Tensor:
        """Returns the (rows, width) features that the head reads, after any respelling.

        Example:
            >>> len(arpo.load("runs/reviews").embed(["Broke after a week.", "Works well."]))
            2
        """
        kind = self.model.specs[self._name].task
        require(
            self.predictor.task.takes_closed_form_head or bool(self.labels),
            f"A {kind} run has no one vector for a row.",
        )
        rows = self._rows(texts)
        if not rows:
            return self.embed([Example("a", pair="a" if self.reader.pairs else None)])[:0]
        return self.predictor.logits_and_features(rows)[1].float()

    def novelty(self, texts: Any) -> Tensor:
        """Returns, for each row, the share of the training rows that are more ordinary than it.

        Rows like the training rows are spread evenly from 0 to 1. Above 0.98, a row is new in kind.

        Example:
            >>> arpo.load("runs/reviews").novelty(["Please delete my account."]).shape
            torch.Size([1])
        """
        return self._limits().novelty(self.embed(texts))

    def check(
        self,
        texts: Any,
        overrides: Iterable[str] = (),
        *,
        level: float = 0.05,
        report: File | None = None,
        label_next: int = 0,
        out: File | None = None,
        overwrite: bool = False,
        progress: Progress = no_progress,
    ) -> dict[str, Any]:
        """Compares unlabelled rows with the training rows, as `arpo check --json` does.

        Args:
            texts: Anything that `predict` takes. A file is read a block at a time.
            overrides: "data.KEY=VALUE" strings, for how to read a file.
            level: The rows have "drifted" if the p-value is below it.
            report: Where to write an HTML page.
            label_next: How many rows to draw for labelling. Their numbers are in the result.
            out: Where to copy those rows of a file to, as a table.
            overwrite: Lets `report` and `out` replace files that arpo did not write.
            progress: Called with the name of a stage, the rows that are done, and 0 for the total.

        Example:
            >>> result = arpo.load("runs/reviews").check("kitchen.tsv")
            >>> result["rows"], result["drifted"]
            (40, True)
        """
        traffic = Traffic(self.predictor.task, self._limits(), level)
        overrides = list(overrides)
        file = Path(texts).expanduser() if isinstance(texts, str | os.PathLike) else None
        require(file is not None or not overrides, "overrides are for reading a file.")
        require(label_next >= 0, f"label_next must be 0 or more, got {label_next}.")
        if out is not None:
            require(label_next > 0, "--out is for the rows of --label-next N.")
            require(file is not None and file.is_file(), "The rows for out must be in a file.")
            out = Path(out).expanduser()
            check_table_format(out)
            check_table_output(out, self._inputs(file), overwrite=overwrite)
        if report is not None:
            report = Path(report).expanduser()
            require(not out or out.resolve() != report.resolve(), "out and report are one file.")
            check_drift_page(report, self._inputs(file), overwrite=overwrite)

        rows: Iterable[Example]
        if file is None:
            rows = self.reader.given(texts)
        else:
            rows = (row for _, block in self.reader.streamed(file, overrides) for row in block)
        add_rows(traffic, self.predictor, rows, progress)
        result = traffic.summary()
        if label_next:
            result["label_next"] = rows_to_label(traffic.rows, label_next)
        if out is not None and file is not None:
            write_rows_to_label(self.reader, file, overrides, result["label_next"], out)
            mark_as_ours(out)
        if report is not None:
            write_check(report, file.name if file else f"{traffic.rows:,} rows", result)
        return result

    def predict_file(
        self,
        file: File,
        out: File,
        overrides: Iterable[str] = (),
        *,
        overwrite: bool = False,
        show_text: bool = False,
        accuracy: float | None = None,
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
            accuracy: Leaves the label blank where `decide` gives None, and adds the columns
                `passed_on`, `suggested` and `novelty`.
            progress: Called with the name of a stage, the rows that are done, and 0 for the total.
        """
        source = Path(file).expanduser()
        target = Path(out).expanduser()
        check_table_output(target, self._inputs(source), overwrite=overwrite)
        decider = None if accuracy is None else self._decider(accuracy)
        blocks = self.reader.streamed(source, overrides)
        rows = write_answers(
            self.predictor, blocks, target, decider, show_text=show_text, progress=progress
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
        predictor, examples = with_target(self.predictor, file, overrides)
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
        rows = None if check_on is None else self.reader.given(check_on)
        write_export(self.model, self._name, Path(out).expanduser(), format, int8, rows)

    @property
    def predictor(self) -> Predictor:
        """Runs the model on `Example`s. It is for arpo's other packages, and may change."""
        predictor = Predictor.of(self.model, self._name)
        return predictor if self._shares is None else predictor.at_shares(self._shares)

    @property
    def reader(self) -> RowReader:
        """Reads rows as the training rows were read. It is for arpo's other packages too."""
        return self.model.specs[self._name].row_reader(self.model.tasks[self._name])

    def records(
        self,
        file: File,
        overrides: Iterable[str],
        *,
        show_text: bool = False,
        accuracy: float | None = None,
    ) -> Iterator[dict[str, Any]]:
        """What `arpo predict` prints."""
        decider = None if accuracy is None else self._decider(accuracy)
        blocks = self.reader.streamed(file, overrides)
        return answer_records(self.predictor, blocks, decider, show_text=show_text)

    def _inputs(self, file: Path | None) -> list[Path]:
        """Returns what no output may replace."""
        return [path for path in (file, self._folder) if path is not None]

    def _limits(self) -> Limits:
        kind = self.model.specs[self._name].task
        require(bool(self.labels), f"This is for a run with labels, and a {kind} run has none.")
        if self._name not in self.model.limits:
            raise RunError(
                "This run has no cut-offs or novelty statistics, as it is from an earlier release "
                "or had no labelled rows. To get them, run its `arpo fit` command again with a new "
                "--out. A `Trainer` that is given stages needs `Trust()` among them."
            )
        return Limits.from_tensors(self.model.limits[self._name])

    def _decider(self, accuracy: float) -> Decider:
        require(
            self._shares is None,
            "The cut-offs are for the run's own label shares. Give head.shares to `fit`.",
        )
        return Decider(self.predictor.task, self._limits(), accuracy)

    def _rows(self, texts: Any) -> list[Example]:
        rows = self.reader.given(texts)
        self.predictor.task.notify_of_cuts(rows)
        return rows
