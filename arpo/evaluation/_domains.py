"""Scores the domains of a run: each source's held-out rows, and each target."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from arpo.data import Corpus
from arpo.errors import ReliabilityWarning, notify
from arpo.evaluation._predictor import Predictor
from arpo.evaluation._sampling import fixed_sample
from arpo.evaluation._scores import clean_scores
from arpo.evaluation._scoring import Scoring
from arpo.evaluation._transfer import on_labels
from arpo.evaluation._verdict import guessing_warning
from arpo.types import Example, Progress


@dataclass(frozen=True)
class ScoredDomain:
    """The rows behind one line of a run's scores.

    Attributes:
        role: "source" or "target".
        name: The domain's name, after the task's where the run has several tasks.
    """

    task: str
    corpus: Corpus
    role: str
    name: str
    rows: list[Example]

    @property
    def is_validation(self) -> bool:
        """Whether the rows are validation rows, which a refitted head has learnt from."""
        return self.role == "source" and self.corpus.holdout == self.corpus.validation

    def sample(self, scoring: Scoring) -> Sequence[Example]:
        """Returns the rows that `scoring` scores."""
        return fixed_sample(self.rows, scoring.rows or len(self.rows), scoring.seed)

    def score(self, predictor: Predictor, scoring: Scoring, progress: Progress) -> dict[str, Any]:
        """Scores the rows clean and under attack, and warns of a score no better than guessing."""
        title = f"Scoring {self.role} {self.name}"
        scores = scoring(self._on_labels(predictor), self.rows, progress, title)
        repeated = self.corpus.repeated.get(self.rows[0].domain)
        if self.role == "target" and repeated:
            scores["repeated_rows"] = repeated
        warning = guessing_warning(scores)
        if warning:
            notify(f"On {self.name}: {warning}", ReliabilityWarning)
        return scores

    def clean_scores(self, predictor: Predictor, scoring: Scoring) -> dict[str, Any]:
        return clean_scores(self._on_labels(predictor), self.sample(scoring))

    def _on_labels(self, predictor: Predictor) -> Predictor:
        """A target of another task is scored on the labels of that task."""
        return on_labels(predictor, self.corpus.target_labels.get(self.rows[0].domain))


def scored_domains(corpora: Mapping[str, Corpus]) -> list[ScoredDomain]:
    """Lists each task's sources, and then its targets."""
    domains = []
    for task, corpus in corpora.items():
        for role, examples in (("source", corpus.holdout), ("target", corpus.target)):
            for domain in dict.fromkeys(row.domain for row in examples):
                rows = [row for row in examples if row.domain == domain]
                name = f"{task}: {domain}" if len(corpora) > 1 else domain
                domains.append(ScoredDomain(task, corpus, role, name, rows))
    return domains


def notify_of_sampling(domains: Iterable[ScoredDomain], scoring: Scoring) -> None:
    sampled = [
        f"{domain.name} ({len(domain.rows):,})"
        for domain in domains
        if 0 < scoring.rows < len(domain.rows)
    ]
    if sampled:
        notify(
            f"The scores are of {scoring.rows:,} rows from each of: {', '.join(sampled)}. "
            "evaluation.rows=0 scores every row, as does `arpo evaluate`.",
            ReliabilityWarning,
        )


def wholly_repeated(corpora: Mapping[str, Corpus]) -> dict[str, int]:
    """Counts the rows of each target that has no score, because all of them repeat the source."""
    counts: dict[str, int] = {}
    for corpus in corpora.values():
        scored = {row.domain for row in corpus.target}
        counts |= {name: rows for name, rows in corpus.repeated.items() if name not in scored}
    return counts
