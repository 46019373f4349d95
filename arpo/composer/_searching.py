"""Builds a run's search from the config."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from arpo.composer._parts import SEARCHED_LOSS_KEYS, Parts
from arpo.errors import ConfigError, RunError, notify, unknown
from arpo.perturb import Operator
from arpo.runs._folder import METRICS, RunFolder
from arpo.search import Study, acquisitions
from arpo.training._ray import require_ray
from arpo.training._search import Search
from arpo.training._strategies import OBJECTIVES, Plan, strategy_space

# The ranges of appendix B.4.2, with every weight allowed down to 0.
_LOSS_RANGES = {
    "invariant": (0.0, 1.0),
    "specific": (0.0, 1.0),
    "orthogonality": (0.0, 0.5),
    "contrastive": (0.0, 0.3),
    "conditional": (0.0, 0.2),
    "temperature": (0.01, 0.2),
    "positive_quantile": (0.1, 0.9),
    "negative_quantile": (0.1, 0.9),
    "invariant_share": (0.1, 0.9),
}


def check_search(parts: Parts) -> None:
    search = parts.config.search
    if "search.acquisition" not in parts.objects:
        acquisitions.get(search.acquisition)
    for key, names in (("prefer", search.prefer), ("limits", search.limits)):
        for name in names:
            if name not in OBJECTIVES:
                raise ConfigError(unknown(f"objective in search.{key}", name, OBJECTIVES))
    if search.workers:
        require_ray()
    _earlier_plans(search.warm_start)


def default_plan(parts: Parts, usable: Mapping[str, Operator]) -> Plan:
    config = parts.config
    on = {
        n: op.strength for n, op in usable.items() if n in config.strategy.operators and op.strength
    }
    settings = {}
    if config.search.losses and config.search.trials:
        settings = {name: getattr(config.loss, name) for name in SEARCHED_LOSS_KEYS}
        settings["positive_quantile"], settings["negative_quantile"] = config.loss.quantiles or (
            0.5,
            0.5,
        )
        settings["invariant_share"] = config.model.invariant_share
    return Plan(on, config.strategy.alpha, getattr(parts.gate(None), "threshold", None), settings)


def forks(parts: Parts) -> bool:
    search = parts.config.search
    return search.trials > 1 and search.fork and not search.losses and parts.config.train.steps != 0


def build_search(parts: Parts, usable: Mapping[str, Operator], folder: RunFolder) -> Search | None:
    """Its first trials are the default strategy, no perturbation, and an earlier run's best."""
    config, search = parts.config, parts.config.search
    if not search.trials:
        return None
    if not config.train.steps:
        notify("With train.steps=0 there is no strategy to search for.")
        return None
    if not usable and not search.losses:
        notify("There is no operator to search over, so the model is trained once.")
        return None
    default, slot = default_plan(parts, usable), 1 / config.model.prefix_length
    ranges = {name: _LOSS_RANGES[name] for name in default.settings}
    if ranges:  # each part of the prefix needs a slot
        ranges["invariant_share"] = min(max(0.1, slot), 0.49), max(min(0.9, 1 - slot), 0.51)
    space = strategy_space({name: op.max_strength for name, op in usable.items()}, ranges, default)
    acquisition = parts.objects.get("search.acquisition", search.acquisition)
    build_study = functools.partial(
        Study,
        objectives=OBJECTIVES,
        seed=config.seed,
        acquisition=acquisition,
        initial=search.initial,
    )
    earlier = [
        replace(plan, settings=default.settings | plan.settings)
        for plan in _earlier_plans(search.warm_start)[: search.trials // 3]
    ]
    first, share = (
        [default, default.without_operators(), *earlier],
        search.fidelity if forks(parts) else 1.0,
    )
    return Search(
        folder,
        space,
        build_study,
        first,
        search.trials,
        share,
        search.finalists,
        search.prefer,
        search.limits,
    )


def _earlier_plans(run: str | None) -> list[Plan]:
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
