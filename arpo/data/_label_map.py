"""Matches the labels of a target to the source's, by a map or by label words."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from arpo.data._labels import GLUE_CLASSES, label_key
from arpo.data._reader import DataFile, brief
from arpo.errors import DataError, DataWarning, notify

# Each label of a target, with the source's labels that count as it. Where all of those lists are
# empty, the labels are told apart by their words.
LabelSpace = dict[str, tuple[str, ...]]


class TargetFile(NamedTuple):
    """A target's rows, with their labels spelled for scoring."""

    file: DataFile
    space: LabelSpace | None  # None where it has the source's labels


def matched(
    file: DataFile,
    classes: Sequence[str],
    label_map: Mapping[str, str],
    worded_labels: Sequence[str],
    owner: str,
) -> TargetFile:
    """Matches the file's labels to `classes`: by the map, else as they are, else by their words.

    The map is tried first, since a target may number other classes just as the source does.

    Args:
        file: The target.
        classes: The source's labels.
        label_map: The value of `data.label_map`.
        worded_labels: The labels that have a word in `task.label_words`.
        owner: Whose `classes` they are, for messages: "the source" or "the model".
    """
    if file.layout != "classification":
        return TargetFile(file.relabelled(classes, owner), None)
    if label_map:
        mapped = _by_map(file, classes, label_map, owner)
        if mapped is not None:
            return mapped
    if not file.labels_outside(classes):
        return TargetFile(file.relabelled(classes, owner), None)
    known = [*worded_labels, *classes]
    strays = file.labels_outside(known)
    if not strays:
        return by_words(file, known, owner)

    # The message shows a mapping that would fit this file.
    new = _glue_name(file, strays[0])
    file_keys = {label_key(_glue_name(file, label)) for label in file.labels}
    old = next((label for label in classes if label_key(label) not in file_keys), "OLD")
    expected = brief(classes)
    if label_map:
        expected += f", which data.label_map turns into {brief(list(_space(classes, label_map)))}"
    raise DataError(
        f"{file.path} has the labels {brief(file.labels)}, but {owner} has {expected}. If it is "
        f"another task, say what each label of {owner} counts as there, as in "
        f"data.label_map.{old}={new}. Or give a language model a word for each new label, as in "
        f"task.label_words.{new}=WORD."
    )


def by_words(file: DataFile, known: Sequence[str], owner: str) -> TargetFile:
    """Returns the file as a target whose labels a language model tells apart by their words."""
    file = file.relabelled(known, owner)
    if len(file.labels) < 2:
        raise DataError(
            f"{file.path} has only the label {file.labels[0]!r}, and label words need two or more "
            "to choose between."
        )
    logging.getLogger("arpo").info(f"{file.path}: scored by the words of {brief(file.labels)}.")
    return TargetFile(file, dict.fromkeys(file.labels, ()))


def spellings_in(file: DataFile) -> list[str]:
    """Returns every name by which a map may refer to one of the file's labels."""
    return [*file.labels, *(_glue_name(file, label) for label in file.labels)]


def _by_map(
    file: DataFile, classes: Sequence[str], label_map: Mapping[str, str], owner: str
) -> TargetFile | None:
    """Returns the file as a target that is scored through the map, or None if that does not fit."""
    # A key that is no label of the source renames a label of the target.
    class_keys = set(map(label_key, classes))
    renames = {
        label_key(old): new for old, new in label_map.items() if label_key(old) not in class_keys
    }
    new_names = {label: _renamed(file, label, renames) for label in file.labels}
    if len(renames) == len(label_map) and all(old == new for old, new in new_names.items()):
        return None  # the map names no label of either side

    rows = [replace(row, label=new_names[row.label or ""]) for row in file.examples]
    file = replace(file, examples=rows)
    space = _space(classes, label_map)
    if file.labels_outside(list(space)):
        return None
    if len(space) < 2:
        raise DataError(f"data.label_map leaves only the label {next(iter(space))!r} to choose.")
    file = file.relabelled(list(space), owner)
    _report_mapping(file, space)
    return TargetFile(file, space)


def _renamed(file: DataFile, label: str, renames: Mapping[str, str]) -> str:
    for name in (label, _glue_name(file, label)):
        if label_key(name) in renames:
            return renames[label_key(name)]
    return label


def _report_mapping(file: DataFile, space: LabelSpace) -> None:
    always_wrong: list[str] = []
    for label, source_labels in space.items():
        if label not in file.labels:
            always_wrong += source_labels
    if always_wrong:
        notify(
            f"No label of {file.path} stands for {brief(always_wrong)}, so that answer is always "
            "wrong there. data.label_map can say what it counts as.",
            DataWarning,
        )
    rules = [
        f"{' or '.join(source_labels)} counts as {label}" for label, source_labels in space.items()
    ]
    logging.getLogger("arpo").info(f"{file.path}: {'; '.join(rules)}.")


def _space(classes: Sequence[str], label_map: Mapping[str, str]) -> LabelSpace:
    """Groups the source's labels under the names that the map gives them."""
    new_names = {label_key(old): new for old, new in label_map.items()}
    spelled: dict[str, str] = {}
    space: LabelSpace = {}
    for label in classes:
        name = new_names.get(label_key(label), label)
        name = spelled.setdefault(label_key(name), name)
        space[name] = (*space.get(name, ()), label)
    return space


def _glue_name(file: DataFile, label: str) -> str:
    """Returns the name of a numbered class if the file is a GLUE task, or else the label itself."""
    names = GLUE_CLASSES.get(file.how.get("section", ""), ())
    return {str(number): name for number, name in enumerate(names)}.get(label, label)
