"""The rows of a run: the sources, split for training and validation, and the targets."""

import functools
import itertools
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from arpo.data._labels import label_key, spellings
from arpo.data._reader import DataFile, Source, brief, read_file
from arpo.data._table import Reading, ReadOptions
from arpo.errors import DataError, notify, unknown
from arpo.types import Example

DEMO_FOLDER = Path(__file__).parent / "demo"


@dataclass(frozen=True)
class Corpus:
    train: list[Example]
    validation: list[Example]  # steers a search
    holdout: list[Example]  # is reported. Without a search, it is the validation rows.
    target: list[Example]
    unlabelled: list[Example]
    layout: str
    labels: list[str]
    has_pairs: bool
    fingerprints: list[str]
    readings: tuple[Reading, ...] = ()  # of the source files

    @functools.cached_property
    def domains(self) -> list[str]:
        """Those that training sees."""
        return list(dict.fromkeys(row.domain for row in (*self.train, *self.unlabelled)))

    def with_shots(self, shots: int, seed: int) -> "Corpus":
        """With that many training rows of each label, or in all for a task with no labels."""
        rng, cells = random.Random(seed), _cells(self.train, lambda row: self.labels and row.label)
        rows = [row for cell in cells for row in rng.sample(cell, min(shots, len(cell)))]
        return replace(self, train=rows)


def read_corpus(
    source: Sequence[Source],
    target: Sequence[Source],
    options: ReadOptions,
    *,
    unlabelled: Sequence[Source] = (),
    as_targets: Sequence[str] = (),
    validation: float,
    holdout: float = 0.0,
    template: str,
    seed: int,
) -> Corpus:
    first = read_file(source[0], options)
    first.require_one_label()
    options = replace(
        options, layout=first.layout, earlier=(first.reading,), classes=tuple(first.labels)
    )
    files = [
        first,
        *(read_file(path, options, pairs=first.has_pairs) for path in (*source[1:], *target)),
        *(read_file(path, options, labelled=False, pairs=first.has_pairs) for path in unlabelled),
    ]
    for file in files:
        file.require_one_label()
        logging.getLogger("arpo").info(file.description())
    if options.domain is None:
        files = _with_distinct_domains(files)
    labels = _shared_labels(files[: len(source)]) if first.layout == "classification" else []
    files = [file.relabelled(labels, "the source") for file in files]
    ends = list(itertools.accumulate(map(len, (source, target, unlabelled))))
    sources, targets, extra = (
        [with_template(row, template) for file in files[start:end] for row in file.examples]
        for start, end in itertools.pairwise([0, *ends])
    )
    for rows, where in ((sources, "the source"), (extra, "data.unlabelled")):
        _notify_of_overlap(files[ends[0] : ends[1]], rows, where)
    domains = dict.fromkeys(row.domain for row in sources)
    for name in as_targets:
        if name not in domains:
            raise DataError(f"data.hold_out: {unknown('domain', name, domains)}")
    targets += [row for row in sources if row.domain in as_targets]
    sources = [row for row in sources if row.domain not in as_targets]
    train, held_out = _split(sources, validation, seed, by_label=bool(labels))
    reported = held_out
    if holdout:
        train, reported = _split(train, holdout / (1 - validation), seed, by_label=bool(labels))
    fingerprints = [file.sha256 for file in files]
    return Corpus(
        train,
        held_out,
        reported,
        targets,
        extra,
        first.layout,
        labels,
        first.has_pairs,
        fingerprints,
        tuple(file.reading for file in files[: len(source)]),
    )


def with_template(row: Example, template: str) -> Example:
    return row if row.template == template else replace(row, template=template)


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


def _with_distinct_domains(files: list[DataFile]) -> list[DataFile]:
    """books/train.csv and dvd/train.csv are two domains, though their names are the same."""
    counts = Counter(file.examples[0].domain for file in files)
    return [
        replace(file, examples=[replace(row, domain=str(file.path)) for row in file.examples])
        if counts[file.examples[0].domain] > 1
        else file
        for file in files
    ]


def _shared_labels(files: Sequence[DataFile]) -> list[str]:
    widest = max(files, key=lambda file: len(file.labels))
    for file in files:
        lacking = set(map(label_key, widest.labels)) - set(
            map(label_key, file.relabelled(widest.labels, str(widest.path)).labels)
        )
        if lacking:
            notify(
                f"{file.path} has only the labels {brief(file.labels)}, and {widest.path} "
                f"has {brief(widest.labels)}."
            )
    every = [row.label for file in files for row in file.examples if row.label]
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
