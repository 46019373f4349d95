"""The rows of a run: the sources, split for training and validation, and the targets."""

import contextlib
import functools
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from arpo.data._copies import exact_content, folded_content
from arpo.data._exact_labels import ExactLabels
from arpo.data._label_map import LabelSpace, TargetFile
from arpo.data._label_names import as_names, names_by_label, rows_of_names
from arpo.data._labels import label_key, spellings
from arpo.data._pseudo_domains import clustered
from arpo.data._reader import DataFile, Source, brief, read_file, with_distinct_domains
from arpo.data._records import as_sources
from arpo.data._row_reader import RowReader
from arpo.data._splitting import few_shots, notify_of_overlap, split, without_repeats
from arpo.data._table import LAYOUTS, ReadOptions
from arpo.data._targets import OtherTask, spaces_by_domain
from arpo.data._unlabelled import can_be_read_twice, read_unlabelled
from arpo.errors import DataError, DataWarning, notify, require, unknown
from arpo.types import Example

DEMO_FOLDER = Path(__file__).parent / "demo"


@dataclass(frozen=True, repr=False)
class Corpus:
    """The rows of one task, as `read_corpus` gives them.

    Attributes:
        train: The source's rows that are trained on.
        validation: The source's rows that choose the step to keep, and steer a search.
        holdout: The source's rows whose scores are reported. They are the `validation` rows,
            unless `read_corpus` was given a `test` share.
        target: Rows that are only scored.
        unlabelled: Texts of the new domain.
        labels: The classes, if the task has any.
        reader: Reads new rows as these were read.
        fingerprints: A SHA-256 of each file or table.
        target_labels: For each target domain of another task, a map from its labels to the
            source's labels that count as them. These are empty if it is scored by label words.
        repeated: For each target domain that had any, how many rows were left out of `target`
            because they repeat a row of the source.
        label_names: What a label means, where its own spelling does not say.
        is_few_shot: Whether `train` was cut to a number of shots, so that no other row may train.
        is_zero_shot: Whether the source is only sentences made of `label_names`. `holdout` is
            then empty.

    Example:
        >>> read_corpus(["books.tsv", "dvd.tsv"]).domains
        ['books', 'dvd']
    """

    train: list[Example]
    validation: list[Example]
    holdout: list[Example]
    target: list[Example]
    unlabelled: list[Example]
    labels: list[str]
    reader: RowReader
    fingerprints: list[str]
    target_labels: dict[str, LabelSpace] = field(default_factory=dict)
    repeated: dict[str, int] = field(default_factory=dict)
    label_names: dict[str, str] = field(default_factory=dict)
    is_few_shot: bool = False
    is_zero_shot: bool = False

    @functools.cached_property
    def domains(self) -> list[str]:
        """The domains that training sees, labelled or not."""
        return list(dict.fromkeys(row.domain for row in (*self.train, *self.unlabelled)))

    @property
    def layout(self) -> str:
        """The built-in task that the rows suit."""
        return self.reader.layout

    @property
    def has_classes(self) -> bool:
        """Whether each row has one of `labels`."""
        return self.layout == "classification"

    @property
    def is_read_whole(self) -> bool:
        """Whether a row gets labels or a number, which a closed-form head can give."""
        return self.layout in ("classification", "multi_label", "regression")

    def __repr__(self) -> str:
        return (
            f"Corpus({self.layout}, {len(self.train)} train, {len(self.validation)} validation, "
            f"{len(self.target)} target, {len(self.unlabelled)} unlabelled)"
        )


class _Split(NamedTuple):
    train: list[Example]
    validation: list[Example]
    holdout: list[Example]


