"""The rows of a run: the sources, split for training and validation, and the targets."""

import functools
import itertools
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from arpo.data._label_map import LabelSpace
from arpo.data._labels import label_key, spellings
from arpo.data._pseudo_domains import clustered
from arpo.data._reader import DataFile, brief, read_file, with_distinct_domains
from arpo.data._records import as_sources
from arpo.data._row_reader import RowReader
from arpo.data._table import LAYOUTS, ReadOptions
from arpo.data._targets import OtherTask, spaces_by_domain
from arpo.errors import DataError, notify, require, unknown
from arpo.types import Example

DEMO_FOLDER = Path(__file__).parent / "demo"


@dataclass(frozen=True, repr=False)
class Corpus:
    """The rows of one task, as `read_corpus` gives them.

    Attributes:
        train: The source's rows that are trained on.
        validation: Those that choose the step to keep, and steer a search.
        holdout: Those that are reported. Unless some were set aside, they are `validation`.
        target: Rows that are only scored.
        unlabelled: Texts of the new domain.
        labels: The classes, if the task has any.
        reader: Reads new rows as these were read.
        fingerprints: A SHA-256 of each file or table.
        target_labels: For each target domain of another task, its labels, each with those of
            `labels` that count as it. They have none if they are scored by their words.
        repeated: For each target domain that had any, how many rows were left out of `target`
            because they repeat a training row.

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

    @functools.cached_property
    def domains(self) -> list[str]:
        """Those that training sees."""
        return list(dict.fromkeys(row.domain for row in (*self.train, *self.unlabelled)))

    @property
    def layout(self) -> str:
        """The built-in task that the rows suit."""
        return self.reader.layout

    @property
    def has_classes(self) -> bool:
        """Whether each row has one of `labels`."""
        return self.layout == "classification"

    def __repr__(self) -> str:
        parts = ("train", "validation", "target", "unlabelled")
        return f"Corpus({self.layout}, {', '.join(f'{len(getattr(self, p))} {p}' for p in parts)})"


def read_corpus(
    source: Any,
    target: Any = (),
    *,
    unlabelled: Any = (),
    hold_out: Sequence[str] = (),
    validation: float = 0.1,
    test: float = 0.0,
    shots: int = 0,
    pseudo_domains: int = 0,
    template: str = "{text}",
    label_map: Mapping[str, str] | None = None,
    label_words: Mapping[str, str] | None = None,
    target_template: str | None = None,
    task: str | None = None,
    seed: int = 0,
    **reading: Any,
) -> Corpus:
    """Reads labelled text, and splits each domain and label alike.

    Args:
        source: A file or a list of them, each of which is a domain. Or rows in memory: a list, a
            data frame, a `datasets.Dataset`, or a dict of those by domain.
        target: The same, for rows that are only scored.
        unlabelled: The same, for texts of the new domain.
        hold_out: Domains of the source that become targets.
        validation: The share of the source that steers the training.
        test: A further share that is only reported, as a search needs.
        shots: Trains on this many rows of each label. 0 is all.
        pseudo_domains: Clusters the training rows into this many domains.
        template: Wraps each text, and is never perturbed.
        label_map: For targets of another task: what each label of the source counts as there, as
            in `{"neutral": "not_entailment", "contradiction": "not_entailment"}`. A key that is no
            label of the source renames a label of the target.
        label_words: The word that a language model says for each label, in place of a trained
            head. A target may have any label that has a word here.
        target_template: In place of `template`, for the targets that either of those two serves.
        task: The built-in task that the rows are for. By default their columns decide.
        seed: For the split.
        **reading: `text`, `label`, `domain` and the other `data` keys that say how a file is read.

    Example:
        >>> corpus = read_corpus(["books.tsv", "dvd.tsv"], "kitchen.tsv")
        >>> corpus, corpus.labels
        (Corpus(classification, 72 train, 8 validation, 40 target, 0 unlabelled), ['Bad', 'Good'])
    """
    require(task in (None, *LAYOUTS), unknown("task", task, LAYOUTS))
    require(validation > 0 and 0 <= test < 1 - validation, "validation must be from 0 to 1 - test.")
    source, target = as_sources(source, "source"), as_sources(target, "target")
    unlabelled = as_sources(unlabelled, "unlabelled")
    require(bool(source), "There is nothing to train on. Pass a file, or rows.")
    options = replace(ReadOptions.of(**reading), layout=task)
    first = read_file(source[0], options)
    options = replace(
        options, layout=first.layout, earlier=(first.reading,), classes=tuple(first.labels)
    )
    other = OtherTask.of(label_map, label_words, target_template)
    other.check(first.layout)
    files = [first, *(read_file(path, options, pairs=first.has_pairs) for path in source[1:])]
    for file in files:
        file.require_layout(first.layout)
        logging.getLogger("arpo").info(file.description())
    labels = _shared_labels(files) if first.labels else []
    files = [file.relabelled(labels, "the source") for file in files]
    readings = tuple(file.reading for file in files)
    options = replace(options, classes=tuple(labels))
    scored = [other.read(path, options, first.has_pairs, "the source") for path in target]
    other.require_words_used(labels, scored)
    other.require_use(labels, scored)
    files += [file for file, _ in scored]
    files += [read_file(own, options, labelled=False, pairs=first.has_pairs) for own in unlabelled]
    for file in files[len(source) :]:
        logging.getLogger("arpo").info(file.description())
    files = with_distinct_domains(files)
    marks = options.no_label, options.multi_label, other
    reader = RowReader(first.layout, first.has_pairs, template, readings, tuple(labels), *marks)
    ends = list(itertools.accumulate(map(len, (source, target, unlabelled))))
    sources, targets, extra = (
        reader.templated(row for file in files[start:end] for row in file.examples)
        for start, end in itertools.pairwise([0, *ends])
    )
    for rows, where in ((sources, "the source"), (extra, "data.unlabelled")):
        _notify_of_overlap(files[ends[0] : ends[1]], rows, where)
    domains = dict.fromkeys(row.domain for row in sources)
    for name in hold_out:
        if name not in domains:
            raise DataError(f"data.hold_out: {unknown('domain', name, domains)}")
    spaces = spaces_by_domain(
        zip(files[ends[0] : ends[1]], (space for _, space in scored), strict=True), hold_out
    )
    targets += [row for row in sources if row.domain in hold_out]
    sources = [row for row in sources if row.domain not in hold_out]

    by_label = first.layout == "classification"
    train, held_out = _split(sources, validation, seed, by_label=by_label)
    reported = held_out
    if test:
        train, reported = _split(train, test / (1 - validation), seed, by_label=by_label)
    if shots:
        rng, cells = random.Random(seed), _cells(train, lambda row: by_label and row.label)
        train = [row for cell in cells for row in rng.sample(cell, min(shots, len(cell)))]
    if pseudo_domains > 1:
        train = clustered(train, pseudo_domains, seed)
    fingerprints = [file.sha256 for file in files]
    return Corpus(train, held_out, reported, targets, extra, labels, reader, fingerprints, spaces)


def _content(row: Example) -> tuple[object, ...]:
    return row.text, row.pair, row.choices


def _notify_of_overlap(targets: Sequence[DataFile], rows: Sequence[Example], where: str) -> None:
    def folded(row: Example) -> tuple[str, ...]:
        texts = row.text, row.pair or "", *row.choices
        return tuple(" ".join(text.casefold().split()) for text in texts)

    known = set(map(folded, rows)) if targets else set()
    for file in targets:
        if overlap := sum(folded(row) in known for row in file.examples):
            notify(
                f"{overlap} of the {len(file.examples)} rows of {file.path} are also in {where}, "
                "which flatters its score."
            )


def _cells(rows: Sequence[Example], key: Callable[[Example], object]) -> list[list[Example]]:
    cells: dict[object, list[Example]] = defaultdict(list)
    for row in rows:
        cells[key(row) or None].append(row)
    return list(cells.values())


def _shared_labels(files: Sequence[DataFile]) -> list[str]:
    widest = max(files, key=lambda file: len(file.labels))
    for file in files if widest.layout == "classification" else ():
        lacking = set(map(label_key, widest.labels)) - set(
            map(label_key, file.relabelled(widest.labels, str(widest.path)).labels)
        )
        if lacking:
            notify(
                f"{file.path} has only the labels {brief(file.labels)}, and {widest.path} "
                f"has {brief(widest.labels)}."
            )
    every = [label for file in files for label in file.every_label()]
    labels = list(spellings(every, "The sources").values())
    if len(labels) < 2:
        raise DataError(f"Training needs two labels or more, but the source has only {labels}.")
    if 2 * len(labels) > len(every):
        raise DataError(
            f"The source has {len(labels)} labels in {len(every)} rows, too few rows of each to "
            f"learn from: {brief(labels)}. If that is the wrong column, set data.label. If these "
            "are not classes, set task.name to regression or generation."
        )
    if strays := [label for label, count in Counter(every).items() if count == 1]:
        notify(f"The label(s) {brief(strays)} have one row each. Is that a typo, or a total row?")
    return labels


def _split(
    rows: Sequence[Example], share: float, seed: int, *, by_label: bool
) -> tuple[list[Example], list[Example]]:
    """Holds out that share of each domain and label. Copies of a text stay on one side."""
    rng, held = random.Random(seed), set()
    for cell in _cells(rows, lambda row: (row.domain, by_label and row.label)):
        contents = list(dict.fromkeys(map(_content, cell)))
        held.update(
            rng.sample(contents, min(len(contents) - 1, max(1, round(share * len(contents)))))
        )
    train = [row for row in rows if _content(row) not in held]
    if not held or not train:
        raise DataError(
            f"The source's {len(rows)} rows are too few to hold any out for validation."
        )
    return train, [row for row in rows if _content(row) in held]
