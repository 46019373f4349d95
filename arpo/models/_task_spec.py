"""All that a model needs to know of a task, in a form that a run can store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from arpo.data import Corpus, RowReader, label_key
from arpo.errors import ConfigError, InputError
from arpo.registry import accepted
from arpo.tasks import Task, Tokeniser, tasks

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
    max_length: int = 128
    domains: list[str] = field(default_factory=list)
    reader: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, corpus: Corpus, task: str | None = None, *, max_length: int = 128, **options: Any
    ) -> "TaskSpec":
        """For these rows.

        Args:
            corpus: From `read_corpus`.
            task: A name in `arpo.tasks.tasks`. By default the corpus's columns decide.
            max_length: Tokens kept from each row.
            **options: The task's own, such as `label_words` or `max_new_tokens`.
        """
        name = task or corpus.layout
        tasks.check_options(name, options)
        kind: Any = tasks.get(name)
        facts = kind.facts(corpus.train, corpus.labels)
        return cls(name, facts, options, max_length, corpus.domains, corpus.reader.get_config())

    def row_reader(self, task: Task) -> RowReader:
        """Reads new rows as the training rows were read."""
        return RowReader.from_config(self.reader | {"layout": task.layout})

    def build(self, tokeniser: Tokeniser, *, run_code: bool) -> Task:
        """`run_code` is the caller's to give, and never a stored option's."""
        options = {k: v for k, v in (self.options | self.facts).items() if k != "run_code"}
        if words := options.get("label_words"):
            spelled = {label_key(label): label for label in self.facts.get("labels", ())}
            options["label_words"] = {
                spelled.get(label_key(str(label)), label): word for label, word in words.items()
            }
        options |= accepted(tasks.get(self.task), run_code=run_code)
        try:
            return tasks.create(self.task, tokeniser=tokeniser, **options)
        except (InputError, TypeError) as error:
            raise ConfigError(f"task.options: {error}") from error


def by_task(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {MAIN_TASK: given}
