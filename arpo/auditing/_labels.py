"""Matches a model's outputs to the data's labels, or says how to."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from arpo.data import label_key
from arpo.errors import DataError, DataWarning, notify, unknown

_UNNAMED = re.compile(r"LABEL_(\d+)")
_SHORT_FORMS = {"pos": "positive", "neg": "negative", "neu": "neutral"}


def in_order(labels: Iterable[str]) -> list[str]:
    """Each once, as scikit-learn sorts its classes: by value if all are numbers, and else as text.

    Capitals come first in a text, so "Spam" is before "ham".
    """
    labels = sorted(set(labels))
    try:
        values = {label: float(label_key(label)) for label in labels}
    except ValueError:
        return labels
    if not all(map(math.isfinite, values.values())):  # "inf" is a word
        return labels
    return sorted(labels, key=values.__getitem__)


def matched_labels(
    names: Sequence[str] | int,
    found: Sequence[str],
    given: Sequence[Any] | Mapping[Any, Any] | None,
) -> list[str]:
    """The data's label for each output. `names` are the model's, or just their number."""
    if isinstance(names, int):
        if given is None and names == len(found):
            notify(
                f"Took the model's columns to be {list(found)}. If they are not, pass labels=.",
                DataWarning,
            )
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
