"""When two spellings are one label, and when a cell holds no label at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from arpo.errors import DataError, notify

_NUMBER = re.compile(r"\s*[+\-\u2212]?\d+(?:[.,]\d*)?\s*")
_WHOLE = re.compile(r"\+?(-?\d+)(?:[.,]0*)?")

# GLUE's files number their classes. These are the names that the numbers stand for.
_ENTAILMENT = ("entailment", "not_entailment")
_INFERENCE = ("entailment", "neutral", "contradiction")
GLUE_CLASSES = {
    "sst2": ("negative", "positive"),
    "qqp": ("not_duplicate", "duplicate"),
    "mnli": _INFERENCE,
    "mnli-mm": _INFERENCE,
    "qnli": _ENTAILMENT,
    "rte": _ENTAILMENT,
}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def label_key(cell: str) -> str:
    key = " ".join(unicodedata.normalize("NFKC", cell).replace("\u2212", "-").casefold().split())
    whole = _WHOLE.fullmatch(key)
    return whole[1] if whole else key


def placeholders(cells: Sequence[str], given: Sequence[str] | None, path: Path) -> set[str]:
    """The keys that stand for "no label" in this column."""
    if given is not None:
        return {"", *map(label_key, given)}
    counts = Counter[str]()
    for cell, count in Counter(cells).items():
        counts[label_key(cell)] += count
    others = set(counts) - {"", "-", "-1"}
    marks = {""} if "+" in others else {"", "-"}
    if others == {"1"} or any(key.startswith("-") for key in others):
        return marks
    if others == {"0", "1"} and counts["-1"] > len(cells) / 10:
        raise DataError(
            f"{path} has the labels -1, 0 and 1. If -1 is a class, set data.no_label=[]. "
            "If it marks rows with no label, set data.no_label=[-1]."
        )
    return marks | {"-1"}


def spellings(labels: Iterable[str], where: object) -> dict[str, str]:
    """For each key, its most common spelling. Numbers sort by value, before words."""
    variants: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        variants.setdefault(label_key(label), []).append(label)
    if merged := ["/".join(map(repr, names)) for names in variants.values() if len(names) > 1]:
        notify(f"{where}: read as one label each: {', '.join(merged)}.")

    def order(key: str) -> tuple[float, str]:
        return float(key.replace(",", ".")) if is_number(key) else float("inf"), key

    return {key: variants[key][0].strip() for key in sorted(variants, key=order)}
