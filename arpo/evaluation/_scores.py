"""A task's metrics on a set of answers, in the form that a run stores."""

from collections.abc import Sequence
from typing import Any

from arpo.evaluation._answers import Answers, as_answers
from arpo.evaluation._intervals import share
from arpo.evaluation._predictor import Scorable
from arpo.tasks import Task
from arpo.types import Example


def clean_scores(predictor: Scorable, examples: Sequence[Example]) -> dict[str, Any]:
    """Runs the model on the rows as they are, and returns `answer_scores`."""
    return answer_scores(predictor.task, as_answers(examples, predictor.predict(examples)))


def answer_scores(task: Task, answers: Answers) -> dict[str, Any]:
    """Returns the task's metrics, and under "majority" any score that guessing would get."""
    scores = {"rows": len(answers), "metric": task.metric, **task_metrics(task, answers)}
    guessing_score = task.guessing_score([answer.row for answer in answers])
    if guessing_score is not None:
        scores["majority"] = guessing_score
    return scores


def robust_scores(task: Task, clean: Answers, attacked: Answers) -> dict[str, Any]:
    """Returns the metrics under attack, and those of the same rows before it."""
    scores = {f"robust_{name}": value for name, value in task_metrics(task, attacked).items()}
    return scores | {"before_attack": task_metrics(task, clean)}


def task_metrics(task: Task, answers: Answers) -> dict[str, Any]:
    """Returns `task.metrics`, with a confidence interval if the leading one is accuracy."""
    rows = [answer.row for answer in answers]
    predictions = [answer.prediction for answer in answers]
    metrics: dict[str, Any] = task.metrics(predictions, rows)
    if task.metric != "accuracy":
        return metrics
    return metrics | share([task.score(prediction, row) for row, prediction in answers])
