"""Reads rows that are only scored, which may be those of another task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arpo._yaml import parse_yaml
from arpo.data._label_map import LabelSpace, TargetFile, by_words, matched, spellings_in
from arpo.data._labels import label_key
from arpo.data._reader import DataFile, Source, read_file
from arpo.data._table import ReadOptions
from arpo.errors import ConfigError, DataError, require, unknown

_MAP = "data.label_map"
_WORDS = "task.label_words"
_TEMPLATE = "data.target_template"


@dataclass(frozen=True)
class OtherTask:
    """What the user has said of targets whose labels are not the source's.

    Attributes:
        label_map: What each label of the source counts as. Other keys rename a target's labels.
        label_words: The labels that a language model can be asked for, and their words.
        template: The template for rows that need `label_map` or `label_words`.
    """

    label_map: dict[str, str] = field(default_factory=dict)
    label_words: dict[str, str] = field(default_factory=dict)
    template: str | None = None

    @classmethod
    def of(cls, label_map: Any, label_words: Any, template: str | None) -> "OtherTask":
        """Builds it from the user's values, after checking them."""
        require(
            template is None or template.count("{text}") == 1,
            f"{_TEMPLATE} needs one {{text}}, got {template!r}.",
        )
        return cls(_checked_names(label_map, _MAP), _checked_names(label_words, _WORDS), template)

    @classmethod
    def parse(cls, overrides: Iterable[str]) -> tuple["OtherTask", list[str]]:
        """Builds it from "KEY=VALUE" strings, and also returns the strings of other keys."""
        mappings: dict[str, dict[str, str]] = {_MAP: {}, _WORDS: {}}
        template = None
        others = []
        for item in overrides:
            key, equals, text = item.partition("=")
            parent = next((name for name in mappings if key.startswith(f"{name}.")), None)
            if not equals:
                others.append(item)
            elif key == _TEMPLATE:
                template = text
            elif key in mappings:  # as in data.label_map={a: b}
                mappings[key] |= _checked_names(parse_yaml(text, f"The value of {key}"), key)
            elif parent is not None:  # as in data.label_map.a=b
                mappings[parent][key.removeprefix(f"{parent}.")] = text
            else:
                others.append(item)
        return cls.of(mappings[_MAP], mappings[_WORDS], template), others

    def overridden_by(self, given: "OtherTask") -> "OtherTask":
        """Returns these settings with `given` on top. A new map, or new words, replace the map."""
        return OtherTask(
            label_map=given.label_map if given.label_map or given.label_words else self.label_map,
            label_words=self.label_words | given.label_words,
            template=given.template or self.template,
        )

    def read(
        self,
        source: Source,
        options: ReadOptions,
        pairs: bool | None,
        owner: str,
        *,
        only_words: bool = False,
    ) -> TargetFile:
        """Reads a target, and matches its labels to `options.classes`.

        Args:
            source: The target's path, or its rows.
            options: How the source was read. Another task's file may have other columns.
            pairs: Whether the source's rows have two texts.
            owner: Whose classes they are, for messages: "the source" or "the model".
            only_words: Scores by label words even where the target has the source's labels.
        """
        classes = options.classes
        worded_labels = list(self.label_words)
        expected_labels = (*classes, *self.label_map, *self.label_map.values(), *worded_labels)
        options = replace(options, classes=tuple(dict.fromkeys(expected_labels)))

        def match(file: DataFile) -> TargetFile:
            file.require_layout(options.layout or file.layout)
            known = [*worded_labels, *classes]
            if only_words and not file.labels_outside(known):
                return by_words(file, known, owner)
            return matched(file, classes, self.label_map, worded_labels, owner)

        try:
            file = read_file(source, options, pairs=pairs)
        except DataError as error:
            if not (self.label_map or self.label_words):
                raise
            file, space = match(_read_with_other_columns(source, options, error))
            if space is None:  # it is the source's task, so it needs the source's columns
                raise
        else:
            file, space = match(file)
        if space and self.template:
            rows = [replace(row, template=self.template) for row in file.examples]
            file = replace(file, examples=rows)
        return TargetFile(file, space)

    def check(self, layout: str) -> None:
        """Refuses a label map or a target template for any task but classification."""
        if layout != "classification" and (self.label_map or self.template):
            key = _MAP if self.label_map else _TEMPLATE
            raise ConfigError(f"{key} is for classification, and this task is {layout}.")

    def require_words_used(self, classes: Sequence[str], targets: Sequence[TargetFile]) -> None:
        """Refuses a word for a label that neither the source nor any target has."""
        if not classes:
            return
        known = list(classes)
        for target in targets:
            if target.space:
                known.extend(target.space)
        _require_known(self.label_words, known, _WORDS)

    def require_use(self, classes: Sequence[str], targets: Sequence[TargetFile]) -> None:
        """Refuses a map or a template that serves no target, as it would be ignored in silence."""
        if not targets or any(target.space for target in targets):
            return
        if self.label_map:
            known = list(classes)
            for target in targets:
                known += spellings_in(target.file)
            _require_known(self.label_map, known, _MAP)
            raise ConfigError(f"{_MAP} fits the labels of no target. Each has the source's own.")
        if self.template:
            raise ConfigError(
                f"{_TEMPLATE} is for a target of another task, and each target has the source's "
                f"labels. If one is another task all the same, say so with "
                f"{_MAP}.{classes[0]}={classes[0]}."
            )


def spaces_by_domain(
    files: Sequence[DataFile], spaces: Sequence[LabelSpace | None], held_out: Iterable[str]
) -> dict[str, LabelSpace]:
    """Returns the label space of each target domain that belongs to another task.

    `spaces` has one entry for each file. Domains that are `held_out` of the source keep its labels.
    """
    by_domain: dict[str, LabelSpace | None] = dict.fromkeys(held_out)
    for file, space in zip(files, spaces, strict=True):
        for domain in {row.domain for row in file.examples}:
            if by_domain.setdefault(domain, space) != space:
                raise DataError(
                    f"The domain {domain!r} has one set of labels in {file.path} and another "
                    "elsewhere. Score them in separate runs, or with `arpo evaluate`."
                )
    return {domain: space for domain, space in by_domain.items() if space}


def _require_known(labels: Iterable[str], known: Sequence[str], key: str) -> None:
    known_keys = set(map(label_key, known))
    for label in labels:
        if label_key(label) not in known_keys:
            raise ConfigError(f"{key}: {unknown('label', label, set(known))}")


def _read_with_other_columns(source: Source, options: ReadOptions, error: DataError) -> DataFile:
    """Reads one text or two, with fewer and fewer of the columns that were named for the source."""
    attempts = (
        options,
        replace(options, text=(), label=None),
        replace(options, domain=None),
        replace(options, text=(), label=None, domain=None),
    )
    for attempt in attempts:
        try:
            return read_file(source, attempt)
        except DataError:
            continue
    raise error


def _checked_names(given: Any, key: str) -> dict[str, str]:
    """Returns a mapping as strings, since YAML reads a label such as 1 or true as another type."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ConfigError(f"{key} takes pairs of names, as in {key}.LABEL=NAME. Got {given!r}.")
    for old, new in given.items():
        if not isinstance(new, str | int | float) or not str(new).strip():
            raise ConfigError(f"{key}.{old} takes one name, got {new!r}.")
    return {str(old): str(new) for old, new in given.items()}