def read_corpus(
    source: Any,
    target: Any = (),
    *,
    unlabelled: Any = (),
    hold_out: Sequence[str] = (),
    validation: float = 0.1,
    test: float = 0.0,
    separate_copies: bool = True,
    shots: int = 0,
    pseudo_domains: int = 0,
    template: str = "{text}",
    label_names: Mapping[str, str] | Sequence[str] | None = None,
    label_map: Mapping[str, str] | None = None,
    label_words: Mapping[str, str] | None = None,
    target_template: str | None = None,
    task: str | None = None,
    seed: int = 0,
    **reading: Any,
) -> Corpus:
    """Reads labelled text, and makes a split that is stratified by domain and label.

    Args:
        source: A file or a list of them, each of which is a domain. Or rows in memory: a list, a
            data frame, a `datasets.Dataset`, or a dict of those by domain.
        target: Rows that are only scored, in any form that `source` takes.
        unlabelled: Texts of the new domain, in any form that `source` takes.
        hold_out: Domains of the source that become targets.
        validation: The share of the source that steers the training.
        test: A further share that is only reported, as a search needs.
        separate_copies: Texts that differ only in case, spacing, punctuation or Unicode form stay
            on one side of each split, and target rows that repeat a source row are left out.
            Without it only equal texts stay together, and every target row is scored.
        shots: Trains on this many rows of each label. 0 is all.
        pseudo_domains: Clusters the training rows into this many domains.
        template: Wraps each text, and is never perturbed.
        label_names: What each label means, in a word or a sentence. The head starts from these.
            A label that is left out is its own name. With no `source`, a model is made from
            these alone.
        label_map: For targets of another task: what each label of the source counts as there, as
            in `{"neutral": "not_entailment", "contradiction": "not_entailment"}`. A key that is no
            label of the source renames a label of the target.
        label_words: The word that a language model says for each label, in place of a trained
            head. A target may have any label that has a word here.
        target_template: Replaces `template` for targets that need `label_map` or `label_words`.
        task: The built-in task that the rows are for. By default their columns decide.
        seed: Seeds the split, the choice of shots and the clustering.
        **reading: `text`, `label`, `domain` and the other `data` keys that say how a file is read.

    Example:
        >>> corpus = read_corpus(["books.tsv", "dvd.tsv"], "kitchen.tsv")
        >>> corpus, corpus.labels
        (Corpus(classification, 72 train, 8 validation, 40 target, 0 unlabelled), ['Bad', 'Good'])
    """
    require(task in (None, *LAYOUTS), unknown("task", task, LAYOUTS))
    require(validation > 0 and 0 <= test < 1 - validation, "validation must be from 0 to 1 - test.")
    source = [] if source is None else as_sources(source, "source")
    names = as_names(label_names)
    is_zero_shot = bool(names) and not source
    if is_zero_shot:
        source = [rows_of_names(names)]
    require(bool(source), "There is nothing to train on. Pass a file, or rows.")
    options = replace(ReadOptions.of(**reading), layout=task)
    other_task = OtherTask.of(label_map, label_words, target_template)

    # A zero-shot source is no file, so the reading options are then only for the other files.
    source_options = ReadOptions(layout="classification") if is_zero_shot else options
    source_files, labels = _read_sources(source, source_options, other_task)
    first = source_files[0]
    names = names_by_label(names, labels, first.layout)
    options = _options_after(first, options, labels)
    target_files, spaces = _read_targets(target, options, other_task, pairs=first.has_pairs)
    unlabelled_files = [
        read_unlabelled(path, options, pairs=first.has_pairs)
        for path in as_sources(unlabelled, "unlabelled")
    ]
    _log(target_files + unlabelled_files)

    reader = RowReader(
        layout=first.layout,
        pairs=first.has_pairs,
        template=template,
        readings=tuple(file.reading for file in source_files),
        classes=tuple(labels),
        no_label=options.no_label,
        multi_label=options.multi_label,
        other_task=other_task,
    )
    files = with_distinct_domains(source_files + target_files + unlabelled_files)
    targets_start = len(source_files)
    targets_end = targets_start + len(target_files)
    target_files = files[targets_start:targets_end]
    source_rows = _rows_of(files[:targets_start], reader)
    target_rows = _rows_of(target_files, reader)
    unlabelled_rows = _rows_of(files[targets_end:], reader)

    source_rows, held_out_rows = _hold_out_domains(source_rows, hold_out)
    target_rows += held_out_rows
    target_labels = spaces_by_domain(target_files, spaces, hold_out)

    repeated: dict[str, int] = {}
    if separate_copies:
        target_rows, repeated = without_repeats(target_rows, source_rows)
    else:
        notify_of_overlap(target_rows, source_rows, "the source")
    notify_of_overlap(target_rows, unlabelled_rows, "data.unlabelled")

    by_label = first.layout == "classification"
    if is_zero_shot:
        parts = _Split(train=source_rows, validation=source_rows, holdout=[])
    else:
        parts = _split_source(
            source_rows, validation, test, seed, by_label=by_label, separate_copies=separate_copies
        )
    train = parts.train
    if shots:
        train = few_shots(train, shots, seed, by_label=by_label)
    if pseudo_domains > 1:
        train = clustered(train, pseudo_domains, seed)
    return Corpus(
        train=train,
        validation=parts.validation,
        holdout=parts.holdout,
        target=target_rows,
        unlabelled=unlabelled_rows,
        labels=labels,
        reader=reader,
        fingerprints=[file.sha256 for file in files],
        target_labels=target_labels,
        repeated=repeated,
        label_names=names,
        is_few_shot=shots > 0,
        is_zero_shot=is_zero_shot,
    )


