"""Answers the rows of a file a block at a time, and prints or writes the answers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from arpo.data import Table, table_writer
from arpo.evaluation import Predictor
from arpo.tasks import Task
from arpo.trust import Decider, Decision
from arpo.types import Example, Progress

Block = tuple[Table, list[Example]]  # some rows of a file, as they stand and as examples
_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Answer:
    """The model's answer to one row.

    Attributes:
        row: As it was given.
        read: The row after any respelling.
        fields: A "label" or "labels" with the "probabilities", or in other tasks a "prediction".
        decision: Whether a person should see the row, if an accuracy was asked for.
    """

    row: Example
    read: Example
    fields: dict[str, Any]
    decision: Decision | None = None

    def record(self, show_text: bool) -> dict[str, Any]:
        """Returns the JSON object that `arpo predict` prints."""
        record = self._decided(self.fields) | {"text": self.row.text}
        if self.row.pair is not None:
            record["pair"] = self.row.pair
        if show_text:
            record |= self._texts_read()
        return record

    def cells(self, show_text: bool) -> dict[str, Any]:
        """Returns the cells that are added to its row of a table, by column."""
        match self.fields:
            case {"label": label, "probabilities": probabilities}:
                cells = {"label": label, "probability": probabilities[label]}
            case {"labels": labels, "probabilities": probabilities}:
                cells = {"labels": "; ".join(labels)}
                for label, probability in probabilities.items():
                    cells[f"probability_{label}"] = probability
            case {"prediction": list(completions)}:
                cells = {f"prediction_{number}": text for number, text in enumerate(completions, 1)}
            case _:
                cells = dict(self.fields)
        cells = self._decided(cells)
        if show_text:
            cells |= self._texts_read()
        return cells

    def _decided(self, values: dict[str, Any]) -> dict[str, Any]:
        """Adds the decision. The answer of a row that is passed on becomes only a suggestion."""
        if self.decision is None:
            return values
        key = "label" if "label" in values else "labels"
        is_answered = self.decision.passed_on is None
        return values | {
            key: values[key] if is_answered else None,
            "passed_on": self.decision.passed_on,
            "suggested": None if is_answered else values[key],
            "novelty": round(self.decision.novelty, 4),
        }

    def _texts_read(self) -> dict[str, str]:
        if self.read.pair is None:
            return {"read": self.read.text}
        return {"read": self.read.text, "read_pair": self.read.pair}


def answer_records(
    predictor: Predictor, blocks: Iterable[Block], decider: Decider | None, *, show_text: bool
) -> Iterator[dict[str, Any]]:
    """Yields the JSON object of each row's answer."""
    for _, answers in _answered(predictor, blocks, decider):
        for answer in answers:
            yield answer.record(show_text)


def write_answers(
    predictor: Predictor,
    blocks: Iterable[Block],
    out: Path,
    decider: Decider | None,
    *,
    show_text: bool,
    progress: Progress,
) -> int:
    """Writes each row with its answer to the table `out`, and returns the number of rows."""
    done = 0
    with table_writer(out) as write:
        for table, answers in _answered(predictor, blocks, decider):
            added = []
            for answer in answers:
                added.append(answer.cells(show_text))
                if len(added) % _CHUNK_ROWS == 0 or len(added) == len(table.rows):
                    progress("Predicting", done + len(added), 0)
            write(table, added)
            done += len(added)
    return done


def _answered(
    predictor: Predictor, blocks: Iterable[Block], decider: Decider | None
) -> Iterator[tuple[Table, Iterator[Answer]]]:
    """Yields each block's table with its answers, which are computed as they are taken.

    At the end it warns once of the rows, in all blocks, that were cut or unreadable.
    """
    faults: Counter[str] = Counter()
    without_respeller = replace(predictor, respeller=None)

    def answers(rows: list[Example]) -> Iterator[Answer]:
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            read = predictor.respelt(chunk)
            faults.update(predictor.task.reading_faults(read))
            if decider is None:
                yield from map(Answer, chunk, read, _fields(without_respeller, read))
            else:
                logits, features = without_respeller.logits_and_features(read)
                fields = _label_fields(predictor.task, logits)
                yield from map(Answer, chunk, read, fields, decider(logits, features))

    for table, rows in blocks:
        yield table, answers(rows)
    predictor.task.notify_of_reading(faults)


def _fields(predictor: Predictor, rows: Sequence[Example]) -> list[dict[str, Any]]:
    """Returns `Answer.fields` for each row."""
    task = predictor.task
    if not task.labels:
        return [{"prediction": prediction} for prediction in predictor.predict(rows)]
    return _label_fields(task, predictor.logits(rows))


def _label_fields(task: Task, logits: Tensor) -> list[dict[str, Any]]:
    probabilities = task.probabilities(logits).tolist()
    fields = []
    for prediction, row_probabilities in zip(task.decode(logits), probabilities, strict=True):
        key = "labels" if isinstance(prediction, list) else "label"
        rounded = [round(probability, 6) for probability in row_probabilities]
        by_label = dict(zip(task.labels, rounded, strict=True))
        fields.append({key: prediction, "probabilities": by_label})
    return fields
