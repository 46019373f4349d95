"""What the labels mean: `data.label_names`, and the sentences that are embedded for them."""

import re
from collections.abc import Mapping, Sequence

from arpo.data._exact_labels import ExactLabels
from arpo.data._labels import label_key
from arpo.errors import DataError, unknown
from arpo.types import Example

_WORD_BOUNDARY = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")
_HAS_A_WORD = re.compile(r"[^\W\d_]{2}|[^\x00-\x7f]")
_SENTENCES = ("This text is about {}.", "{}", "This is {}.", "topic: {}")


def as_names(given: Mapping[str, str] | Sequence[str] | None) -> dict[str, str]:
    """Returns `data.label_names` as a dict from label to name. A listed name is its own label."""
    if isinstance(given, str):
        raise DataError("data.label_names takes a list of names, or a name for each label.")
    if isinstance(given, Mapping):
        return {str(label): str(name) for label, name in given.items()}
    return {str(name): str(name) for name in given or ()}


def names_by_label(names: Mapping[str, str], labels: Sequence[str], layout: str) -> dict[str, str]:
    """Returns the names under the labels as the source spells them.

    Where the labels are 0, 1, 2 and so on, a list of names gives theirs in that order.
    """
    if names and layout != "classification":
        raise DataError("data.label_names is for classification, with one label a row.")
    numbers = [str(number) for number in range(len(names))]
    was_a_list = list(names) == list(names.values())
    if was_a_list and set(labels) == set(numbers) and set(names) != set(numbers):
        return dict(zip(numbers, names, strict=True))
    spelled = {label_key(label): label for label in labels}
    by_label = {}
    for given, name in names.items():
        label = given if given in labels else spelled.get(label_key(given))
        if label is None:
            raise DataError(f"data.label_names: {unknown('label', given, labels)}")
        by_label[label] = name
    return by_label


def name_sentences(labels: Sequence[str], names: Mapping[str, str]) -> list[str] | None:
    """Returns a sentence for each label, or None if some label, such as "3", has no word."""
    described = [_in_words(names.get(label, label)) for label in labels]
    if not all(_HAS_A_WORD.search(name) for name in described):
        return None
    return [_SENTENCES[0].format(name) for name in described]


def rows_of_names(names: Mapping[str, str]) -> ExactLabels:
    """Returns the source of a zero-shot model: a few sentences for each label."""
    described = {label: _in_words(name) for label, name in names.items()}
    wordless = [label for label, name in described.items() if not _HAS_A_WORD.search(name)]
    if len(names) < 2 or wordless or len(set(described.values())) < len(names):
        raise DataError(
            "With no source, data.label_names needs two labels or more, each with words of its "
            f"own. Got {dict(names)}."
        )
    rows = [
        Example(sentence.format(name), label)
        for label, name in described.items()
        for sentence in _SENTENCES
    ]
    return ExactLabels("names", rows, tuple(names))


def _in_words(name: str) -> str:
    if " " not in name:  # as in "lost_card" or "LostCard"
        name = _WORD_BOUNDARY.sub(" ", name)
    return name.strip().rstrip(".")
