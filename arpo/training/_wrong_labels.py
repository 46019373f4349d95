"""The labelled rows whose labels are likeliest to be wrong."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from arpo.data import Table, table_writer
from arpo.errors import DataWarning
from arpo.evaluation import Predictor
from arpo.heads import Rows
from arpo.runs import WRONG_LABELS, RunFolder
from arpo.tasks import Task
from arpo.training._readouts import readout_of, shares_of
from arpo.training._stage import StageContext
from arpo.trust import Suspects, label_indicators
from arpo.types import Example

_ROWS_IN_THE_METRICS = 10


def training_suspects(
    predictor: Predictor, examples: Sequence[Example], features: Tensor, out_of_fold: Rows
) -> Suspects:
    """Ranks the rows that a closed-form head was just fitted to, with no pass of the backbone."""
    # Of very many rows, cross-validation takes a sample. Then no one row moves the head.
    logits = readout_of(predictor)(features)[0].detach().cpu().double()
    shares = shares_of(predictor)
    log_shares = 0.0 if shares is None else shares.log()
    logits[out_of_fold.positions] = out_of_fold.features + log_shares
    return Suspects.among(predictor.task, logits, predictor.task.targets(examples).cpu())


def wrong_label_summary(context: StageContext) -> dict[str, Any] | None:
    """Returns what metrics.json holds of them, or None if no task's rows were ranked."""
    if all(head.suspects is None for head in context.heads.values()):
        return None
    records = wrong_labels(context)
    return {"listed": len(records), "first": records[:_ROWS_IN_THE_METRICS]}


def write_wrong_labels(context: StageContext, folder: RunFolder) -> None:
    """Writes the table, unless the folder has one, in which a user may be mending labels."""
    if folder.has(WRONG_LABELS):
        return
    records = wrong_labels(context)
    if records:
        columns = list(dict.fromkeys(name for record in records for name in record))
        cells = [{name: record.get(name) for name in columns} for record in records]
        # Nobody asked for this table, so its escaped formulas are not worth a notice.
        quietly = warnings.catch_warnings(action="ignore", category=DataWarning)
        with quietly, table_writer(folder.path / WRONG_LABELS) as write:
            write(Table([], [[] for _ in cells]), cells)


def wrong_labels(context: StageContext) -> list[dict[str, Any]]:
    """Returns the suspects among the training and validation rows, least likely label first."""
    found = []
    for name, corpus in context.corpora.items():
        suspects = context.heads[name].suspects
        if suspects is None:
            continue
        predictor = context.predictor(name)
        with context.before_refit(name):
            logits = predictor.logits(corpus.validation)
        targets = predictor.task.targets(corpus.validation).cpu()
        held_out = Suspects.among(predictor.task, logits, targets)
        records = _records(predictor.task, corpus.train, suspects)
        records += _records(predictor.task, corpus.validation, held_out)
        if len(context.corpora) > 1:
            records = [{"task": name} | record for record in records]
        found += records
    return sorted(found, key=lambda record: record["probability"])


def _records(task: Task, examples: Sequence[Example], suspects: Suspects) -> list[dict[str, Any]]:
    rows = [examples[position] for position in suspects.rows.tolist()]
    if not rows:
        return []
    given = label_indicators(task, task.targets(rows).cpu())
    answers = task.decode(suspects.logits)
    records = []
    for index, row in enumerate(rows):
        labels = [task.labels[column] for column in given[index].nonzero()[:, 0]]
        answer = answers[index]
        record: dict[str, Any] = {"text": row.text}
        if row.pair is not None:
            record["pair"] = row.pair
        record["domain"] = row.domain
        record["label"] = "; ".join(labels)
        record["suggested"] = "; ".join(answer) if isinstance(answer, list) else answer
        record["probability"] = float(suspects.probabilities[index])
        records.append(record)
    return records
