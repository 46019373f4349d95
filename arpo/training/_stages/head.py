"""The stages that fit the head to cached features."""

from typing import TYPE_CHECKING, Any

from arpo._component import rebuilt
from arpo.errors import RunError, notify, require
from arpo.losses import Disentanglement, TermWeights
from arpo.optim import ProcessGroup
from arpo.runs import START
from arpo.training._head.readouts import fit_readout, self_train_readout
from arpo.training._head.recipe import HeadRecipe
from arpo.training._stages.base import Records, Stage

if TYPE_CHECKING:
    from arpo.training._trainer import Trainer


class ClosedFormHead(Stage):
    """Fits each task's linear head to the untuned features, with every (domain, label) alike.

    With two domains or more, the head reads a narrow domain-invariant (DI) map of the features,
    which is learnt beside a domain-specific (DS) one under independence terms.

    Args:
        penalty: Of the ridge fit, in units of a feature's variance.
        split: Whether DI and DS are learnt.
        independence: The weight that keeps the domain out of DI.
        invariant_width: DI's width.
        search: Cross-validates those of the three that are None. Without it they are 1, 0.5 and
            the number of labels.
        terms: Its measures of dependence and its `beta_specific` are used.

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
    ) -> None:
        require(penalty is None or penalty > 0, f"penalty must be above 0, got {penalty}.")
        self.penalty, self.split, self.independence = penalty, split, independence
        self.invariant_width, self.search = invariant_width, search
        self._terms = terms or Disentanglement()

    def before_tuning(self, trainer: "Trainer") -> Records:
        processes = ProcessGroup()
        start = processes.broadcast(None if processes.rank else self._stored_or_fitted(trainer))
        trainer.model.load_readouts(start["weights"])
        return start["heads"]

    def _recipe(self, trainer: "Trainer") -> HeadRecipe:
        def terms(di: int, ds: int, labels: int, domains: int, weight: float) -> Disentanglement:
            return rebuilt(
                self._terms,
                **{"width": di, "specific_width": ds, "labels": labels, "domains": domains},
                weights=TermWeights(weight, 0.1, 0, 0, conditional=weight / 4),
                beta_invariant=0,  # the ridge objective already keeps the label in DI
                seed=trainer.args.seed,
            )

        searched = self.independence, self.invariant_width, self.search
        build = terms if self.split else None
        return HeadRecipe(self.penalty, build, *searched, trainer.args.balanced, trainer.args.seed)

    def _stored_or_fitted(self, trainer: "Trainer") -> dict[str, Any]:
        folder, recipe = trainer.folder, self._recipe(trainer)
        if folder and folder.has(START):
            try:
                return folder.read_state(START)
            except RunError as error:
                notify(f"{error} The head is fitted again.")
        heads = {
            task: fit_readout(
                trainer.predictor(task), trainer.corpora[task], recipe, trainer.progress
            )
            for task in trainer.model.tasks_with_readouts
        }
        start = {"weights": trainer.model.readout_weights(), "heads": heads}
        if folder and heads:
            folder.write_state(START, start)
        return start


class SelfTraining(Stage):
    """Fits a classifier's closed-form head again, with its surest guesses at the unlabelled rows.

    It estimates the labels' shares in those rows, and does nothing for a corpus that has none.

    Example:
        >>> corpus = read_corpus("books.tsv", unlabelled="kitchen.tsv")
        >>> stages = [ClosedFormHead(), SelfTraining()]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> list(trainer.stage_records["main"]["self_training"]["shares"])
        ['Bad', 'Good']
    """

    name = "self_training"

    def after_tuning(self, trainer: "Trainer") -> Records:
        recipe, records = head_stage(trainer)._recipe(trainer), {}
        for task, corpus in trainer.corpora.items():
            chosen = trainer.stage_records[task].get(ClosedFormHead.name)
            if chosen and corpus.unlabelled and corpus.has_classes:
                predictor = trainer.predictor(task)
                records[task] = self_train_readout(
                    predictor, corpus, recipe, chosen, trainer.progress
                )
        return records


def head_stage(trainer: "Trainer") -> ClosedFormHead:
    own = (stage for stage in trainer.stages if isinstance(stage, ClosedFormHead))
    return next(own, ClosedFormHead())
