"""`compare`: the config of each run in a comparison."""

import functools
import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arpo.composer._compared_job import ComparedJob
from arpo.composer._config import as_settings
from arpo.composer._fit_schema import FIT, resolve_run
from arpo.composer._job import ConfigSource
from arpo.composer._schema import Config
from arpo.composer._sweep import checked_sweep, variants
from arpo.errors import ConfigError, require
from arpo.types import Progress, no_progress


def compare(
    config: ConfigSource,
    methods: Sequence[str],
    overrides: Iterable[str] = (),
    *,
    seeds: int = 3,
    lr_factors: Sequence[float] = (),
    sweep: Mapping[str, Iterable[Any]] | None = None,
    strengths: Sequence[float] = (),
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Fits each method for each seed, and returns what it saves as `out`/comparison.json.

    With no target, each domain of the source is held out in turn. Finished runs are reused.
    `out`/comparison.html shows the results, with each method's learning curves.

    Args:
        config: As for `compose`. Every method shares it.
        methods: Each is a name, and then any keys of its own: "prompt train.steps=600". The others
            are compared with the first.
        overrides: "KEY=VALUE" strings, for all of them.
        seeds: How many, from the config's `seed` on.
        lr_factors: Multiples of each method's learning rate to choose from. The choice is made
            for each held-out domain, by the first seed's score on the source's validation rows.
        sweep: Values for config keys. Each method is also fitted with each, one key at a time.
            Keys joined by "+" take the value together: `{"loss.invariant+loss.specific": [0]}`.
        strengths: From 0 to 1. Each method is also scored under edits of tokens, of phrases and of
            the task, at each of these.
        overwrite: Lets comparison.json and comparison.html replace files that `compare` did not
            write. They never replace an input.
        progress: Called with the name of a stage, how much of it is done, and its total.

    Example:
        >>> config = {"data.source": "books.tsv", "data.target": "dvd.tsv", "out": "runs/both"}
        >>> list(arpo.compare(config, ["head", "head head.penalty=30"], seeds=1)["table"])
        ['head', 'head head.penalty=30']
        >>> results = arpo.compare(config, ["head"], seeds=1, sweep={"head.penalty": [30]})
        >>> list(results["sweeps"]["head.penalty"]["head"])
        ['30']
    """
    require(len(set(methods)) == len(methods) > 0, "Name one method or more, each once.")
    require(seeds >= 1 and min(lr_factors, default=1) > 0, "seeds and lr_factors must be above 0.")
    require(
        all(isinstance(strength, int | float) and 0 <= strength <= 1 for strength in strengths),
        f"Each strength is a share from 0 to 1, got {list(strengths)}.",
    )
    values = checked_sweep(sweep or {}, tunes_rate=bool(lr_factors))
    shared = FIT.flatten(as_settings(config)) | FIT.flatten(FIT.parse_overrides(overrides))
    base, _ = FIT.resolve(shared)
    backbones: dict[object, Any] = {}
    folder = FIT.folder(base)
    from arpo.composer._filling import fill_from_tuning
    from arpo.experiments import Comparison
    from arpo.report import COMPARISON, check_comparison, write_comparison

    @functools.cache
    def configured(method: str) -> Config:
        config, objects = resolve_run(shared, _keys_of(method), {"out": None})
        fill_from_tuning(config, objects)
        return config

    def prepare(method: str, fold: str | None, seed: int, factor: float) -> ComparedJob:
        given = shared | FIT.flatten({"seed": seed, **_keys_of(method)})
        rate = {"train.lr": factor * (configured(method).train.lr or 0)}
        if "train.lr" in given:
            given |= rate
        if fold is not None:
            given["data.hold_out"] = [fold]
        parent = folder.path / _file_name(method) / _file_name(fold or "target")
        return ComparedJob(given, parent / f"seed-{seed}-lr-{factor:g}", rate, backbones)

    if base.tasks:
        raise ConfigError("A comparison takes one task, so leave `tasks` unset.")
    folds: list[str | None] = [None]
    if not (base.data.target or base.data.hold_out):
        require(
            not any("data.hold_out" in name.split("+") for name in values),
            "With no target each domain is held out in turn, so data.hold_out needs no sweep.",
        )
        folds = list(_source_domains(shared))
    swept = variants(values, methods, configured)
    every_method = list(methods)
    for by_method in swept.values():
        for by_value in by_method.values():
            every_method += by_value.values()
    inputs = [path for method in every_method for path in _inputs(configured(method))]
    if isinstance(config, str | os.PathLike):
        inputs.append(os.fspath(config))
    check_comparison(folder, inputs, overwrite=overwrite)
    comparison = Comparison(
        prepare=prepare,
        methods=methods,
        folds=folds,
        seeds=range(base.seed, base.seed + seeds),
        lr_factors=lr_factors,
        variants=swept,
        strengths=strengths,
        progress=progress,
    )
    results = comparison.run()
    folder.write_json(COMPARISON, results)
    write_comparison(folder)
    return results


def _source_domains(settings: Mapping[str, Any]) -> list[str]:
    from arpo.composer._corpora import read_corpora

    config, objects = resolve_run(settings, {"out": None})
    (corpus,) = read_corpora(config, objects).values()
    domains = list(dict.fromkeys(row.domain for row in corpus.validation))
    if len(domains) < 2:
        raise ConfigError(
            "A comparison needs a --target, or two source domains to hold out in turn."
        )
    return domains


def _inputs(config: Config) -> list[str]:
    """The files and folders that a run reads."""
    data = config.data
    names = [*data.source, *data.target, *data.unlabelled, config.model.name, config.transfer.run]
    return [name for name in names if name]


def _keys_of(method: str) -> dict[str, Any]:
    try:
        name, *keys = shlex.split(method) or [""]
    except ValueError as error:
        raise ConfigError(f"Cannot read the method {method!r}: {error}.") from None
    return {"method": name, **FIT.parse_overrides(keys)}


def _file_name(text: str) -> str:
    safe = re.sub(r"[^\w=-]+", "_", text, flags=re.ASCII)[:60]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
