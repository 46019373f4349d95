"""Each method takes a problem and a seed, and returns the points that it tried, in order."""

import math
import warnings
from functools import partial

import optuna

from arpo.search import Choice, Study

TRIALS, START_UP = 35, 5


def run_arpo(problem, seed, trials=TRIALS, **options):
    names = [f"f{index}" for index in range(len(problem.noise))]
    study = Study(problem.space, dict.fromkeys(names, "min"), seed, initial=START_UP, **options)
    score = problem.scorer(seed)
    for _ in range(trials):
        trial = study.ask()
        values = score(trial.params)
        if values is None:
            study.tell(trial, error="crashed")
        else:
            study.tell(trial, dict(zip(names, values, strict=True)))
    return study


def _ours(problem, seed, **options):
    return [trial.params for trial in run_arpo(problem, seed, **options).trials]


def _optuna(problem, seed, *, sampler, flat=False):
    """With `flat`, a strength is suggested even where its operator is off."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    score = problem.scorer(seed)

    def objective(trial):
        for name, parameter in problem.space.items():
            if isinstance(parameter, Choice):
                trial.suggest_categorical(name, parameter.options)
            elif flat or (parameter.when or {}).items() <= trial.params.items():
                trial.suggest_float(name, parameter.low, parameter.high, log=parameter.log)
        return score(trial.params) or [math.nan] * len(problem.noise)

    with warnings.catch_warnings(action="ignore"):
        study = optuna.create_study(
            directions=["minimize"] * len(problem.noise), sampler=sampler(seed=seed)
        )
        study.optimize(objective, n_trials=TRIALS)
    return [trial.params for trial in study.trials]


_GP = partial(optuna.samplers.GPSampler, n_startup_trials=START_UP)
_TPE = partial(optuna.samplers.TPESampler, n_startup_trials=START_UP)
# Its default population of 50 would make all 35 trials random.
_NSGA = partial(optuna.samplers.NSGAIISampler, population_size=START_UP)

METHODS = {
    "arpo": _ours,
    "sobol": partial(_ours, acquisition="sobol"),
    "optuna_tpe": partial(_optuna, sampler=_TPE),
    "optuna_nsga2": partial(_optuna, sampler=_NSGA),
    "optuna_gp": partial(_optuna, sampler=_GP),
    # Optuna's GP leaves conditional parameters to chance, so it is also tried without conditions.
    "optuna_gp_flat": partial(_optuna, sampler=_GP, flat=True),
}
