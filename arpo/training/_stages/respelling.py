"""The stage that puts a respeller before each classifier."""

from collections.abc import Sequence
from dataclasses import replace

from arpo.data import weighted_counts
from arpo.errors import TrainingWarning, notify
from arpo.evaluation import Predictor, fixed_sample
from arpo.spelling import Respeller, checked_glossary
from arpo.training._stage import Records, Stage, StageContext
from arpo.types import Example

_ROWS = 1000
_MOST_COST = 0.005  # of accuracy


class Respelling(Stage):
    """Puts a `Respeller` before each classifier.

    It learns the words that at least five training or unlabelled rows have. It is left out where it
    costs more than one validation row, and more than half a point.

    Args:
        glossary: Words and phrases that are never rewritten, and that a typo may be corrected to.

    Example:
        >>> stages = [ClosedFormHead(), Respelling(glossary=["Zorblet"])]
        >>> Trainer(model, corpus, TrainingArguments(steps=0), stages=stages).train()
        >>> model.respellers["main"](["a graet zorblte"])
        ['a great zorblet']
    """

    name = "respelling"

    def __init__(self, *, glossary: Sequence[str] = ()) -> None:
        self.glossary = checked_glossary(glossary)

    def after_tuning(self, context: StageContext) -> Records:
        model = context.model
        records = {}
        for task, corpus in context.corpora.items():
            if not corpus.labels:
                continue
            respeller = Respeller.from_texts(
                [*corpus.train, *corpus.unlabelled],
                model.backbone.tokenizer,
                glossary=self.glossary,
            ).without_rare_words()
            predictor = context.predictor(task)
            rows = fixed_sample(corpus.validation, _ROWS)
            before = _right(replace(predictor, respeller=None), rows)
            after = _right(replace(predictor, respeller=respeller), rows)
            used = before - after <= max(1, _MOST_COST * len(rows))
            if used:
                model.respellers[task] = respeller
            else:
                notify(
                    f"Respelling is off: with it, {before - after:.0f} more of {len(rows)} "
                    "validation rows are wrong.",
                    TrainingWarning,
                )
            records[task] = {
                "used": used,
                "accuracy": after / len(rows),
                "without": before / len(rows),
            }
        return records


def _right(predictor: Predictor, rows: Sequence[Example]) -> float:
    """Returns how many rows are right, where one of the mean weight counts as one."""
    is_right = dict(zip(rows, (predictor.margins(rows) > 0).tolist(), strict=True))
    return weighted_counts(rows, lambda row: is_right[row]).get(True, 0.0)
