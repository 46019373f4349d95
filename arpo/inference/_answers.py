"""A model's answers to the rows of a file, a block at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from arpo.data import Table, table_writer
from arpo.evaluation import Predictor
from arpo.types import Example, Progress

Block = tuple[Table, list[Example]]
_CHUNK_ROWS = 512


@dataclass(frozen=True)
class Answer:
    row: Example
    read: Example  # the row after any respelling
    fields: dict[str, Any]

    def record(self, show_text: bool) -> dict[str, Any]:
        """What `arpo predict` prints."""
        record = self.fields | {"text": self.row.text}
        if self.row.pair is not None:
            record["pair"] = self.row.pair
        return record | self._texts_read() if show_text else record

    def cells(self, show_text: bool) -> dict[str, Any]:
        """What is added to its row of a table."""
        match self.fields:
            case {"label": label, "probabilities": chances}:
                cells = {"label": label, "probability": chances[label]}
            case {"labels": labels, "probabilities": chances}:
                cells = {"labels": "; ".join(labels)}
                cells |= {f"probability_{label}": chance for label, chance in chances.items()}
            case {"prediction": list(completions)}:
                cells = {f"prediction_{number}": text for number, text in enumerate(completions, 1)}
            case _:
                cells = self.fields
        return cells | self._texts_read() if show_text else cells

    def _texts_read(self) -> dict[str, str]:
        if self.read.pair is None:
            return {"read": self.read.text}
        return {"read": self.read.text, "read_pair": self.read.pair}


def answer_records(
    predictor: Predictor, blocks: Iterable[Block], *, show_text: bool
) -> Iterator[dict[str, Any]]:
    for _, answers in _answered(predictor, blocks):
        for answer in answers:
            yield answer.record(show_text)


def write_answers(
    predictor: Predictor, blocks: Iterable[Block], out: Path, *, show_text: bool, progress: Progress
) -> int:
    """Returns how many rows it wrote."""
    done = 0
    with table_writer(out) as write:
        for table, answers in _answered(predictor, blocks):
            added = []
            for answer in answers:
                added.append(answer.cells(show_text))
                if len(added) % _CHUNK_ROWS == 0 or len(added) == len(table.rows):
                    progress("Predicting", done + len(added), 0)
            write(table, added)
            done += len(added)
    return done


def _answered(
    predictor: Predictor, blocks: Iterable[Block]
) -> Iterator[tuple[Table, Iterator[Answer]]]:
    """A block's answers are computed as they are taken. Cut rows are counted over all blocks."""
    faults: Counter[str] = Counter()
    without_respeller = replace(predictor, respeller=None)

    def answers(rows: list[Example]) -> Iterator[Answer]:
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            read = predictor.respelt(chunk)
            faults.update(predictor.task.reading_faults(read))
            yield from map(Answer, chunk, read, _fields(without_respeller, read))

    for table, rows in blocks:
        yield table, answers(rows)
    predictor.task.notify_of_reading(faults)


def _fields(predictor: Predictor, rows: Sequence[Example]) -> list[dict[str, Any]]:
    task = predictor.task
    if not task.labels:
        return [{"prediction": answer} for answer in predictor.predict(rows)]
    logits = predictor.logits(rows)
    return [
        {
            "labels" if isinstance(said, list) else "label": said,
            "probabilities": {
                label: round(chance, 6) for label, chance in zip(task.labels, chances, strict=True)
            },
        }
        for said, chances in zip(
            task.decode(logits), task.probabilities(logits).tolist(), strict=True
        )
    ]
