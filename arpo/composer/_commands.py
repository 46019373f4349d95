"""What the command line asks for, beyond `compose` and `load`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from arpo.composer._config import KEYS, parse_overrides, read_settings
from arpo.composer._job import Job, compose_layers
from arpo.composer._model import File, file_options, load
from arpo.composer._presets import DEMO, METHODS
from arpo.data._reader import read_file
from arpo.estimators import independence_penalties, mi_estimators
from arpo.gate import policies
from arpo.models import tunings
from arpo.perturb import operators
from arpo.search import acquisitions

_PREDICT_ROWS = 512


def compose_command(
    flags: dict[str, Any], config: File | None, overrides: Sequence[str], *, demo: bool
) -> Job:
    given = {name: value for name, value in flags.items() if value}
    return compose_layers(
        DEMO if demo else {},
        read_settings(config) if config else {},
        given,
        parse_overrides(overrides),
    )


def predict_file(run: File, file: File, overrides: Iterable[str]) -> Iterator[dict[str, Any]]:
    model = load(run)
    rows, labels = model._read(file, overrides, labelled=False).examples, model.labels
    for start in range(0, len(rows), _PREDICT_ROWS):
        chunk = rows[start : start + _PREDICT_ROWS]
        scores = model.predict_proba(
            row.text if row.pair is None else (row.text, row.pair) for row in chunk
        )
        for row, shares in zip(chunk, scores.tolist(), strict=True):
            yield {
                "label": labels[shares.index(max(shares))],
                "probabilities": {
                    label: round(share, 6) for label, share in zip(labels, shares, strict=True)
                },
                "text": row.text,
            } | ({} if row.pair is None else {"pair": row.pair})


def inspect_file(file: File, overrides: Iterable[str]) -> dict[str, Any]:
    data = read_file(file, file_options(overrides))
    first = [
        {"text": row.text, "label": row.label} | ({} if row.pair is None else {"pair": row.pair})
        for row in data.examples[:3]
    ]
    return data.summary() | {"first_rows": first}


def component_names() -> dict[str, list[str]]:
    return {
        "methods": list(METHODS),
        "tunings": tunings.names(),
        "mi_estimators": mi_estimators.names(),
        "independence_penalties": independence_penalties.names(),
        "operators": operators.names(),
        "gate_policies": policies.names(),
        "acquisitions": acquisitions.names(),
        "config_keys": list(KEYS),
    }
