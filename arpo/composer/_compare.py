"""`compare`: the config of each run in a comparison."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from arpo.composer._config import as_settings
from arpo.composer._fit_schema import FIT, resolve_run
from arpo.composer._job import ConfigSource, Job
from arpo.errors import ConfigError, require
from arpo.types import Progress, no_progress


def compare(
    config: ConfigSource,
    methods: Sequence[str],
    overrides: Iterable[str] = (),
    *,
    seeds: int = 3,
    lr_factors: Sequence[float] = (),
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Fits each method for each seed, and returns what it saves as `out`/comparison.json.

    With no target, each domain of the source is held out in turn. Finished runs are reused.

    Args:
        config: As for `compose`. Every method shares it.
        methods: Each is a name, and then any keys of its own: "prompt train.steps=600". The others
            are compared with the first.
        overrides: "KEY=VALUE" strings, for all of them.
        seeds: How many, from the config's `seed` on.
        lr_factors: Multiples of each method's learning rate to choose from. The choice is made
            for each held-out domain, by the first seed's score on the source's validation rows.
        progress: Called with the name of a stage, how much of it is done, and its total.

    Example:
        >>> config = {"data.source": "books.tsv", "data.target": "dvd.tsv", "out": "runs/both"}
        >>> list(arpo.compare(config, ["head", "head head.penalty=30"], seeds=1)["table"])
        ['head', 'head head.penalty=30']
    """
    require(len(set(methods)) == len(methods) > 0, "Name one method or more, each once.")
    require(seeds >= 1 and min(lr_factors, default=1) > 0, "seeds and lr_factors must be above 0.")
    shared = FIT.flatten(as_settings(config)) | FIT.flatten(FIT.parse_overrides(overrides))
    base, backbones = FIT.resolve(shared)[0], dict[object, Any]()
    folder = FIT.folder(base)
    from arpo.composer._pipeline import fill_from_tuning
    from arpo.training import run_comparison

    def prepare(method: str, fold: str | None, seed: int, factor: float) -> Job:
        name, *keys = shlex.split(method) or [""]
        own = {"method": name, "seed": seed, **FIT.parse_overrides(keys)}
        fill_from_tuning(*(usual := resolve_run(shared, own, {"out": None})))
        rate = {"train.lr": factor * (usual[0].train.lr or 0)}
        own |= rate if "train.lr" in {*shared, *own} else {}
        own |= {} if fold is None else {"data.hold_out": [fold]}
        parent = folder.path / _file_name(method) / _file_name(fold or "target")
        out = {"out": parent / f"seed-{seed}-lr-{factor:g}"}
        return Job(shared, own, out, fallback=rate, backbones=backbones)

    if base.tasks:
        raise ConfigError("A comparison takes one task, so leave `tasks` unset.")
    folds: list[str | None] = [None]
    if not (base.data.target or base.data.hold_out):
        (corpus,) = Job(shared, {"out": None})._pipeline.corpora.values()
        if len(folds := list(dict.fromkeys(row.domain for row in corpus.validation))) < 2:
            raise ConfigError(
                "A comparison needs a --target, or two source domains to hold out in turn."
            )
    results = run_comparison(
        prepare, methods, folds, range(base.seed, base.seed + seeds), lr_factors, progress
    )
    folder.write_json("comparison.json", results)
    return results


def _file_name(text: str) -> str:
    safe = re.sub(r"[^\w=-]+", "_", text, flags=re.ASCII)[:60]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
