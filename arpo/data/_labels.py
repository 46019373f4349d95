"""Decides when two spellings are one label, and when a cell holds no label at all."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from arpo.data._table import ReadOptions
from arpo.errors import DataError, DataWarning, notify

_NUMBER = re.compile(r"\s*[+\-\u2212]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]\d+)?\s*")
_WHOLE = re.compile(r"\+?(-?\d+)(?:[.,]0*)?")
_EXPONENT = re.compile(r"[+-]?\d+(?:\.\d*)?e[+-]0\d")  # as NumPy saves a whole number
COMMON_LABELS = {
    "0", "1", "2", "-1", "-", "true", "false", "yes", "no",
    "pos", "neg", "positive", "negative", "neutral",
}  # fmt: skip
# What a spreadsheet shows where a formula failed.
SPREADSHEET_ERRORS = {
    "#n/a", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!",
    "#spill!", "#calc!", "#error!", "#getting_data",
    # In German, French, Spanish, Italian, Portuguese, Dutch and Russian, and in LibreOffice.
    "#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!", "#n/d",
    "#¡valor!", "#¡ref!", "#¡div/0!", "#¿nombre?", "#valore!", "#rif!", "#nome?", "#valor!",
    "#n/b", "#waarde!", "#verw!", "#naam?", "#н/д", "#знач!", "#ссылка!", "#имя?", "#дел/0!",
    *(f"err:{number}" for number in range(501, 541)),
}  # fmt: skip
# What pandas, R and databases write for a missing value. Among words, each could be a class.
MISSING_VALUES = {"nan", "<na>", "na", "null", "\\n"}
_INVISIBLE = re.compile(r"[\u200b\u200e\u200f\u2060\ufeff]")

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
    """Returns a key that all spellings of a label share: "Good." and "good", or "1.0" and "1"."""
    cell = unicodedata.normalize("NFKC", _INVISIBLE.sub("", cell))
    key = " ".join(cell.replace("\u2212", "-").casefold().split())
    if key.endswith(".") and key[-2:-1].isalpha():
        return key[:-1]
    if _EXPONENT.fullmatch(key) and float(key).is_integer():
        return str(int(float(key)))
    whole = _WHOLE.fullmatch(key)
    return whole[1] if whole else key


def is_numeric(cells: Sequence[str]) -> bool:
    """Returns whether a column holds numbers, apart from blanks, dashes and formula errors."""
    values = set(map(label_key, set(cells))) - {"", "-"} - SPREADSHEET_ERRORS
    return bool(values) and all(map(is_number, values))


def holds_labels(cells: Sequence[str]) -> bool:
    """Returns whether a column looks like classes: mostly filled, with short values that repeat."""
    filled = [cell for cell in cells if cell.strip()]
    if 2 * len(filled) <= len(cells):
        return False
    values = {label_key(cell) for cell in set(filled)}
    if values <= COMMON_LABELS:
        return True
    return 2 * len(values) <= len(filled) and all(len(value.split()) <= 4 for value in values)


def placeholders(cells: Sequence[str], options: ReadOptions, layout: str, path: Path) -> set[str]:
    """Returns the keys that stand for "no label" in this column.

    Raises `DataError` for one that could just as well be a class.
    """
    classes = set(map(label_key, options.classes))
    marks = {""} | (SPREADSHEET_ERRORS - classes)
    if options.no_label is not None:
        return marks | set(map(label_key, options.no_label))
    for reading in options.earlier:
        marks.update(map(label_key, reading.no_label))
    if layout != "classification":  # where -1 may well be the answer
        return marks

    counts = Counter[str]()
    for cell, count in Counter(cells).items():
        counts[label_key(cell)] += count
    marks = (marks | {"[]"}) - classes
    signs = {"-", "-1"}
    others = set(counts) - marks - signs
    numbers = set(filter(is_number, others))
    words = others - numbers
    if numbers and words <= MISSING_VALUES:
        marks |= words - classes
    # A few stray words do not make the numbers into names.
    if numbers and 10 * sum(counts[word] for word in words - marks) <= len(cells):
        others = numbers
    for sign in sorted(signs.intersection(counts) - marks - classes):
        if _means_no_label(sign, others, counts, classes, path):
            marks.add(sign)
    return marks


def _means_no_label(
    sign: str, others: set[str], counts: Counter[str], classes: set[str], path: Path
) -> bool:
    """Decides for "-" or "-1", which data sets write for a missing label and people for a class.

    `others` are the column's other labels, and `classes` those that the run was trained on.
    """
    if sign == "-" and "+" in others:
        return False
    if sign == "-1" and (others == {"1"} or any(key.startswith("-") for key in others)):
        return False
    if not others and not classes:
        return True  # which leaves no labelled row, and that is an error
    numbered = sign == "-1" and any(map(is_number, others | classes))
    if numbered and len(others) > max(10, counts.total() / 2):
        return False  # numbers that seldom repeat are amounts
    rarest = min((counts[key] for key in others), default=0)
    if not numbered and (classes or counts[sign] <= rarest):
        return True
    raise DataError(
        f"{path} has {counts[sign]} row(s) with the label {sign}. If that is a class, set "
        f"data.no_label=[]. If it marks rows with no label, set data.no_label=[{sign}]."
    )


def notify_of_odd_classes(names: dict[str, str], options: ReadOptions, path: Path) -> None:
    """Warns of a new class that looks like a missing value, or like several labels.

    `names` maps the key of each class to its spelling.
    """
    known = set(map(label_key, options.classes))
    new = {key: name for key, name in names.items() if key not in known}
    marks = [name for key, name in new.items() if key in {*MISSING_VALUES, "n/a", "?"}]
    if marks and options.no_label is None:
        notify(
            f"{path}: kept {marks} as labels. List any that mean no label in data.no_label.",
            DataWarning,
        )
    if options.multi_label is not None:
        return
    for key, name in new.items():
        parts = set(re.split(r"[ /+&]+", key))
        if re.search(r"[,;|]", key) and not is_number(key):
            advice = "set data.multi_label=true"
        elif len(parts) > 1 and all(part in names for part in parts):
            advice = "part them with semicolons"
        else:
            continue
        notify(
            f"{path}: took {name!r} as one class. If it is several labels, {advice}. If it is one, "
            "set data.multi_label=false.",
            DataWarning,
        )
        return


def spellings(labels: Iterable[str], where: object) -> dict[str, str]:
    """Returns the commonest spelling of each label by its key, in `key_order`."""
    variants: dict[str, list[str]] = {}
    for label, _ in Counter(labels).most_common():
        variants.setdefault(label_key(label), []).append(label)
    merged = ["/".join(map(repr, names)) for names in variants.values() if len(names) > 1]
    if merged:
        notify(f"{where}: read as one label each: {', '.join(merged)}.", DataWarning)
    return {key: variants[key][0].strip() for key in sorted(variants, key=key_order)}


def key_order(key: str) -> tuple[float, str]:
    """Sorts numbers by value, and words after them."""
    value = float(key.replace(",", ".")) if is_number(key) else float("inf")
    return value, key


def names_of(labels: Sequence[str], classes: Sequence[str], where: object) -> dict[str, str]:
    """Returns the spelling to use for each label.

    `classes` that differ only in spelling, such as "a" and "A" in a model from Python, stay apart.
    """
    keys = Counter(map(label_key, classes))
    twins = {name for name in classes if keys[label_key(name)] > 1}
    spelled = spellings((label for label in labels if label not in twins), where)
    return {label: label if label in twins else spelled[label_key(label)] for label in set(labels)}
