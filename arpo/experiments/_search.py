"""`StrategySearch`: trainings with many strategies, and the choice among them."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from arpo._component import Component, describe
from arpo.errors import ConfigError, ConfigWarning, RunError, notify, require, unknown
from arpo.experiments._loss_settings import LOSS_RANGES, loss_settings
from arpo.experiments._ray import ray_workers, require_ray
from arpo.experiments._strategies import OBJECTIVES, Plan, strategy_space
from arpo.experiments._study import StrategyStudy
from arpo.experiments._trials import Request, Results, RunAll, TrialRunner
from arpo.experiments._warmup import SharedWarmup
from arpo.optim import ProcessGroup
from arpo.perturb import Operator, by_name
from arpo.runs import METRICS, TRIALS, WEIGHTS, Checkpoint, RunFolder
from arpo.search import Acquisition, Choice, Float, Study, acquisitions
from arpo.training import Outcome, Selection, Trainer, strategy_record, usable_operators


class StrategySearch(Component):
    """Searches for the operators, their strengths, alpha and the gate's threshold.

    It weighs accuracy, robustness and cost on the validation rows. The first trials are the
    trainer's own strategy, and no perturbation.

    Args:
        trainer: An untrained one. Every trial is a copy of it, and it ends with the chosen model.
        trials: How many trials to run.
        operators: More to switch on and off, beside those of the trainer's strategy.
        initial: Trials before the first surrogate model is fitted.
        acquisition: A name in `arpo.search.acquisitions`, or a built one.
        prefer: Weights on the objectives. Without any, the knee of the front is chosen.
        limits: The worst acceptable value of any objective.
        fidelity: A trial's share of the steps after its gate opens.
        finalists: The best short trials, which are then trained in full.
        fork: Trains the steps before the gate opens once. Short trials need it.
        losses: Also searches the settings of the trainer's `disentanglement`. Then none can fork.
        warm_start: A finished run, whose best strategies are tried early.
        workers: Trials that run at once on Ray. 0 needs no Ray.

    Example:
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=3))
        >>> search = StrategySearch(trainer, 2, operators=[operators.create("pgd")])
        >>> search.run()
        >>> len(trainer.evaluate(probes=False)["search"]["trials"])
        2
    """

    _inputs = ("trainer", "workers")

    def __init__(
        self,
        trainer: Trainer,
        trials: int,
        *,
        operators: Iterable[Operator] | Mapping[str, Operator] = (),
        initial: int = 5,
        acquisition: str | Acquisition = "ehvi",
        prefer: Mapping[str, float] | None = None,
        limits: Mapping[str, float] | None = None,
        fidelity: float = 0.15,
        finalists: int = 3,
        fork: bool = True,
        losses: bool = False,
        warm_start: str | os.PathLike[str] | None = None,
        workers: int = 0,
    ) -> None:
        require(min(trials, finalists) >= 1, "trials and finalists must be at least 1.")
        require(0 < fidelity <= 1, f"fidelity must be above 0 and at most 1, got {fidelity}.")
        require(bool(trainer.disentanglement) or not losses, "losses=True needs a disentanglement.")
        check_search(acquisition, prefer or {}, limits or {}, workers)
        self.trainer = trainer
        self.trials = trials
        self._workers = workers
        extra_operators = usable_operators(by_name(operators), trainer.corpora)
        self._operators = extra_operators | trainer.strategy.operators
        self._forks = trials > 1 and fork and not losses
        self._fidelity = fidelity if self._forks else 1.0
        self._finalists = finalists
        self._prefer = prefer or {}
        self._limits = limits or {}
        self._acquisition = acquisition
        self._initial = initial

        default = Plan(**strategy_record(trainer.strategy, trainer.args.alpha, trainer.gate))
        # In the order of the space, which is the order in which a trial applies them.
        strengths = {
            name: default.operators[name] for name in self._operators if name in default.operators
        }
        settings = loss_settings(trainer) if losses else {}
        self._default = replace(default, operators=strengths, settings=settings)
        self._first_plans = [self._default, self._default.without_operators()]
        for plan in _earlier_plans(warm_start)[: trials // 3]:
            self._first_plans.append(replace(plan, settings=settings | plan.settings))

    def get_config(self) -> dict[str, Any]:
        """Leaves out the default acquisition, so a search begun under another default resumes."""
        config = super().get_config()
        if config["acquisition"] == "ehvi":
            del config["acquisition"]
        return config

    def run(
        self, folder: str | os.PathLike[str] | None = None, *, choose: int | None = None
    ) -> None:
        """Runs the trainer's stages, with the search in place of its one tuning.

        Args:
            folder: Each trial is saved there as it ends, and the same call resumes.
            choose: The trial to end with, counted from 1, in place of the search's own choice.
        """
        trainer = self.trainer
        if not (trainer.context.steps and (self._operators or self._default.settings)):
            notify(
                "With no steps or no operator there is no strategy to search for.", ConfigWarning
            )
            trainer.train(folder)
            return
        with contextlib.ExitStack() as stack:
            if not folder:
                folder = stack.enter_context(tempfile.TemporaryDirectory())
            settings = describe(self)
            stack.enter_context(trainer.working_in(folder, settings))
            if trainer.folder:
                _require_trials(trainer.folder)
            trainer.prepare()
            runner = TrialRunner(trainer, self._operators, self._forks)
            if not trainer.folder:  # only the first process has it, and leads the others
                runner.follow()
                return

            study = self._open_study(trainer.folder)
            if choose is None:
                with self._running(runner) as run_all:
                    study.run(run_all)
            runner.release_followers()
            Checkpoint(trainer.folder, "").clear()
            SharedWarmup.remove_from(trainer.folder)

            number = study.choose() if choose is None else choose - 1
            outcome = stored_outcome(trainer.folder, number)
            plan = Plan(**outcome.record["strategy"])
            if plan.settings and "invariant_share" in trainer.model.tuning.get_config():
                # The trial split its prefix elsewhere.
                trainer.model.become(runner.trainer_for(plan).model)
            trainer.finish(outcome, Selection(number, self.trials, study.summary(), settings))

    def _open_study(self, folder: RunFolder) -> StrategyStudy:
        names = list(self._operators)
        began_with = folder.manifest().get("operators")
        if folder.has(TRIALS) and sorted(began_with or names) != sorted(names):
            raise RunError(
                f"{folder.path} began with the operators {began_with}, but {names} can run now. "
                "Resume where the same extras are installed, or choose another folder."
            )
        if began_with is None:
            folder.update_manifest({"operators": names})

        def build_study(space: Mapping[str, Float | Choice]) -> Study:
            return Study(
                space,
                OBJECTIVES,
                seed=self.trainer.args.seed,
                acquisition=self._acquisition,
                initial=self._initial,
            )

        return StrategyStudy(
            folder=folder,
            space=self._space(),
            build_study=build_study,
            first=self._first_plans,
            trials=self.trials,
            share=self._fidelity,
            finalists=self._finalists,
            weights=self._prefer,
            limits=self._limits,
        )

    def _space(self) -> dict[str, Float | Choice]:
        ranges = {name: LOSS_RANGES[name] for name in self._default.settings}
        if ranges:  # each part of the prefix needs a slot
            slot = 1 / (self.trainer.model.tuning.length or 20)
            lowest = min(max(0.1, slot), 0.49)
            highest = max(min(0.9, 1 - slot), 0.51)
            ranges["invariant_share"] = (lowest, highest)
        strengths = {name: operator.max_strength for name, operator in self._operators.items()}
        return strategy_space(strengths, ranges, self._default)

    @contextlib.contextmanager
    def _running(self, runner: TrialRunner) -> Iterator[RunAll]:
        """Gives the function that runs trials, here or on Ray, and tells the callbacks of them."""
        trainer = self.trainer
        with contextlib.ExitStack() as stack:
            run_all: RunAll = runner.run_all
            if self._workers:
                run_all = stack.enter_context(ray_workers(runner, self._workers))

            def run_and_log(requests: Iterable[Request]) -> Results:
                for request, result in run_all(requests):
                    if isinstance(result, Outcome):
                        self._log(request, result)
                    yield request, result
                    trainer.progress(request.name, trainer.context.steps, trainer.context.steps)

            yield run_and_log

    def _log(self, request: Request, outcome: Outcome) -> None:
        if self._workers:  # which have no callbacks to log their steps to
            for step, terms in enumerate(outcome.record["steps"]):
                self.trainer.log(request.name, terms, step)
        self.trainer.log("trials", outcome.record["scores"], request.number)


def check_search(
    acquisition: Any, prefer: Iterable[str], limits: Iterable[str], workers: int
) -> None:
    if isinstance(acquisition, str):
        acquisitions.get(acquisition)
    elif not hasattr(acquisition, "scorer"):
        raise ConfigError(f"The acquisition must be a name or an Acquisition, got {acquisition!r}.")
    for key, names in (("prefer", prefer), ("limits", limits)):
        for name in names:
            if name not in OBJECTIVES:
                raise ConfigError(unknown(f"objective in search.{key}", name, OBJECTIVES))
    if workers and ProcessGroup().size > 1:
        raise ConfigError("Use search.workers or `accelerate launch`, but not both.")
    if workers:
        require_ray()


def stored_outcome(folder: RunFolder, number: int) -> Outcome:
    outcome = Outcome.read(folder, number)
    if outcome is None:
        paths = folder.path.glob("trials/[0-9]*.safetensors")
        saved = sorted(int(path.stem) + 1 for path in paths if int(path.stem) != number)
        raise RunError(
            f"{folder.path} has no model from trial {number + 1}. Trained in full: {saved}."
        )
    return outcome


def _require_trials(folder: RunFolder) -> None:
    """Refuses a folder that `Trainer.save` alone wrote, which holds only the chosen trial."""
    if folder.has(WEIGHTS) and (folder.path / "trials").is_dir() and not folder.has(TRIALS):
        folder.refuse("the saved model of a search, without the trials that it would resume from")


def _earlier_plans(run: str | os.PathLike[str] | None) -> list[Plan]:
    """Returns the strategy that a finished run chose, and then the rest of its front."""
    if run is None:
        return []
    folder = RunFolder(run)
    folder.manifest()  # which refuses a folder that is not a run
    if not folder.has(METRICS):
        raise RunError(f"search.warm_start: {folder.path} is not finished.")
    metrics = folder.read_json(METRICS)
    search = metrics.get("search") or {"front": []}
    records = [metrics, *(search["trials"][number] for number in search["front"])]
    return [Plan(**record["strategy"]) for record in records]
