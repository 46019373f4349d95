"""Runs a model over unlabelled rows for `check`, and draws the rows to label next."""

import itertools
import random
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from arpo.data import RowReader, table_writer
from arpo.errors import DataWarning
from arpo.evaluation import Predictor
from arpo.trust import Traffic
from arpo.types import Example, Progress

_CHUNK_ROWS = 512


def add_rows(
    traffic: Traffic, predictor: Predictor, rows: Iterable[Example], progress: Progress
) -> None:
    """Adds the rows a chunk at a time. At the end it warns of those that were cut or unreadable."""
    faults: Counter[str] = Counter()
    without_respeller = replace(predictor, respeller=None)
    remaining = iter(rows)
    while True:
        chunk = list(itertools.islice(remaining, _CHUNK_ROWS))
        if not chunk:
            break
        progress("Checking", traffic.rows, 0)
        read = predictor.respelt(chunk)
        faults.update(predictor.task.reading_faults(read))
        traffic.add(chunk, *without_respeller.logits_and_features(read))
    predictor.task.notify_of_reading(faults)


def rows_to_label(rows: int, wanted: int) -> list[int]:
    """Returns the numbers, from 1, of a random sample of the rows.

    Unsure and varied rows teach a model no more than these (see docs/benchmarks.md), and only a
    random sample also measures its accuracy.
    """
    return sorted(random.Random(0).sample(range(1, rows + 1), min(rows, wanted)))


def write_rows_to_label(
    reader: RowReader, file: Path, overrides: Iterable[str], numbers: Sequence[int], out: Path
) -> None:
    """Copies those rows of the file to `out`, with an empty column for the label if it has none."""
    wanted = set(numbers)
    label_column = "label"
    if reader.readings and reader.readings[0].header and reader.readings[0].label:
        label_column = reader.readings[0].label
    before = 0
    with table_writer(out) as write:
        blocks = reader.streamed(file, overrides)
        while before < numbers[-1]:
            # The check has read the file once, and given its notices.
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                table, _ = next(blocks)
            chosen = [index for index in range(len(table.rows)) if before + index + 1 in wanted]
            before += len(table.rows)
            if chosen:
                added = {} if label_column in table.columns else {label_column: ""}
                write(table.select(chosen), [added] * len(chosen))
