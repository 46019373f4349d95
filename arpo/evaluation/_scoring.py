"""Which rows face which attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from arpo.errors import require, unknown
from arpo.evaluation._diagnostics import Answers, class_scores, diagnostics
from arpo.evaluation._predictor import Scorable
from arpo.evaluation._scores import embedding_scores, fixed_sample, robust, scores_of, text_scores
from arpo.evaluation._suites import LATEST, SUITES
from arpo.evaluation._textattack import RECIPES, recipe_scores
from arpo.evaluation._typo_search import typo_scores
from arpo.tasks import Task
from arpo.types import Example, Progress

_TYPO_SEARCH = "typo_search"
_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Scoring:
    """How thoroughly to score. Each smaller sample lies within the larger ones.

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
        task, predictor = predictor.task, predictor.remembering()
        self.check(task)
        rows = fixed_sample(examples, self.rows, self.seed) if self.rows else examples
        few = fixed_sample(rows, self.sample, self.seed)
        # The recipes come first, so that a missing extra is reported at once.
        named = (name for name in self.attacks if name in RECIPES)
        scores: dict[str, Any] = {
            "textattack": {name: recipe_scores(predictor, few, name, progress) for name in named}
        }
        faced = rows if self.suite_rows is None else fixed_sample(rows, self.suite_rows, self.seed)
        said: list[Any] = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            progress(stage, start, len(rows) + len(faced))
            said += predictor.predict(rows[start : start + _CHUNK_ROWS])
        clean, worst = list(zip(rows, said, strict=True)), list[tuple[Example, Any]]()
        scores = scores_of(task, clean) | scores
        if faced:
            attacked, worst = text_scores(
                predictor,
                list(zip(faced, map(dict(clean).get, faced), strict=True)),
                self.suite,
                lambda done: progress(stage, len(rows) + done, len(rows) + len(faced)),
            )
            scores |= attacked
        if len(faced) < len(rows):
            scores["suite_rows"] = len(faced)
        if task.labels:
            scores["classes"] = class_scores(task, clean, worst)
            scores |= diagnostics(task, clean, predictor.logits(rows))
        if len(domains := sorted({row.domain for row in rows})) > 1:
            scores["domains"] = {name: _of_domain(task, name, clean, worst) for name in domains}
        if _TYPO_SEARCH in self.attacks:
            scores[_TYPO_SEARCH] = typo_scores(predictor, few, progress)
        inner, pgd = predictor.white_box, None
        if few and self.radii and task.has_margins and inner:
            pgd = embedding_scores(inner, few, self.radii, progress)
        return scores | {"embedding_pgd": pgd}


def _of_domain(task: Task, name: str, clean: Answers, attacked: Answers) -> dict[str, Any]:
    clean, attacked = ([own for own in rows if own[0].domain == name] for rows in (clean, attacked))
    scores = scores_of(task, clean) | {"suite_rows": len(attacked)}
    scores |= robust(task, attacked) if attacked else {}
    return scores | ({"classes": class_scores(task, clean, attacked)} if task.labels else {})
