"""`Scoring`, which chooses the rows that face each attack and gathers all the scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from arpo.errors import require, unknown
from arpo.evaluation._answers import Answer, Answers, as_answers
from arpo.evaluation._diagnostics import class_scores, diagnostics, ranking_scores, reading_scores
from arpo.evaluation._embedding_attack import embedding_scores
from arpo.evaluation._flips import ExamplePicker, OnFlips
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Scorable
from arpo.evaluation._sampling import fixed_sample, stratified_sample
from arpo.evaluation._scores import answer_scores, robust_scores
from arpo.evaluation._suite_scores import run_suite
from arpo.evaluation._suites import LATEST, SUITES
from arpo.evaluation._textattack import RECIPES, recipe_examples, run_recipe
from arpo.evaluation._typo_search import TYPO_SEARCH, typo_scores
from arpo.tasks import Task
from arpo.types import Example, Progress

_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Scoring:
    """Settings for how thoroughly a model is scored. Call it to get the scores.

    The rows that face an attack are drawn from those that are scored, in the labels' shares. Each
    attack's figures hold those of the same rows "before_attack".

    Attributes:
        rows: The most rows that are scored at all. 0 is every row.
        sample: How many rows face embedding PGD and `attacks`. 0 is none.
        attacks: "typo_search", and TextAttack's "deepwordbug", "pruthi" and "pwws".
        radii: The radii of embedding PGD, as shares of the mean norm of a row's tokens.
        suite_rows: The most rows that face the text suite. 0 is none, and None is all.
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
        smallest_count = min(self.rows, self.sample, self.suite_rows or 0)
        require(smallest_count >= 0, "A number of rows cannot be negative.")
        require(self.sample > 0 or not self.attacks, "An attack needs a sample of at least 1 row.")
        require(
            all(0 < radius < float("inf") for radius in self.radii),
            f"Each radius of embedding PGD must be above 0, got {list(self.radii)}.",
        )
        require(self.suite in SUITES, unknown("suite", self.suite, SUITES))
        known = [TYPO_SEARCH, *RECIPES]
        for name in self.attacks:
            require(name in known, unknown("attack", name, known))

    def check(self, task: Task) -> None:
        """Raises if the task cannot face these attacks."""
        for name in self.attacks:
            fits = task.has_margins if name == TYPO_SEARCH else task.layout == "classification"
            require(fits, f"{name} attacks classifiers only, and cannot take {task.layout}.")

    def of_sources(self, *, attacked: bool) -> "Scoring":
        """Returns the settings for source domains: no attack but, if `attacked`, the text suite."""
        return replace(self, sample=0, attacks=(), suite_rows=self.suite_rows if attacked else 0)

    def __call__(
        self,
        predictor: Scorable,
        examples: Sequence[Example],
        progress: Progress,
        stage: str,
        on_flips: OnFlips | None = None,
    ) -> dict[str, Any]:
        """Returns the model's scores on the rows.

        `stage` names the text suite to `progress`. The scores hold a few examples of each attack on
        the text, and `on_flips` is called with all the rows whose answers they made worse.
        """
        task = predictor.task
        self.check(task)
        predictor = predictor.remembering()
        rows = fixed_sample(examples, self.rows, self.seed) if self.rows else examples
        sample = stratified_sample(task, rows, self.sample, self.seed)
        # The recipes come first, so that a missing extra is reported at once.
        recipe_results = {
            name: run_recipe(predictor, sample, name, progress)
            for name in self.attacks
            if name in RECIPES
        }
        picker = ExamplePicker()
        scores = self._text_scores(predictor, rows, picker, progress, stage, on_flips)
        recipes = {}
        for name, (recipe_scores, flips) in recipe_results.items():
            recipes[name] = recipe_scores | {"flipped": recipe_examples(flips, picker)}
            if on_flips:
                on_flips(flips)
        scores |= {"textattack": recipes, "embedding_pgd": None}
        sample_results = list(recipes.values())
        if TYPO_SEARCH in self.attacks:
            scores[TYPO_SEARCH] = typo_scores(predictor, sample, picker, progress, on_flips)
            sample_results.append(scores[TYPO_SEARCH])
        white_box = predictor.white_box
        if sample and self.radii and task.has_margins and white_box:
            scores["embedding_pgd"] = embedding_scores(white_box, sample, self.radii, progress)
            sample_results.append(scores["embedding_pgd"])
        if sample_results:
            before_attack = share(task.merits(predictor.margins(sample)).tolist())
            for result in sample_results:
                result["before_attack"] = before_attack
        return scores

    def _text_scores(
        self,
        predictor: Scorable,
        rows: Sequence[Example],
        picker: ExamplePicker,
        progress: Progress,
        stage: str,
        on_flips: OnFlips | None,
    ) -> dict[str, Any]:
        """Scores the rows clean and under the text suite: in all, by label and by domain."""
        task = predictor.task
        suite_rows = rows
        if self.suite_rows is not None:
            suite_rows = stratified_sample(task, rows, self.suite_rows, self.seed)
        total = len(rows) + len(suite_rows)

        def on_suite_rows(done: int) -> None:
            progress(stage, len(rows) + done, total)

        predictions: list[Any] = []
        for start in range(0, len(rows), _CHUNK_ROWS):
            progress(stage, start, total)
            predictions += predictor.predict(rows[start : start + _CHUNK_ROWS])
        clean = as_answers(rows, predictions)
        scores = answer_scores(task, clean) | reading_scores(task, rows)

        prediction_of = dict(clean)
        before_attack = [Answer(row, prediction_of[row]) for row in suite_rows]
        attacked: Answers = []
        if suite_rows:
            result = run_suite(predictor, before_attack, self.suite, picker, on_suite_rows)
            scores |= result.scores
            attacked = result.worst
            if on_flips:
                on_flips(result.flips)
        if len(suite_rows) < len(rows):
            scores["suite_rows"] = len(suite_rows)
        if task.labels:
            logits = predictor.logits(rows)
            ranking = ranking_scores(task, clean, logits)
            classes = class_scores(task, clean, before_attack, attacked)
            scores["classes"] = {label: classes[label] | ranking[label] for label in classes}
            scores |= diagnostics(task, clean, logits)
        domains = sorted({row.domain for row in rows})
        if len(domains) > 1:
            scores["domains"] = {
                domain: _domain_scores(task, domain, clean, before_attack, attacked)
                for domain in domains
            }
        return scores


def _domain_scores(
    task: Task, domain: str, clean: Answers, before_attack: Answers, attacked: Answers
) -> dict[str, Any]:
    def in_domain(answers: Answers) -> Answers:
        return [answer for answer in answers if answer.row.domain == domain]

    clean = in_domain(clean)
    before_attack = in_domain(before_attack)
    attacked = in_domain(attacked)
    scores = answer_scores(task, clean) | {"suite_rows": len(attacked)}
    if attacked:
        scores |= robust_scores(task, before_attack, attacked)
    if task.labels:
        scores["classes"] = class_scores(task, clean, before_attack, attacked)
    return scores
