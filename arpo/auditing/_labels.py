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
    """Returns the distinct labels in the order of scikit-learn's classes.

    That is by value if all are numbers, and else as text. Capitals come first in a text, so "Spam"
    is before "ham".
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
    outputs: Sequence[str] | int,
    data_labels: Sequence[str],
    given: Sequence[Any] | Mapping[Any, Any] | None,
) -> list[str]:
    """Returns the data's label for each of the model's outputs.

    Args:
        outputs: The model's names for its outputs, or just their number.
        data_labels: The labels of the data, as `in_order` gives them.
        given: The `labels` argument of `audit`.
    """
    if isinstance(outputs, int):
        if given is None and outputs == len(data_labels):
            notify(
                f"Took the model's columns to be {list(data_labels)}. If they are not, pass "
                "labels=.",
                DataWarning,
            )
            return list(data_labels)
        outputs = [str(index) for index in range(outputs)]
    spelling_in_data = {_key(label): label for label in data_labels}
    matched = [spelling_in_data.get(_key(name), name) for name in _renamed(outputs, given)]
    unmatched = [label for label in data_labels if label not in matched]
    if unmatched:
        spare_outputs = [
            name for name, label in zip(outputs, matched, strict=True) if label not in data_labels
        ]
        raise DataError(
            f"The data has the label(s) {unmatched[:12]}, and the model has {list(outputs)[:12]}. "
            f"{_advice(spare_outputs, unmatched)}"
        )
    return matched


def _renamed(outputs: Sequence[str], given: Sequence[Any] | Mapping[Any, Any] | None) -> list[str]:
    """Returns the names of the outputs, after the changes that the user asked for."""
    if given is None:
        return list(outputs)
    if isinstance(given, Mapping):
        known = {_key(name) for name in outputs}
        for name in given:
            if _key(str(name)) not in known:
                raise DataError(unknown("label of the model", str(name), outputs))
        new_names = {_key(str(old)): str(new) for old, new in given.items()}
        return [new_names.get(_key(name), name) for name in outputs]
    if isinstance(given, str) or len(given) != len(outputs):
        raise DataError(
            f"labels must name each of the model's {len(outputs)} outputs, got {given!r}."
        )
    return list(map(str, given))


def _advice(spare_outputs: Sequence[str], unmatched: Sequence[str]) -> str:
    """Returns what to do about labels of the data that match no output."""
    if not spare_outputs:
        return "Leave those rows out, with data.no_label."
    pairs = dict(zip(spare_outputs, unmatched, strict=False))
    example = dict(list(pairs.items())[:4])
    flags = " ".join("--label " + shlex.quote(f"{old}={new}") for old, new in example.items())
    return f"Say which is which, as in {flags} (in Python, labels={example})."


def _key(name: str) -> str:
    """Returns a key that the spellings of one label share, such as "LABEL_1" and "1"."""
    unnamed = _UNNAMED.fullmatch(name)
    key = label_key(unnamed[1] if unnamed else name)
    return _SHORT_FORMS.get(key, key)
