"""Which rows of a domain face which attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from arpo.errors import require, unknown
from arpo.evaluation._predictor import Predictor
from arpo.evaluation._scores import clean_scores, embedding_scores, fixed_sample, text_scores
from arpo.evaluation._suites import LATEST, SUITES
from arpo.evaluation._textattack import RECIPES, recipe_scores
from arpo.tasks import Task
from arpo.tasks._classification import Decision
from arpo.types import Example, Progress


@dataclass(frozen=True)
class Scoring:
    """How thoroughly to score. Each smaller sample lies within the larger ones.

    Attributes:
        rows: The most rows that are scored at all. 0 is every row.
        sample: How many face embedding PGD and the recipes. 0 is none.
        recipes: TextAttack's.
        radii: Of embedding PGD.
        suite_rows: The most that face the text suite. 0 is none, and None is all.
        seed: Chooses the rows.
        suite: The name of the text suite.
    """

    rows: int = 0
    sample: int = 0
    recipes: Sequence[str] = ()
    radii: Sequence[float] = (0.02, 0.05, 0.1)
    suite_rows: int | None = None
    seed: int = 0
    suite: str = LATEST

    def __post_init__(self) -> None:
        counts = self.rows, self.sample, self.suite_rows or 0
        require(min(counts) >= 0, "A number of rows cannot be negative.")
        require(self.sample > 0 or not self.recipes, "An attack needs a sample of at least 1 row.")
        require(
            all(0 < radius < float("inf") for radius in self.radii),
            f"Each radius of embedding PGD must be above 0, got {list(self.radii)}.",
        )
        require(self.suite in SUITES, unknown("suite", self.suite, SUITES))
        for name in self.recipes:
            require(name in RECIPES, unknown("attack", name, RECIPES))

    def check(self, task: Task) -> None:
        require(
            bool(task.labels) or not self.recipes, "TextAttack's recipes attack classifiers only."
        )

    def of_sources(self, *, attacked: bool) -> "Scoring":
        return replace(self, sample=0, recipes=(), suite_rows=self.suite_rows if attacked else 0)

    def clean_only(self) -> "Scoring":
        return self.of_sources(attacked=False)

    def __call__(
        self, predictor: Predictor, examples: Sequence[Example], progress: Progress, stage: str
    ) -> dict[str, Any]:
        self.check(predictor.task)
        predictor = predictor.remembering()
        rows = fixed_sample(examples, self.rows, self.seed) if self.rows else examples
        few = fixed_sample(rows, self.sample, self.seed)
        # The recipes come first, so that a missing extra is reported at once.
        recipes = {name: recipe_scores(predictor, few, name, progress) for name in self.recipes}
        attacked = (
            rows if self.suite_rows is None else fixed_sample(rows, self.suite_rows, self.seed)
        )
        scores = text_scores(predictor, attacked, progress, stage, self.suite) if attacked else {}
        if len(attacked) < len(rows):
            progress(stage, 0, len(rows))
            scores |= clean_scores(predictor, rows) | {"suite_rows": len(attacked)}
        decides = few and self.radii and isinstance(predictor.task, Decision)
        pgd = embedding_scores(predictor, few, self.radii, progress) if decides else None
        return scores | {"embedding_pgd": pgd, "textattack": recipes}
