"""The table of attacked texts that turned a right answer into a wrong one, for training on."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from arpo.data import Table, table_writer
from arpo.errors import DataError, DataWarning, notify
from arpo.evaluation import Flip, is_right, true_label
from arpo.runs import mark_as_ours
from arpo.tasks import Task

# A sign with a word after it, as in "+ve". A spreadsheet would run it.
_LIKE_A_FORMULA = re.compile(r"[=@]|[+-](?![\d.]*\Z)")


def check_labels(path: Path, labels: Iterable[str]) -> None:
    """Raises if this kind of table would not keep the labels as they are."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return
    for label in labels:
        if _LIKE_A_FORMULA.match(label):
            raise DataError(
                f"In {path} the label {label!r} would gain a ', or a spreadsheet would run it as a "
                "formula. Write .jsonl, .xlsx or .parquet."
            )


def write_turned(path: Path, task: Task, flips: Sequence[Flip]) -> int:
    """Writes each distinct text that turned a right answer, and returns their number."""
    distinct: dict[object, Flip] = {}
    for flip in flips:
        # With several labels, an attack can also worsen an answer that was partly wrong.
        if is_right(task, flip.row, flip.was) and not is_right(task, flip.row, flip.predicted):
            distinct.setdefault((flip.attacked.text, flip.attacked.pair, flip.row.label), flip)
    if not distinct:
        outcome = "was left as it was" if path.exists() else "was not written"
        notify(f"No attack turned a right answer, so {path} {outcome}.", DataWarning)
        return 0
    turned = list(distinct.values())
    texts = Table(["text"], [[flip.attacked.text] for flip in turned], how={"header": True})
    with table_writer(path) as write:
        write(texts, [_other_cells(task, flip) for flip in turned])
    mark_as_ours(path)
    return len(turned)


def _other_cells(task: Task, flip: Flip) -> dict[str, Any]:
    """The reader knows "text", "text_pair" and "label" by name, and none of the other columns."""
    cells = {
        "text_pair": flip.attacked.pair,
        "label": true_label(task, flip.row),
        "predicted": flip.predicted,
        "attack": flip.attack,
        "original": flip.row.text,
        "original_pair": flip.row.pair,
        "domain": flip.row.domain,
    }
    if flip.row.pair is None:
        del cells["text_pair"]
        del cells["original_pair"]
    return cells
