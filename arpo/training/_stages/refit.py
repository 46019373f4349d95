"""The stage that lets the head learn from the validation rows too, once they have served."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from arpo.training._head.readouts import readout_of
from arpo.training._head.refit import refit_readout
from arpo.training._stages.base import Records, Stage
from arpo.training._stages.head import ClosedFormHead, head_stage
from arpo.training._stages.self_training import is_self_trained

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

_MOST_ROWS = 5000  # beyond these, a tenth more changes nothing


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
            is_adapted = is_self_trained(trainer, task)
            has_spare_rows = not (corpus.is_few_shot or corpus.is_zero_shot)
            has_use = has_spare_rows and len(corpus.train) <= _MOST_ROWS
            if ClosedFormHead.name in earlier and has_use and not is_adapted:
                predictor = trainer.predictor(task)
                trainer._before_refit[task] = copy.deepcopy(readout_of(predictor).state_dict())
                recipe = head_stage(trainer)._recipe(trainer.args)
                recipe = replace(recipe, penalty=earlier[ClosedFormHead.name]["penalty"])
                refit_readout(predictor, corpus, recipe, trainer.progress)
                records[task] = {"rows": len(corpus.train) + len(corpus.validation)}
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
