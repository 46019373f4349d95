"""All that a model needs to know of a task, in a form that a run can store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from arpo.data import Corpus, RowReader, label_key
from arpo.errors import ConfigError, InputError
from arpo.registry import accepted
from arpo.tasks import Classification, Task, Tokeniser, tasks

MAIN_TASK = "main"  # the name of a model's only task


@dataclass
class TaskSpec:
    """A task's registered name, its options, and what the training rows showed.

    `PromptedModel.from_pretrained` takes one in place of a corpus, or a dict of them by name.

    Example:
        >>> TaskSpec.of(read_corpus("books.tsv"), max_length=64).facts
        {'labels': ['Bad', 'Good']}
    """

    task: str
    facts: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)
    max_length: int | None = None
    domains: list[str] = field(default_factory=list)
    reader: dict[str, Any] = field(default_factory=dict)
    both_ends: bool = False

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        task: str | None = None,
        *,
        max_length: int | None = None,
        both_ends: bool = True,
        **options: Any,
    ) -> "TaskSpec":
        """Describes the task of a corpus.

        Args:
            corpus: From `read_corpus`.
            task: A name in `arpo.tasks.tasks`. By default the corpus's columns decide.
            max_length: Tokens kept from each row. None is the model's limit.
            both_ends: Whether a longer text that is to get labels or a number keeps its start and
                its end. Otherwise, and in a pair, it keeps its start.
            **options: The task's own, such as `label_words` or `max_new_tokens`.
        """
        name = task or corpus.layout
        words = corpus.reader.other_task.label_words
        if words:
            options.setdefault("label_words", words)
        tasks.check_options(name, options)
        kind: Any = tasks.get(name)
        facts = kind.facts(corpus.train, corpus.labels)
        reader = corpus.reader.get_config()
        both_ends = both_ends and corpus.is_read_whole and not corpus.reader.pairs
        return cls(name, facts, options, max_length, corpus.domains, reader, both_ends)

    def row_reader(self, task: Task) -> RowReader:
        """Reads new rows as the training rows were read."""
        return RowReader.from_config(self.reader | {"layout": task.layout})

    def for_labels(self, labels: Sequence[str], words: Mapping[str, str]) -> "TaskSpec":
        """Returns the same task on other labels. `words` are laid over those that it has."""
        by_key: dict[str, str] = {}
        for layer in (self._words_as_read, self.options.get("label_words", {}), words):
            by_key |= {label_key(str(label)): word for label, word in layer.items()}
        label_words = {label: by_key.get(label_key(label), label) for label in labels}
        facts = {k: v for k, v in self.facts.items() if k not in Classification.fitted}
        facts["labels"] = list(labels)
        options = self.options | {"label_words": label_words}
        return replace(self, facts=facts, options=options)

    def build(self, tokeniser: Tokeniser, *, run_code: bool) -> Task:
        """Builds the task. Only the caller can set `run_code`: a stored option is ignored."""
        options = {k: v for k, v in (self.options | self.facts).items() if k != "run_code"}
        if options.get("label_words"):
            options["label_words"] = self._source_words(options["label_words"])
        options |= accepted(tasks.get(self.task), run_code=run_code)
        # Set afterwards, so that a subclass with a constructor of its own need not take them.
        names = getattr(tasks.get(self.task), "fitted", ())
        fitted = {name: options.pop(name) for name in names if name in self.facts}
        try:
            task = tasks.create(self.task, tokeniser=tokeniser, **options)
        except (InputError, TypeError) as error:
            raise ConfigError(f"task.options: {error}") from error
        vars(task).update(fitted)
        return task

    @property
    def _words_as_read(self) -> dict[str, str]:
        """The label words that `read_corpus` found a label for, in the source or in a target."""
        return self.reader.get("other_task", {}).get("label_words", {})

    def _source_words(self, words: Mapping[Any, str]) -> dict[str, str]:
        """Returns a word for each label, and leaves out the labels that only a target has."""
        labels = {label_key(label): label for label in self.facts.get("labels", ())}
        target_only = set(map(label_key, self._words_as_read)) - set(labels)
        source_words = {label: label for label in labels.values()}
        for label, word in words.items():
            key = label_key(str(label))
            if key not in target_only:
                source_words[labels.get(key, label)] = word
        return source_words


def by_task(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {MAIN_TASK: given}
