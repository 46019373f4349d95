"""Which rows face which attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from arpo.errors import require, unknown
from arpo.evaluation._diagnostics import (
    Answers,
    class_scores,
    diagnostics,
    ranking_scores,
    reading_scores,
)
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Scorable
from arpo.evaluation._sampling import fixed_sample, stratified_sample
from arpo.evaluation._scores import embedding_scores, robust, scores_of, text_scores
from arpo.evaluation._suites import LATEST, SUITES
from arpo.evaluation._textattack import RECIPES, recipe_scores
from arpo.evaluation._typo_search import typo_scores
from arpo.tasks import Task
from arpo.types import Example, Progress

_TYPO_SEARCH = "typo_search"
_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Scoring:
    """How thoroughly to score.

    The rows that face an attack are drawn from those that are scored, in the labels' shares. Each
    attack's figures hold those of the same rows "before_attack".

    Attributes:
        rows: The most rows that are scored at all. 0 is every row.
        sample: How many face embedding PGD and `attacks`. 0 is none.
        attacks: "typo_search", and TextAttack's "deepwordbug", "pruthi" and "pwws".
        radii: Of embedding PGD.
        suite_rows: The most that face the text suite. 0 is none, and None is all.
        seed: Chooses the rows.
        suite: The name of the text suite.

    Example:
        >>> Scoring(suite_rows=100, sample=50, attacks=["typo_search"]).suite
        'text-v2'
    """

    rows: int = 0
    sample: int = 0
    attacks: Sequence[str] = ()
    radii: Sequence[float] = (0.02, 0.05, 0.1)
    suite_rows: int | None = None
    seed: int = 0
    suite: str = LATEST

    def __post_init__(self) -> None:
        counts = self.rows, self.sample, self.suite_rows or 0
        require(min(counts) >= 0, "A number of rows cannot be negative.")
        require(self.sample > 0 or not self.attacks, "An attack needs a sample of at least 1 row.")
        require(
            all(0 < radius < float("inf") for radius in self.radii),
            f"Each radius of embedding PGD must be above 0, got {list(self.radii)}.",
        )
        require(self.suite in SUITES, unknown("suite", self.suite, SUITES))
        known = [_TYPO_SEARCH, *RECIPES]
        for name in self.attacks:
            require(name in known, unknown("attack", name, known))

    def check(self, task: Task) -> None:
        """Raises if the task cannot face these attacks."""
        for name in self.attacks:
            fits = task.has_margins if name == _TYPO_SEARCH else task.layout == "classification"
            require(fits, f"{name} attacks classifiers only, and cannot take {task.layout}.")

    def of_sources(self, *, attacked: bool) -> "Scoring":
        return replace(self, sample=0, attacks=(), suite_rows=self.suite_rows if attacked else 0)

    def __call__(
        self, predictor: Scorable, examples: Sequence[Example], progress: Progress, stage: str
    ) -> dict[str, Any]:
        task = predictor.task
        self.check(task)
        predictor = predictor.remembering()
        rows = fixed_sample(examples, self.rows, self.seed) if self.rows else examples
        few = stratified_sample(task, rows, self.sample, self.seed)
        # The recipes come first, so that a missing extra is reported at once.
        recipes = {
            name: recipe_scores(predictor, few, name, progress)
            for name in self.attacks
            if name in RECIPES
        }
        scores = self._text_scores(predictor, rows, progress, stage)
        scores |= {"textattack": recipes, "embedding_pgd": None}
        sampled = list(recipes.values())
        if _TYPO_SEARCH in self.attacks:
            scores[_TYPO_SEARCH] = typo_scores(predictor, few, progress)
            sampled.append(scores[_TYPO_SEARCH])
        inner = predictor.white_box
        if few and self.radii and task.has_margins and inner:
            scores["embedding_pgd"] = embedding_scores(inner, few, self.radii, progress)
            sampled.append(scores["embedding_pgd"])
        if sampled:
            before = share(task.merits(predictor.margins(few)).tolist())
            for result in sampled:
                result["before_attack"] = before
        return scores

    def _text_scores(
        self, predictor: Scorable, rows: Sequence[Example], progress: Progress, stage: str
    ) -> dict[str, Any]:
        """Clean and under the text suite: in all, for each label and for each domain."""
        task = predictor.task
        faced = rows
        if self.suite_rows is not None:
            faced = stratified_sample(task, rows, self.suite_rows, self.seed)
        total = len(rows) + len(faced)
        said: list[Any] = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            progress(stage, start, total)
            said += predictor.predict(rows[start : start + _CHUNK_ROWS])
        clean = list(zip(rows, said, strict=True))
        scores = scores_of(task, clean) | reading_scores(task, rows)

        answer_to = dict(clean)
        before = [(row, answer_to[row]) for row in faced]
        worst: Answers = []
        if faced:
            attacked, worst = text_scores(
                predictor, before, self.suite, lambda done: progress(stage, len(rows) + done, total)
            )
            scores |= attacked
        if len(faced) < len(rows):
            scores["suite_rows"] = len(faced)
        if task.labels:
            logits = predictor.logits(rows)
            ranking = ranking_scores(task, clean, logits)
            classes = class_scores(task, clean, before, worst)
            scores["classes"] = {label: classes[label] | ranking[label] for label in classes}
            scores |= diagnostics(task, clean, logits)
        domains = sorted({row.domain for row in rows})
        if len(domains) > 1:
            scores["domains"] = {
                name: _of_domain(task, name, clean, before, worst) for name in domains
            }
        return scores


def _of_domain(
    task: Task, name: str, clean: Answers, before: Answers, attacked: Answers
) -> dict[str, Any]:
    def inside(answers: Answers) -> Answers:
        return [(row, said) for row, said in answers if row.domain == name]

    clean, before, attacked = map(inside, (clean, before, attacked))
    scores = scores_of(task, clean) | {"suite_rows": len(attacked)}
    if attacked:
        scores |= robust(task, before, attacked)
    if task.labels:
        scores["classes"] = class_scores(task, clean, before, attacked)
    return scores
