"""What would help: a step for each weakness that the scores clearly show.

Each step follows from the audit's own figures, or has a measurement in the manual. A weakness with
no such step gets no advice.
"""

from collections.abc import Mapping
from typing import Any

from arpo.data import label_key
from arpo.evaluation import guessing_warning

Scores = Mapping[str, Any]

_CLEAR_GAP = 0.05  # between two scores, or between a probability and a frequency
_FEWEST_LOST_ROWS = 3
_FEWEST_ROWS_OF_A_GROUP = 10
_FEWEST_ROWS_TO_CALIBRATE = 100
_CLEARLY_LOWER_LOSS = 0.9
_CLEARLY_HIGHER_PRECISION = 0.15
_LARGE_WORD_COST = 0.15
# Only labels with these names are known to be opposites.
_OPPOSITES = ({"positive", "negative"}, {"pos", "neg"}, {"good", "bad"})
_TRY_AN_ENCODER = "If the model counts words, try a pretrained encoder, which arpo fit uses."


def advice(scores: Scores, *, respells: bool, is_transformer: bool) -> dict[str, str]:
    """Returns sentences by their topic.

    Args:
        scores: Those of an audit, with its checks.
        respells: Whether the model is known to have a respeller.
        is_transformer: Whether it is known to be built on a transformer.
    """
    if guessing_warning(scores):  # any other step would be beside the point
        return {"guessing": _guessing(scores)}
    is_english = scores["checks"]["english"]
    by_topic = {"label": _weak_label(scores), "domain": _weak_domain(scores)}
    if is_english and not respells:
        by_topic["typos"] = _typos(scores)
    if is_english and not is_transformer:
        by_topic["words"] = _words(scores)
        by_topic["negation"] = _negation(scores)
    by_topic["names"] = _names(scores)
    by_topic["calibration"] = _calibration(scores)
    return {topic: sentences for topic, sentences in by_topic.items() if sentences}


def _guessing(scores: Scores) -> str:
    return (
        f"These {scores['rows']:,} rows do not show that the model beats guessing. Check that its "
        "labels are matched to the file's, and set --label (in Python, labels=) if not. If they "
        "are, audit more rows, or train on rows like these."
    )


def _weak_label(scores: Scores) -> str | None:
    label = _clearly_weakest(scores["classes"], "recall", "recall_interval")
    if label is None:
        return None
    figures = scores["classes"][label]
    start = f"The model finds only {figures['recall']:.0%} of the rows of {label}"
    precision = figures["precision"]
    if precision is not None and precision >= figures["recall"] + _CLEARLY_HIGHER_PRECISION:
        return (
            f"{start}, but is right {precision:.0%} of the times that it gives that label. Lower "
            "the label's threshold. In arpo fit, set head.threshold=f1 and name it in "
            "head.threshold_labels."
        )
    return f"{start}. Label more training rows of it, and of the labels that it is taken for."


def _weak_domain(scores: Scores) -> str | None:
    if scores["metric"] != "accuracy":  # no other has an interval
        return None
    domain = _clearly_weakest(scores.get("domains", {}), "accuracy", "interval")
    if domain is None:
        return None
    return (
        f"Accuracy is only {scores['domains'][domain]['accuracy']:.0%} in {domain}. Train on rows "
        "of that domain. If you have no labels for it, give its texts to arpo fit as "
        "data.unlabelled."
    )


def _clearly_weakest(groups: Mapping[str, Scores], score: str, interval: str) -> str | None:
    """Returns the group whose interval ends lowest, if that is well under the others' score."""
    scored = {name: group for name, group in groups.items() if group["rows"]}
    large = [name for name in scored if scored[name]["rows"] >= _FEWEST_ROWS_OF_A_GROUP]
    if not large or len(scored) < 2:
        return None
    weakest = min(large, key=lambda name: scored[name][interval][1])
    others = [group for name, group in scored.items() if name != weakest]
    right = sum(group[score] * group["rows"] for group in others)
    others_score = right / sum(group["rows"] for group in others)
    return weakest if scored[weakest][interval][1] <= others_score - _CLEAR_GAP else None


def _cost(scores: Scores, level: str) -> float:
    """Returns how far the score falls under the suite's attacks of one level."""
    metric = scores["metric"]
    return scores[metric] - scores["levels"][level][metric]


def _is_costly(scores: Scores, level: str, least: float) -> bool:
    if level not in scores["levels"]:
        return False
    cost = _cost(scores, level)
    return cost >= least and round(cost * scores["rows"]) >= _FEWEST_LOST_ROWS


def _typos(scores: Scores) -> str | None:
    if not _is_costly(scores, "character", _CLEAR_GAP):
        return None
    costs = f"Typos cost {100 * _cost(scores, 'character'):.0f} points"
    if "word" in scores["levels"]:
        costs += f", where changes of whole words cost {100 * _cost(scores, 'word'):.0f}"
    return (
        f"{costs}. Correct the spelling before the model reads a text, with "
        "arpo.spelling.Respeller. By default arpo fit does so (model.respell)."
    )


def _words(scores: Scores) -> str | None:
    if not _is_costly(scores, "word", _LARGE_WORD_COST):
        return None
    points = 100 * _cost(scores, "word")
    return f"Synonyms and other changes of whole words cost {points:.0f} points. {_TRY_AN_ENCODER}"


def _negation(scores: Scores) -> str | None:
    check = scores["checks"]["negation"]
    labels = set(map(label_key, scores["classes"]))
    has_opposites = any(labels - {"neutral"} == opposites for opposites in _OPPOSITES)
    # A neutral statement is still neutral once it is negated.
    polar = [counts for label, counts in check["labels"].items() if label_key(label) != "neutral"]
    rows = sum(counts["rows"] for counts in polar)
    unchanged = rows - sum(counts["changed_rows"] for counts in polar)
    if not has_opposites or rows < _FEWEST_ROWS_OF_A_GROUP or 2 * unchanged <= rows:
        return None
    return (
        f"The labels are opposites, but {unchanged:,} of {rows:,} negated rows keep their answer. "
        f"{_TRY_AN_ENCODER}"
    )


def _names(scores: Scores) -> str | None:
    check = scores["checks"]["names"]
    if not check["enough_rows"] or check["changed_rows"] < _FEWEST_LOST_ROWS:
        return None
    if check["changed"] < _CLEAR_GAP:
        return None
    return (
        f"Another name changes the answer on {check['changed_rows']:,} of {check['rows']:,} rows. "
        "Unless names should decide the label, replace them with a placeholder, both in training "
        "and in use."
    )


def _calibration(scores: Scores) -> str | None:
    figures = scores["calibration"]
    if not figures or scores["rows"] < _FEWEST_ROWS_TO_CALIBRATE:
        return None
    is_off = figures["error"] >= _CLEAR_GAP
    is_helped = figures["log_loss_with_temperature"] <= _CLEARLY_LOWER_LOSS * figures["log_loss"]
    if not (is_off and is_helped):
        return None
    how = "too sure" if figures["temperature"] > 1 else "not sure enough"
    return (
        f"The model is {how} of its answers. Divide its logits by {figures['temperature']:.2g}. "
        f"In cross-validation on these rows, that takes the log loss from "
        f"{figures['log_loss']:.2f} to {figures['log_loss_with_temperature']:.2f}."
    )
