"""Matches a model's outputs to the data's labels, or says how to."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arpo.data import label_key
from arpo.errors import DataError, notify, unknown

_UNNAMED = re.compile(r"LABEL_(\d+)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SHORT_FORMS = {"pos": "positive", "neg": "negative", "neu": "neutral"}


def in_order(labels: Iterable[str]) -> list[str]:
    """Each once, as a reader sorts those of one file: numbers by value, and then words."""

    def rank(label: str) -> tuple[float, str]:
        key = label_key(label)
        return float(key) if _NUMBER.fullmatch(key) else float("inf"), key

    return sorted(dict.fromkeys(labels), key=rank)


def matched_labels(
    names: Sequence[str] | int,
    found: Sequence[str],
    given: Sequence[Any] | Mapping[Any, Any] | None,
) -> list[str]:
    """The data's label for each output. `names` are the model's, or just their number."""
    if isinstance(names, int):
        if given is None and names == len(found):
            notify(f"Took the model's columns to be {list(found)}. If they are not, pass labels=.")
            return list(found)
        names = [str(index) for index in range(names)]
    if isinstance(given, Mapping):
        own = {_key(name): name for name in names}
        for name in given:
            if _key(str(name)) not in own:
                raise DataError(unknown("label of the model", str(name), names))
        renamed = {_key(str(old)): str(new) for old, new in given.items()}
        mapped = [renamed.get(_key(name), name) for name in names]
    elif given is not None:
        if isinstance(given, str) or len(given) != len(names):
            raise DataError(
                f"labels must name each of the model's {len(names)} outputs, got {given!r}."
            )
        mapped = list(map(str, given))
    else:
        mapped = list(names)
    spelled = {_key(label): label for label in found}
    mapped = [spelled.get(_key(name), name) for name in mapped]
    if strangers := [label for label in found if label not in mapped]:
        pairs = dict(
            zip(
                (own for own, new in zip(names, mapped, strict=True) if new not in found),
                strangers,
                strict=False,
            )
        )
        flags = " ".join(
            f"--label {shlex.quote(f'{old}={new}')}" for old, new in list(pairs.items())[:4]
        )
        advice = (
            f"Say which is which, as in {flags} (in Python, "
            f"labels={dict(list(pairs.items())[:4])})."
            if pairs
            else "Leave those rows out, with data.no_label."
        )
        raise DataError(
            f"The data has the label(s) {strangers[:12]}, and the model has {list(names)[:12]}. "
            f"{advice}"
        )
    return mapped


def _key(name: str) -> str:
    key = label_key(unnamed[1] if (unnamed := _UNNAMED.fullmatch(name)) else name)
    return _SHORT_FORMS.get(key, key)
