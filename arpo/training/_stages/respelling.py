from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from arpo.errors import notify
from arpo.evaluation import fixed_sample
from arpo.spelling import Respeller
from arpo.training._stages.base import Records, Stage

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer

_ROWS = 1000
_MOST_COST = 0.005  # of accuracy


class Respelling(Stage):
    """Puts a `Respeller` before each classifier.

    It is left out where it costs more than one validation row, and more than half a point.

    Example:
        >>> stages = [ClosedFormHead(), Respelling()]
        >>> Trainer(model, corpus, TrainingArguments(steps=0), stages=stages).train()
        >>> model.respellers["main"](["graet"])
        ['great']
    """

    name = "respelling"

    def __init__(self, *, glossary: Sequence[str] = ()) -> None:
        self.glossary = glossary

    def after_tuning(self, trainer: "Trainer") -> Records:
        model, records = trainer.model, {}
        for task, corpus in trainer.corpora.items():
            if not corpus.labels:
                continue
            texts = (text for row in corpus.train for text in (row.text, row.pair) if text)
            respeller = Respeller.from_texts(texts, model.backbone.tokenizer)
            plain, rows = trainer.predictor(task), fixed_sample(corpus.validation, _ROWS)
            before, after = (
                int((replace(plain, respeller=own).margins(rows) > 0).sum())
                for own in (None, respeller)
            )
            if used := before - after <= max(1, _MOST_COST * len(rows)):
                model.respellers[task] = respeller
            else:
                notify(
                    f"Respelling is off: with it, {before - after} more of {len(rows)} validation "
                    "rows are wrong."
                )
            records[task] = {
                "used": used,
                "accuracy": after / len(rows),
                "without": before / len(rows),
            }
        return records
