"""The stage that lets the head learn from the validation rows too, once they have served."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from arpo.models import Readout
from arpo.training._embedding import embed
from arpo.training._head.readouts import name_features, readout_of, rows_of
from arpo.training._head.ridge import Linear, Ridge, Rows
from arpo.training._stages.base import Records, Stage
from arpo.training._stages.head import ClosedFormHead, head_stage
from arpo.training._stages.self_training import SelfTraining

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

_MOST_ROWS = 5000  # beyond these, a tenth more changes nothing
_NO_PENALTY = 1e-6


class Refit(Stage):
    """Moves each closed-form head by what the validation rows add to its fit. Put it last.

    The head keeps its calibration. A run's scores on those rows are from before this stage. It
    leaves out a head that was self-trained, a corpus with `shots`, and one of over 5,000 rows.

    Example:
        >>> stages = [ClosedFormHead(), Calibration(), Refit()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> trainer.stage_records["main"]["refit"]
        {'rows': 80}
    """

    name = "refit"

    def after_tuning(self, trainer: "Trainer") -> Records:
        records = {}
        for task, corpus in trainer.corpora.items():
            earlier = trainer.stage_records[task]
            is_adapted = earlier.get(SelfTraining.name, {}).get("used", False)
            has_spare_rows = not (corpus.is_few_shot or corpus.is_zero_shot)
            has_use = has_spare_rows and len(corpus.train) <= _MOST_ROWS
            if ClosedFormHead.name in earlier and has_use and not is_adapted:
                records[task] = _refit(trainer, task)
        return records


@contextlib.contextmanager
def before_the_refit(trainer: "Trainer", task: str) -> Iterator[None]:
    """Within it, the task's head has not seen the validation rows."""
    if task not in trainer._before_refit:
        yield
        return
    readout = readout_of(trainer.predictor(task))
    refitted = copy.deepcopy(readout.state_dict())
    readout.load(trainer._before_refit[task])
    try:
        yield
    finally:
        readout.load(refitted)


@torch.no_grad()
def _refit(trainer: "Trainer", task: str) -> dict[str, Any]:
    predictor = trainer.predictor(task)
    corpus = trainer.corpora[task]
    readout = readout_of(predictor)
    examples = [*corpus.train, *corpus.validation]
    features = embed(replace(predictor, respeller=None), examples, trainer.progress)
    rows = rows_of(
        predictor, corpus, examples, _head_inputs(readout, features), balanced=trainer.args.balanced
    )
    names = name_features(predictor, corpus) if head_stage(trainer).names else None
    if names is not None:
        rows = replace(rows, names=_head_inputs(readout, names))
    # A narrow DI map has been shrunk already.
    chosen = trainer.stage_records[task][ClosedFormHead.name]
    penalty = _NO_PENALTY if readout.is_split else chosen["penalty"]
    logits = readout(features)[0].cpu().double()
    change = _change(rows, len(corpus.train), logits, penalty)

    trainer._before_refit[task] = copy.deepcopy(readout.state_dict())
    weight = change.weight.float().to(readout.weight)
    if readout.is_split:
        readout.weight.add_(weight)
    else:
        readout.invariant.copy_(readout.invariant @ readout.weight + weight)
        torch.nn.init.eye_(readout.weight)
    readout.bias.add_(change.bias.float().to(readout.bias))
    return {"rows": len(examples)}


def _head_inputs(readout: Readout, features: Tensor) -> Tensor:
    inputs = readout(features)[1] if readout.is_split else readout.standardise(features)
    return inputs.cpu().double()


def _change(rows: Rows, trained_on: int, logits: Tensor, penalty: float) -> Linear:
    """The fit to all the rows less that to the first `trained_on`, on the scale of the `logits`."""
    before = Ridge(rows[torch.arange(trained_on)]).solve(penalty)
    after = Ridge(rows).solve(penalty)
    scores = before(rows.features)
    scores = scores - scores.mean(0)
    logits = logits - logits.mean(0)
    if rows.has_classes:  # one factor for all, and what the labels share says nothing
        scores = scores - scores.mean(1, keepdim=True)
        factor = (scores * logits).sum() / scores.square().sum().clamp_min(1e-30)
    else:
        factor = (scores * logits).sum(0) / scores.square().sum(0).clamp_min(1e-30)
    bias = after.bias - before.bias
    if rows.has_classes:  # a label with no training rows has no fit to move
        bias = bias * (rows.labels[:trained_on].bincount(minlength=rows.outputs) > 0)
    return Linear(factor * (after.weight - before.weight), factor * bias)
