"""`audit`, which scores any text classifier on labelled rows."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from arpo.auditing._adapters import as_classifier, whole_model
from arpo.auditing._advice import advice
from arpo.auditing._labels import in_order, matched_labels
from arpo.auditing._queries import Classifier, Queried, task_for
from arpo.auditing._turned import check_labels, write_turned
from arpo.data import ReadOptions, RowReader, as_sources, check_table_format, read_file
from arpo.errors import require
from arpo.evaluation import (
    Flip,
    OnFlips,
    Scorable,
    Scoring,
    check_scores,
    cross_fitted_calibration,
    fixed_sample,
    probe_model,
    reading_scores,
)
from arpo.inference import TrainedModel, load
from arpo.report import check_audit_page, write_audit
from arpo.runs import MANIFEST, RunFolder, check_table_output
from arpo.tasks import Tokeniser
from arpo.types import Example, Progress, no_progress


def audit(
    model: Any,
    data: Any,
    overrides: Iterable[str] = (),
    *,
    labels: Sequence[Any] | Mapping[Any, Any] | None = None,
    tokenizer: Any = None,
    attacks: Sequence[str] = (),
    sample: int = 100,
    rows: int = 0,
    suite: str = Scoring.suite,
    report: str | os.PathLike[str] | None = None,
    turned: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Scores a text classifier for each domain and label, clean and under attack.

    It returns the keys of `arpo evaluate --json`. Where the model's embeddings can be reached, they
    include embedding PGD and domain probes. It adds "checks", of swapped names and of negation, and
    "advice" on what would help.

    Args:
        model: A scikit-learn pipeline on texts. Or a Hugging Face classifier, pipeline or PEFT
            adapter, or its name or folder. Or a run. Or a function from a list of texts to their
            (texts, labels) probabilities.
        data: A labelled file or a list of them, each of which is a domain, or rows in memory.
        overrides: "data.KEY=VALUE" strings, for how to read `data`.
        labels: Needed where the model's names are not the data's. The data's label for each of the
            model's outputs in turn, or a dict from the model's names. Several may share one.
        tokenizer: For a Hugging Face model object. The default is that of its checkpoint.
        attacks: TextAttack recipes to run too: "deepwordbug", "pruthi" or "pwws".
        sample: How many rows face `attacks`, the search for typos, and embedding PGD. 0 is none.
        rows: Scores a fixed sample of this many rows. 0 scores all.
        suite: "text-v2" or "text-v1".
        report: Where to write the HTML report. It may replace an earlier audit's page, but never
            the data or a file of the model.
        turned: Where to write each attacked text that turned a right answer into a wrong one, with
            its true label, as a table to train on. The scores then count them as "turned_rows".
        overwrite: Lets the report and that table replace a file that arpo did not write.
        device: For a model that is given by its name or folder.
        progress: Called with the name of a stage, how much of it is done, and its total.

    Example:
        >>> def keyword(texts):
        ...     return [[0.1, 0.9] if "great" in text else [0.9, 0.1] for text in texts]
        >>> scores = arpo.audit(keyword, "books.tsv", labels=["Bad", "Good"], report="audit.html")
        >>> scores["accuracy"] > scores["robust_accuracy"]
        True
    """
    if sample:
        attacks = ["typo_search", *attacks]
    scoring = Scoring(rows=rows, sample=sample, attacks=attacks, suite=suite)
    is_path = isinstance(model, str | os.PathLike)
    name = os.fspath(model) if is_path else getattr(model, "__name__", type(model).__name__)
    page = Path(report).expanduser() if report else None
    table = Path(turned).expanduser() if turned else None
    inputs = [
        source for source in as_sources(data, "rows") if isinstance(source, str | os.PathLike)
    ]
    if is_path:
        inputs.append(name)
    _check_outputs(page, table, inputs, overwrite)

    if is_path and RunFolder(model).has(MANIFEST):
        model = load(model, device=device)
    model = whole_model(model)
    if isinstance(model, TrainedModel):
        require(bool(model.labels), "That run is no classifier. Use `arpo evaluate`.")
    with contextlib.ExitStack() as cleanup:
        if isinstance(model, TrainedModel) and labels is None:
            subject = _open_run(model, data, list(overrides))
        else:
            classifier = as_classifier(model, tokenizer, device, cleanup)
            subject = _open_classifier(classifier, data, list(overrides), labels)
        # Only now is it known what else the model reads, such as a run's backbone.
        _check_outputs(page, table, _model_folders(subject), overwrite)
        task = subject.predictor.task
        if table:
            check_labels(table, task.labels)
        flips: list[Flip] = []
        scores = _score(subject, scoring, progress, flips.extend if table else None)
    if table:
        scores["turned_rows"] = write_turned(table, task, flips)
    if page:
        write_audit(page, name, scores)
    return scores