def _read_sources(
    sources: Sequence[Source], options: ReadOptions, other_task: OtherTask
) -> tuple[list[DataFile], list[str]]:
    """Returns the files, with each label spelled alike in all of them, and those labels."""
    if isinstance(sources[0], ExactLabels):
        require(len(sources) == 1, "Rows with exact labels must be the only source.")
        file = sources[0].read(options)
        other_task.check(file.layout)
        _log([file])
        counts = Counter(file.every_label())
        labels = [label for label in sources[0].labels if label in counts]
        _require_enough_rows(labels, counts)
        return [file], labels

    first = read_file(sources[0], options)
    other_task.check(first.layout)
    options = _options_after(first, options, first.labels)
    files = [first, *(read_file(path, options, pairs=first.has_pairs) for path in sources[1:])]
    for file in files:
        file.require_layout(first.layout)
    _log(files)
    labels = _shared_labels(files) if first.labels else []
    return [file.relabelled(labels, "the source") for file in files], labels


def _options_after(first: DataFile, options: ReadOptions, labels: Sequence[str]) -> ReadOptions:
    """Returns the options for later files, which start from how the first file was read."""
    return replace(options, layout=first.layout, earlier=(first.reading,), classes=tuple(labels))


def _read_targets(
    target: Any, options: ReadOptions, other_task: OtherTask, *, pairs: bool
) -> tuple[list[DataFile], list[LabelSpace | None]]:
    """Returns the targets' files, and the label space of each that belongs to another task."""
    targets = [
        _read_target(source, options, other_task, pairs) for source in as_sources(target, "target")
    ]
    other_task.require_words_used(options.classes, targets)
    other_task.require_use(options.classes, targets)
    return [file for file, _ in targets], [space for _, space in targets]


def _read_target(
    source: Source, options: ReadOptions, other_task: OtherTask, pairs: bool
) -> TargetFile:
    """Reads one target. If it lacks the source's domain column, it is a single domain."""
    try:
        return other_task.read(source, options, pairs, "the source")
    except DataError:
        if options.domain is not None and can_be_read_twice(source):
            with contextlib.suppress(DataError):
                return other_task.read(source, replace(options, domain=None), pairs, "the source")
        raise


def _hold_out_domains(
    rows: list[Example], names: Sequence[str]
) -> tuple[list[Example], list[Example]]:
    """Returns the rows that stay in the source, and the rows of the named domains."""
    domains = dict.fromkeys(row.domain for row in rows)
    for name in names:
        if name not in domains:
            raise DataError(f"data.hold_out: {unknown('domain', name, domains)}")
    kept = [row for row in rows if row.domain not in names]
    held_out = [row for row in rows if row.domain in names]
    return kept, held_out


def _split_source(
    rows: list[Example],
    validation_share: float,
    test_share: float,
    seed: int,
    *,
    by_label: bool,
    separate_copies: bool,
) -> _Split:
    content = folded_content if separate_copies else exact_content
    train, validation = split(rows, validation_share, seed, by_label=by_label, content=content)
    if not test_share:
        return _Split(train, validation, holdout=validation)
    share_of_the_rest = test_share / (1 - validation_share)
    train, holdout = split(train, share_of_the_rest, seed, by_label=by_label, content=content)
    return _Split(train, validation, holdout)


def _log(files: Iterable[DataFile]) -> None:
    for file in files:
        logging.getLogger("arpo").info(file.description())


def _rows_of(files: Iterable[DataFile], reader: RowReader) -> list[Example]:
    return reader.templated(row for file in files for row in file.examples)


def _shared_labels(files: Sequence[DataFile]) -> list[str]:
    """Returns the labels of all the files, each in its commonest spelling."""
    widest = max(files, key=lambda file: len(file.labels))
    if widest.layout == "classification":
        for file in files:
            _check_labels_against(file, widest)
    every_label = [label for file in files for label in file.every_label()]
    labels = list(spellings(every_label, "The sources").values())
    _require_enough_rows(labels, Counter(every_label))
    return labels


def _check_labels_against(file: DataFile, widest: DataFile) -> None:
    """Refuses a label that the file with the most labels lacks, and warns of a missing one."""
    labels = file.relabelled(widest.labels, str(widest.path)).labels
    if not set(map(label_key, labels)).issuperset(map(label_key, widest.labels)):
        notify(
            f"{file.path} has only the labels {brief(file.labels)}, and {widest.path} "
            f"has {brief(widest.labels)}.",
            DataWarning,
        )


def _require_enough_rows(labels: list[str], counts: Counter[str]) -> None:
    if len(labels) < 2:
        raise DataError(f"Training needs two labels or more, but the source has only {labels}.")
    if 2 * len(labels) > counts.total():
        raise DataError(
            f"The source has {len(labels)} labels in {counts.total()} rows, too few rows of each "
            f"to learn from: {brief(labels)}. If that is the wrong column, set data.label. If "
            "these are not classes, set task.name to regression or generation."
        )
    strays = [label for label, count in counts.items() if count == 1]
    if strays:
        notify(
            f"The label(s) {brief(strays)} have one row each. Is that a typo, or a total row?",
            DataWarning,
        )
