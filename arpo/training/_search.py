"""`StrategySearch`: trainings with many strategies, and the choice among them."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from arpo._component import Component, describe
from arpo.errors import ConfigError, ConfigWarning, RunError, notify, require, unknown
from arpo.optim import ProcessGroup
from arpo.perturb import Operator, by_name
from arpo.runs import METRICS, TRIALS, Checkpoint, RunFolder
from arpo.search import Acquisition, Study, acquisitions
from arpo.training._ray import ray_workers, require_ray
from arpo.training._resuming import require_trials
from arpo.training._strategies import OBJECTIVES, Outcome, Plan, strategy_space, usable_operators
from arpo.training._study import RunAll, StrategyStudy
from arpo.training._trainer import Folder, Trainer
from arpo.training._trials import LOSS_RANGES, Request, Results, TrialRunner, loss_settings
from arpo.training._warmup import SharedWarmup


class StrategySearch(Component):
    """Searches for the operators, their strengths, alpha and the gate's threshold.

    It weighs accuracy, robustness and cost on the validation rows. The first trials are the
    trainer's own strategy, and no perturbation.

    Args:
        trainer: An untrained one. Every trial is a copy of it, and it ends with the chosen model.
        trials: How many.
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
        self.trainer, self.trials, self._workers = trainer, trials, workers
        more = usable_operators(by_name(operators), trainer.corpora)
        self._operators = more | trainer.strategy.operators
        self._forks = trials > 1 and fork and not losses
        self._choosing = fidelity if self._forks else 1.0, finalists, prefer or {}, limits or {}
        self._study_options = {"acquisition": acquisition, "initial": initial}

        own = {
            name: op for name, op in self._operators.items() if name in trainer.strategy.operators
        }
        default = Plan.of(trainer.strategy, trainer.args.alpha, trainer.gate)
        default = replace(
            default,
            operators={name: op.strength for name, op in own.items()},
            settings=loss_settings(trainer) if losses else {},
        )
        earlier = [
            replace(plan, settings=default.settings | plan.settings)
            for plan in _earlier_plans(warm_start)[: trials // 3]
        ]
        self._first = [default, default.without_operators(), *earlier]

    def get_config(self) -> dict[str, Any]:
        """Without the default acquisition, so that a search begun under another default resumes."""
        config = super().get_config()
        return {k: v for k, v in config.items() if (k, v) != ("acquisition", "ehvi")}

    def run(self, folder: Folder | None = None, *, choose: int | None = None) -> None:
        """Runs the trainer's stages, with the search in place of its one tuning.

        Args:
            folder: Each trial is saved there as it ends, and the same call resumes.
            choose: The trial to end with, counted from 1, in place of the search's own choice.
        """
        trainer = self.trainer
        if not (trainer._steps and (self._operators or self._first[0].settings)):
            notify(
                "With no steps or no operator there is no strategy to search for.", ConfigWarning
            )
            trainer.train(folder)
            return
        with contextlib.ExitStack() as stack:
            folder = folder or stack.enter_context(tempfile.TemporaryDirectory())
            settings = describe(self)
            stack.enter_context(trainer._working_in(folder, settings))
            if trainer.folder:
                require_trials(trainer.folder)
            trainer._prepare(settings)
            runner = TrialRunner(trainer, self._operators, self._forks)
            if not trainer.folder:
                runner.follow()
                return
            study = self._open_study(trainer.folder)
            if choose is None:
                with self._running(runner) as run_all:
                    study.run(run_all)
            ProcessGroup().broadcast(None)
            Checkpoint(trainer.folder, "").clear()
            SharedWarmup.remove_from(trainer.folder)
            number = study.choose() if choose is None else choose - 1
            outcome = stored_outcome(trainer.folder, number)
            plan = Plan(**outcome.record["strategy"])
            if plan.settings and "invariant_share" in trainer.model.tuning.get_config():
                # The trial split its prefix elsewhere. The caller's model takes over its parts.
                vars(trainer.model).update(vars(runner.trainer_for(plan).model))
            trainer._choice = {"trial": number, "trials": self.trials, "search": study.summary()}
            trainer._finish(outcome)

    def _open_study(self, folder: RunFolder) -> StrategyStudy:
        names, began_with = list(self._operators), folder.manifest().get("operators")
        if folder.has(TRIALS) and sorted(began_with or names) != sorted(names):
            raise RunError(
                f"{folder.path} began with the operators {began_with}, but {names} can run now. "
                "Resume where the same extras are installed, or choose another folder."
            )
        if began_with is None:
            folder.update_manifest({"operators": names})
        default, slot = self._first[0], 1 / (self.trainer.model.tuning.length or 20)
        ranges = {name: LOSS_RANGES[name] for name in default.settings}
        if ranges:  # each part of the prefix needs a slot
            ranges["invariant_share"] = min(max(0.1, slot), 0.49), max(min(0.9, 1 - slot), 0.51)
        strengths = {name: own.max_strength for name, own in self._operators.items()}
        options: dict[str, Any] = self._study_options | {"seed": self.trainer.args.seed}
        return StrategyStudy(
            folder,
            strategy_space(strengths, ranges, default),
            lambda space: Study(space, OBJECTIVES, **options),
            *(self._first, self.trials, *self._choosing),
        )

    @contextlib.contextmanager
    def _running(self, runner: TrialRunner) -> Iterator[RunAll]:
        trainer = self.trainer
        here = contextlib.nullcontext(runner.run_all)
        with ray_workers(runner, self._workers) if self._workers else here as run_all:

            def logged(requests: Iterable[Request]) -> Results:
                for request, result in run_all(requests):
                    if isinstance(result, Outcome):
                        for step, terms in enumerate(
                            result.record["steps"] if self._workers else ()
                        ):
                            trainer.log(request.name, terms, step)
                        trainer.log("trials", result.record["scores"], request.number)
                    yield request, result
                    trainer.progress(request.name, trainer._steps, trainer._steps)

            yield logged


def check_search(
    acquisition: Any, prefer: Iterable[str], limits: Iterable[str], workers: int
) -> None:
    if isinstance(acquisition, str):
        acquisitions.get(acquisition)
    for key, names in (("prefer", prefer), ("limits", limits)):
        for name in names:
            if name not in OBJECTIVES:
                raise ConfigError(unknown(f"objective in search.{key}", name, OBJECTIVES))
    if workers and ProcessGroup().size > 1:
        raise ConfigError("Use search.workers or `accelerate launch`, but not both.")
    if workers:
        require_ray()


def stored_outcome(folder: RunFolder, number: int) -> Outcome:
    if not (outcome := Outcome.read(folder, number)):
        paths = folder.path.glob("trials/[0-9]*.safetensors")
        saved = sorted(int(path.stem) + 1 for path in paths if int(path.stem) != number)
        raise RunError(
            f"{folder.path} has no model from trial {number + 1}. Trained in full: {saved}."
        )
    return outcome


def _earlier_plans(run: str | os.PathLike[str] | None) -> list[Plan]:
    """The strategy that a finished run chose, and then the rest of its front."""
    if run is None:
        return []
    folder = RunFolder(run)
    folder.manifest()
    if not folder.has(METRICS):
        raise RunError(f"search.warm_start: {folder.path} is not finished.")
    metrics = folder.read_json(METRICS)
    search = metrics.get("search") or {"front": []}
    records = [metrics, *(search["trials"][number] for number in search["front"])]
    return [Plan(**record["strategy"]) for record in records]
