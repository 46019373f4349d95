from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from arpo.evaluation import fit_temperature, fixed_sample
from arpo.training._stages.base import Records, Stage

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

_ROWS = 2000
_FEWEST_FOR_A_THRESHOLD = 20  # validation rows with the label
# A tie goes to the first, which is the nearest to a half.
_THRESHOLDS = sorted((step / 20 for step in range(2, 17)), key=lambda own: abs(own - 0.5))


class Calibration(Stage):
    """Fits a temperature to the validation rows, and for multi-label text each label's threshold.

    A closed-form head is divided by the temperature, which changes no prediction. For any other
    head it is only reported. A self-trained head is fitted to its new domain, and is left alone.

    Example:
        >>> stages = [ClosedFormHead(), Calibration()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> trainer.stage_records["main"]["calibration"]["temperature"] > 0
        True
    """

    name = "calibration"

    def after_tuning(self, trainer: "Trainer") -> Records:
        return {
            task: _calibrate(trainer, task)
            for task, corpus in trainer.corpora.items()
            if corpus.labels and "self_training" not in trainer.stage_records[task]
        }


@torch.no_grad()
def _calibrate(trainer: "Trainer", name: str) -> dict[str, Any]:
    predictor, rows = trainer.predictor(name), fixed_sample(trainer.corpora[name].validation, _ROWS)
    task: Any = predictor.task
    logits, targets = predictor.logits(rows), task.targets(rows)
    temperature, readout = fit_temperature(logits, targets), trainer.model.readout(predictor.head)
    record: dict[str, Any] = {"rows": len(rows), "temperature": round(temperature, 3)}
    record["applied"] = bool(readout)
    if readout:
        readout.weight.div_(temperature)
        readout.bias.div_(temperature)
        logits = logits / temperature
    if targets.ndim > 1:
        task.thresholds = _thresholds(logits.sigmoid(), targets)
        trainer.model.specs[name].facts["thresholds"] = task.thresholds
        record["thresholds"] = dict(zip(task.labels, task.thresholds, strict=True))
    return record


def _thresholds(chances: Tensor, targets: Tensor) -> list[float]:
    """Those of the best F1. Labels with few rows share the one of the best F1 over all labels."""
    given = chances > torch.tensor(_THRESHOLDS)[:, None, None]
    hits, sizes = (given * targets).sum(1), (given + targets).sum(1)
    shared = (hits.sum(1) / sizes.sum(1).clamp_min(1)).argmax()
    own = (hits / sizes.clamp_min(1)).argmax(0)
    best = torch.where(targets.sum(0) >= _FEWEST_FOR_A_THRESHOLD, own, shared)
    return [_THRESHOLDS[index] for index in best.tolist()]
