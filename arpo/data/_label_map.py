"""How the labels of another task relate to the source's."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from arpo.data._labels import GLUE_CLASSES, label_key
from arpo.data._reader import DataFile, brief
from arpo.errors import DataError, DataWarning, notify

# Each label of a target, with the source's labels that count as it. Where all of those lists are
# empty, the labels are told apart by their words.
LabelSpace = dict[str, tuple[str, ...]]
Matched = tuple[DataFile, LabelSpace | None]


def matched(
    file: DataFile,
    classes: Sequence[str],
    label_map: Mapping[str, str],
    worded: Sequence[str],
    owner: str,
) -> Matched:
    """The file with its labels spelled for scoring, and their space unless it is the source's.

    The map is tried first, since a target may number other classes just as the source does.
    """
    if file.layout != "classification":
        return file.relabelled(classes, owner), None
    if label_map and (mapped := _by_map(file, classes, label_map, owner)):
        return mapped
    if not file.labels_outside(classes):
        return file.relabelled(classes, owner), None
    if not (strays := file.labels_outside([*worded, *classes])):
        return by_words(file, [*worded, *classes], owner)
    new, own = _named(file, strays[0]), {label_key(_named(file, label)) for label in file.labels}
    old = next((label for label in classes if label_key(label) not in own), "OLD")
    turned = f", which data.label_map turns into {brief(list(_space(classes, label_map)))}"
    raise DataError(
        f"{file.path} has the labels {brief(file.labels)}, but {owner} has {brief(classes)}"
        f"{turned if label_map else ''}. If it is another task, say what each label of {owner} "
        f"counts as there, as in data.label_map.{old}={new}. Or give a language model a word for "
        f"each new label, as in task.label_words.{new}=WORD."
    )


def by_words(file: DataFile, known: Sequence[str], owner: str) -> Matched:
    file = file.relabelled(known, owner)
    if len(file.labels) < 2:
        raise DataError(
            f"{file.path} has only the label {file.labels[0]!r}, and label words need two or more "
            "to choose between."
        )
    logging.getLogger("arpo").info(f"{file.path}: scored by the words of {brief(file.labels)}.")
    return file, dict.fromkeys(file.labels, ())


def spellings_in(file: DataFile) -> list[str]:
    """Every name by which a map may refer to one of the file's labels."""
    return [*file.labels, *(_named(file, label) for label in file.labels)]


def _by_map(
    file: DataFile, classes: Sequence[str], label_map: Mapping[str, str], owner: str
) -> Matched | None:
    space, known = _space(classes, label_map), set(map(label_key, classes))
    renamed = {label_key(old): new for old, new in label_map.items() if label_key(old) not in known}
    names = {
        own: renamed.get(label_key(own)) or renamed.get(label_key(_named(file, own)), own)
        for own in file.labels
    }
    if len(renamed) == len(label_map) and all(old == new for old, new in names.items()):
        return None  # it speaks of neither side's labels
    rows = [replace(row, label=names[row.label or ""]) for row in file.examples]
    if (file := replace(file, examples=rows)).labels_outside(list(space)):
        return None
    if len(space) < 2:
        raise DataError(f"data.label_map leaves only the label {next(iter(space))!r} to choose.")
    file = file.relabelled(list(space), owner)
    if idle := [old for new, own in space.items() if new not in file.labels for old in own]:
        notify(
            f"No label of {file.path} stands for {brief(idle)}, so that answer is always wrong "
            "there. data.label_map can say what it counts as.",
            DataWarning,
        )
    pairs = "; ".join(f"{' or '.join(own)} counts as {new}" for new, own in space.items())
    logging.getLogger("arpo").info(f"{file.path}: {pairs}.")
    return file, space


def _space(classes: Sequence[str], label_map: Mapping[str, str]) -> LabelSpace:
    new_names = {label_key(old): new for old, new in label_map.items()}
    spelled, space = dict[str, str](), LabelSpace()
    for label in classes:
        name = new_names.get(label_key(label), label)
        name = spelled.setdefault(label_key(name), name)
        space[name] = (*space.get(name, ()), label)
    return space


def _named(file: DataFile, label: str) -> str:
    """GLUE's name for a numbered class, if the file is one of its tasks."""
    names = GLUE_CLASSES.get(file.how.get("section", ""), ())
    return {str(number): name for number, name in enumerate(names)}.get(label, label)
