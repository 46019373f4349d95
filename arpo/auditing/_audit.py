"""`audit`."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from arpo.auditing._adapters import as_classifier, whole_model
from arpo.auditing._labels import in_order, matched_labels
from arpo.auditing._queries import Queried, task_for
from arpo.data import ReadOptions, RowReader, as_sources, read_file
from arpo.errors import require
from arpo.evaluation import (
    Scorable,
    Scoring,
    cross_fitted_calibration,
    fixed_sample,
    probe_model,
    reading_scores,
)
from arpo.inference import TrainedModel, load
from arpo.report import check_audit_page, write_audit
from arpo.runs import MANIFEST, RunFolder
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
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Scores a text classifier for each domain and label, clean and under attack.

    It returns the keys of `arpo evaluate --json`. Where the model's embeddings can be reached, they
    include embedding PGD and domain probes.

    Args:
        model: A scikit-learn pipeline on texts. Or a Hugging Face classifier, pipeline or PEFT
            adapter, or its name or folder. Or a run. Or a function from a list of texts to their
            (texts, labels) probabilities.
        data: A labelled file or a list of them, each of which is a domain, or rows in memory.
        overrides: "data.KEY=VALUE" strings, for how to read it.
        labels: Needed where the model's names are not the data's. The data's label for each of the
            model's outputs in turn, or a dict from the model's names. Several may share one.
        tokenizer: For a Hugging Face model object. The default is that of its checkpoint.
        attacks: TextAttack recipes to run too: "deepwordbug", "pruthi" or "pwws".
        sample: How many rows face those, the search for typos, and embedding PGD. 0 is none.
        rows: Scores a fixed sample of this many rows. 0 scores all.
        suite: "text-v2" or "text-v1".
        report: Where to write the HTML report. It may replace an earlier audit's page, but never
            the data or a file of the model.
        overwrite: Lets the report replace any other file.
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
    scoring = Scoring(rows, sample, attacks, suite=suite)
    is_named = isinstance(model, str | os.PathLike)
    name = os.fspath(model) if is_named else getattr(model, "__name__", type(model).__name__)
    page = Path(report).expanduser() if report else None
    inputs = [
        source for source in as_sources(data, "rows") if isinstance(source, str | os.PathLike)
    ]
    if is_named:
        inputs.append(name)
    if page:
        check_audit_page(page, inputs, overwrite=overwrite)

    if is_named and RunFolder(model).has(MANIFEST):
        model = load(model, device=device)
    model = whole_model(model)
    with contextlib.ExitStack() as stack:
        predictor, examples = _opened(
            model, data, list(overrides), labels, tokenizer, device, stack
        )
        run = predictor.classifier.run if isinstance(predictor, Queried) else model
        if page:  # only now is it known what else the model reads, such as a run's backbone
            check_audit_page(page, _model_folders(predictor, run), overwrite=overwrite)
        reader = run._predictor.task if run else predictor.task
        scored = fixed_sample(examples, rows) if rows else examples
        as_read = run._reader.templated(scored) if run else scored
        if isinstance(reader.tokeniser, Tokeniser):
            reader.notify_of_cuts(as_read)

        scores = scoring(predictor, examples, progress, "Text attacks")
        scores |= reading_scores(reader, as_read)
        inner = predictor.white_box
        scores["probes"] = probe_model(inner, examples) if inner and "domains" in scores else None
        if isinstance(predictor, Queried) and not predictor.has_probabilities:
            scores["calibration"] = None
        elif len(scored) > 1:
            scores["calibration"] |= _with_temperature(predictor, scored)
    if page:
        write_audit(page, name, scores)
    return scores


def _model_folders(predictor: Scorable, run: TrainedModel | None) -> list[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    names = [HF_HUB_CACHE]
    if isinstance(predictor, Queried):
        names += predictor.classifier.sources
    if run:
        names.append(run.model.backbone.name)
    return [name for name in names if name]


def _with_temperature(predictor: Scorable, examples: Sequence[Example]) -> dict[str, float]:
    rows = fixed_sample(
        examples, len(examples)
    )  # so that the halves do not follow the file's order
    task = predictor.task
    return cross_fitted_calibration(task, predictor.logits(rows), task.targets(rows))


def _opened(
    model: Any,
    data: Any,
    overrides: list[str],
    labels: Any,
    tokenizer: Any,
    device: Any,
    stack: contextlib.ExitStack,
) -> tuple[Scorable, list[Example]]:
    if isinstance(model, TrainedModel):
        require(bool(model.labels), "That run is no classifier. Use `arpo evaluate`.")
        if labels is None:
            return model._predictor.remembering(), model._reader.labelled(data, overrides)
    classifier = as_classifier(model, tokenizer, device, stack)
    sources = as_sources(data, "rows")
    require(bool(sources), "There are no rows to score.")
    layout = "multi_label" if classifier.multi_label else "classification"
    options = ReadOptions.parse([*overrides, f"task.name={layout}"])
    files = [read_file(source, options) for source in sources]
    first = files[0].examples[0]
    found = in_order(label for file in files for label in file.labels)
    names = matched_labels(classifier.names(first), found, labels)
    queried = Queried(classifier, task_for(names, classifier), names)
    return queried, RowReader(layout, classes=tuple(queried.task.labels)).relabelled(files)
