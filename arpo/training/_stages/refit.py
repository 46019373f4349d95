"""The stage that lets the head learn from the validation rows too, once they have served."""

import copy
from dataclasses import replace

from arpo.training._readouts import readout_of, refit_readout
from arpo.training._stage import Records, Stage, StageContext
from arpo.training._stages.head import ClosedFormHead, head_stage
from arpo.training._stages.self_training import SelfTraining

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

    def after_tuning(self, context: StageContext) -> Records:
        records = {}
        for task, corpus in context.corpora.items():
            earlier = context.stage_records[task]
            is_adapted = earlier.get(SelfTraining.name, {}).get("used")
            has_spare_rows = not (corpus.is_few_shot or corpus.is_zero_shot)
            has_use = has_spare_rows and len(corpus.train) <= _MOST_ROWS
            if ClosedFormHead.name in earlier and has_use and not is_adapted:
                predictor = context.predictor(task)
                weights = readout_of(predictor).state_dict()
                context.heads[task].before_refit = copy.deepcopy(weights)
                recipe = head_stage(context.stages).recipe(context.args)
                recipe = replace(recipe, penalty=earlier[ClosedFormHead.name]["penalty"])
                refit_readout(predictor, corpus, recipe, context.progress)
                records[task] = {"rows": len(corpus.train) + len(corpus.validation)}
        return records
