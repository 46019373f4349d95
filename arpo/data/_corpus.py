"""The rows of a run: the sources, split for training and validation, and the targets."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from arpo.data._labels import label_key, spellings
from arpo.data._reader import DataFile, brief, read_file
from arpo.data._table import ReadOptions
from arpo.errors import DataError, notify
from arpo.types import Example

DEMO_FOLDER = Path(__file__).parent / "demo"


@dataclass(frozen=True)
class Corpus:
    train: list[Example]
    validation: list[Example]
    target: list[Example]
    labels: list[str]
    domains: list[str]  # of the sources
    has_pairs: bool
    fingerprints: list[str]


def read_corpus(
    source: Sequence[str],
    target: Sequence[str],
    options: ReadOptions,
    *,
    validation: float,
    template: str,
    seed: int,
) -> Corpus:
    first = read_file(source[0], options)
    files = [
        first,
        *(read_file(path, options, pairs=first.has_pairs) for path in (*source[1:], *target)),
    ]
    if options.domain is None:
        files = _with_distinct_domains(files)
    labels = _shared_labels(files[: len(source)])
    rows = [
        [replace(row, template=template) for row in file.relabelled(labels, "the source").examples]
        for file in files
    ]
    sources, targets = (
        [row for own in part for row in own] for part in (rows[: len(source)], rows[len(source) :])
    )

    known = {_content(row) for row in sources}
    for file in files[len(source) :]:
        if overlap := sum(_content(row) in known for row in file.examples):
            notify(
                f"{overlap} of the {len(file.examples)} rows of {file.path} are also in "
                "the source, which flatters its score."
            )
    train, held_out = _split(sources, validation, seed)
    domains = list(dict.fromkeys(row.domain for row in sources))
    return Corpus(
        train, held_out, targets, labels, domains, first.has_pairs, [file.sha256 for file in files]
    )


def _content(row: Example) -> tuple[str, str | None]:
    return row.text, row.pair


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
            f"The source has {len(labels)} labels in {len(every)} rows, too few rows of "
            "each to learn "
            f"from: {brief(labels)}. If that is the wrong column, set data.label."
        )
    if strays := [label for label, count in Counter(every).items() if count == 1]:
        notify(f"The label(s) {brief(strays)} have one row each. Is that a typo, or a total row?")
    return labels


def _split(rows: Sequence[Example], share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Holds out that share of each domain and label. Copies of a text stay on one side."""
    cells: dict[tuple[str, str | None], list[Example]] = defaultdict(list)
    for row in rows:
        cells[row.domain, row.label].append(row)
    rng, held = random.Random(seed), set()
    for cell in cells.values():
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
