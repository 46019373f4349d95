"""The stage that fits the head to cached features."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from arpo.errors import RunError, RunWarning, notify, require
from arpo.evaluation import fixed_sample
from arpo.heads import HeadRecipe, Rows, map_terms
from arpo.losses import Disentanglement
from arpo.optim import ProcessGroup
from arpo.runs import START, RunFolder, current_start
from arpo.training._arguments import TrainingArguments
from arpo.training._embedding import embed_shared
from arpo.training._readouts import fit_readout, fit_to_names
from arpo.training._stage import Records, Stage, StageContext
from arpo.training._wrong_labels import training_suspects
from arpo.trust import Suspects

_MOST_UNLABELLED_ROWS = 2000  # of which a zero-shot head takes the mean


class ClosedFormHead(Stage):
    """Fits each task's linear head to the untuned features, with every (domain, label) alike.

    With two domains or more, the head reads a narrow domain-invariant (DI) map of the features,
    which is learnt beside a domain-specific (DS) one under independence terms.

    Args:
        penalty: The ridge penalty, in units of a feature's variance.
        split: Whether DI and DS are learnt.
        independence: The weight that keeps the domain out of DI.
        invariant_width: DI's width.
        search: Cross-validates those of the three that are None. Without it they are 1, 0.5 and
            the number of labels.
        terms: Its measures of dependence and its `beta_specific` are used.
        names: Draws each class's mean toward the features of its name, as far as the rows bear
            that out. The record's `name_rows` says how many rows a name was worth.

    Example:
        >>> stages = [ClosedFormHead(penalty=3.0)]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> trainer.stage_records["main"]["head"]["penalty"]
        3.0
    """

    name = "head"

    def __init__(
        self,
        penalty: float | None = None,
        *,
        split: bool = True,
        independence: float | None = None,
        invariant_width: int | None = None,
        search: bool = True,
        terms: Disentanglement | None = None,
        names: bool = True,
    ) -> None:
        require(penalty is None or penalty > 0, f"penalty must be above 0, got {penalty}.")
        self.penalty = penalty
        self.split = split
        self.independence = independence
        self.invariant_width = invariant_width
        self.search = search
        self.names = names
        self._terms = terms or Disentanglement()

    def before_tuning(self, context: StageContext) -> Records:
        processes = ProcessGroup()
        start = processes.broadcast(None if processes.rank else _stored_start(context.folder))
        if start is None:
            start = self._fitted_start(context)
        context.model.load_readouts(start["weights"])
        for task, columns in start["out_of_fold"].items():
            context.heads[task].out_of_fold = Rows(**columns)
        for task, columns in start["suspects"].items():
            context.heads[task].suspects = Suspects(**columns)
        return start["heads"]

    def recipe(self, args: TrainingArguments) -> HeadRecipe:
        """Returns how this stage fits a head to features."""
        return HeadRecipe(
            penalty=self.penalty,
            build_terms=map_terms(self._terms, args.seed) if self.split else None,
            weight=self.independence,
            width=self.invariant_width,
            search=self.search,
            balanced=args.balanced,
            seed=args.seed,
            names=self.names,
        )

    def _fitted_start(self, context: StageContext) -> dict[str, Any]:
        """Every process embeds its share of the rows, and the first fits the heads."""
        processes = ProcessGroup()
        start: dict[str, Any] = {"heads": {}, "out_of_fold": {}, "suspects": {}}
        for task in context.model.tasks_with_readouts:
            predictor = context.predictor(task)
            corpus = context.corpora[task]
            features = embed_shared(predictor, corpus.train, context.progress)
            if corpus.is_zero_shot:
                rows = fixed_sample(corpus.unlabelled, _MOST_UNLABELLED_ROWS)
                unlabelled = embed_shared(predictor, rows, context.progress) if rows else None
                fit_to_names(predictor, corpus, features, unlabelled)
                start["heads"][task] = {"zero_shot": True, "unlabelled_rows": len(rows)}
            elif not processes.rank:
                context.progress("Fitting the head", 0, 1)
                fitted = fit_readout(predictor, corpus, features, self.recipe(context.args))
                context.progress("Fitting the head", 1, 1)
                start["heads"][task] = fitted.record
                start["out_of_fold"][task] = dataclasses.asdict(fitted.out_of_fold)
                if corpus.labels:
                    suspects = training_suspects(
                        predictor, corpus.train, features, fitted.out_of_fold
                    )
                    start["suspects"][task] = suspects._asdict()
        start["weights"] = context.model.readout_weights()
        if context.folder and start["heads"]:
            context.folder.write_state(START, start)
        return processes.broadcast(start)


def head_stage(stages: Sequence[Stage]) -> ClosedFormHead:
    """Returns the first `ClosedFormHead` among the stages, or else a default one."""
    for stage in stages:
        if isinstance(stage, ClosedFormHead):
            return stage
    return ClosedFormHead()


def _stored_start(folder: RunFolder | None) -> dict[str, Any] | None:
    if folder and folder.has(START):
        try:
            return current_start(folder.read_state(START))
        except RunError as error:
            notify(f"{error} The head is fitted again.", RunWarning)
    return None