def _check_outputs(
    page: Path | None, table: Path | None, inputs: Sequence[str | os.PathLike[str]], overwrite: bool
) -> None:
    if page and table:
        require(page.resolve() != table.resolve(), f"{page} cannot be both a report and a table.")
    if page:
        check_audit_page(page, inputs, overwrite=overwrite)
    if table:
        check_table_format(table)
        # A run that was loaded earlier is not among the inputs.
        runs = [folder for folder in table.resolve().parents[:2] if RunFolder(folder).has(MANIFEST)]
        check_table_output(table, [*inputs, *runs], overwrite=overwrite)


@dataclass(frozen=True)
class _Subject:
    """A model that is ready to be scored, with the rows to score it on.

    Attributes:
        run: The arpo model behind the predictor, if there is one.
        sources: The names or folders that any other model was loaded from.
        has_probabilities: Whether it makes sense to measure its calibration.
    """

    predictor: Scorable
    examples: list[Example]
    run: TrainedModel | None
    sources: Sequence[str] = ()
    has_probabilities: bool = True


def _open_run(run: TrainedModel, data: Any, overrides: list[str]) -> _Subject:
    """Reads the data as the run read its training files."""
    return _Subject(run.predictor.remembering(), run.reader.labelled(data, overrides), run)


def _open_classifier(
    classifier: Classifier,
    data: Any,
    overrides: list[str],
    labels: Sequence[Any] | Mapping[Any, Any] | None,
) -> _Subject:
    """Reads the data, and matches its labels to the classifier's outputs."""
    sources = as_sources(data, "rows")
    require(bool(sources), "There are no rows to score.")
    layout = "multi_label" if classifier.multi_label else "classification"
    options = ReadOptions.parse([*overrides, f"task.name={layout}"])
    files = [read_file(source, options) for source in sources]
    data_labels = in_order(label for file in files for label in file.labels)
    names = matched_labels(classifier.output_names(files[0].examples[0]), data_labels, labels)
    task = task_for(names, classifier)
    return _Subject(
        predictor=Queried(classifier, task, names),
        examples=RowReader(layout, classes=tuple(task.labels)).relabelled(files),
        run=classifier.run,
        sources=classifier.sources,
        has_probabilities=classifier.has_probabilities,
    )


def _model_folders(subject: _Subject) -> list[str]:
    """Returns the places that the model is read from, where no output may be written."""
    from huggingface_hub.constants import HF_HUB_CACHE

    names = [HF_HUB_CACHE, *subject.sources]
    if subject.run:
        names.append(subject.run.model.backbone.name)
    return [name for name in names if name]


def _score(
    subject: _Subject, scoring: Scoring, progress: Progress, on_flips: OnFlips | None
) -> dict[str, Any]:
    predictor = subject.predictor
    examples = subject.examples
    scored_rows = fixed_sample(examples, scoring.rows) if scoring.rows else examples
    # A run knows its tokenizer and template, even where it is queried as a function of texts.
    if subject.run:
        reading_task = subject.run.predictor.task
        rows_as_read = subject.run.reader.templated(scored_rows)
    else:
        reading_task = predictor.task
        rows_as_read = scored_rows
    is_transformer = isinstance(reading_task.tokeniser, Tokeniser)
    if is_transformer:
        reading_task.notify_of_cuts(rows_as_read)

    scores = scoring(predictor, examples, progress, "Text attacks", on_flips)
    scores["checks"] = check_scores(predictor, scored_rows, on_flips)
    scores |= reading_scores(reading_task, rows_as_read)
    white_box = predictor.white_box
    scores["probes"] = None
    if white_box and "domains" in scores:
        scores["probes"] = probe_model(white_box, examples)
    if not subject.has_probabilities:
        scores["calibration"] = None
    elif len(scored_rows) > 1:
        scores["calibration"] |= _with_temperature(predictor, scored_rows)
    respells = subject.run is not None and subject.run.predictor.respeller is not None
    scores["advice"] = advice(scores, respells=respells, is_transformer=is_transformer)
    return scores


def _with_temperature(predictor: Scorable, examples: Sequence[Example]) -> dict[str, float]:
    # Shuffled, so that the two halves do not follow the file's order.
    rows = fixed_sample(examples, len(examples))
    task = predictor.task
    return cross_fitted_calibration(task, predictor.logits(rows), task.targets(rows))
