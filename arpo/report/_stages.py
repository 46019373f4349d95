"""Sentences on how a run came to its model, for the report and for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

_MOST_SHARES_SHOWN = 6
_ORIGINS_OF_SHARES = {
    "unlabelled": "as those rows show them",
    "source": "as in the source",
    "cautious": "unknown in this new domain, so as even as the source allows",
    "given": "as given",
    "none": "as in training",
}


def score_notes(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Sentences that explain the table of scores."""
    if metrics.get("baseline"):
        yield "Baseline is a closed-form head on the frozen backbone."
    domains = [*metrics["source"].values(), *metrics["target"].values()]
    attacked = [scores for scores in domains if "suite" in scores]
    if attacked:
        sample = max(scores.get("suite_rows", 0) for scores in attacked)
        rows = f", on at most {sample} rows of each domain" if sample else ""
        yield f"Attacked is each row's worst case under the suite {attacked[0]['suite']}{rows}."
    if metrics.get("budget"):
        yield "The sources' held-out rows also chose the candidate, which flatters their scores."
    elif metrics.get("kept") and not metrics["search"]:
        yield "The sources' held-out rows also chose which step to keep."


def stage_lines(metrics: Mapping[str, Any]) -> list[str]:
    """A line for each stage of each task, and one on the step that was kept."""
    tasks = metrics.get("stages", {})
    lines = [
        f"{task}: {line}" if len(tasks) > 1 else line
        for task, stages in tasks.items()
        for line in _task_lines(stages)
    ]
    if metrics.get("kept"):
        lines.append(_tuning(metrics["kept"], metrics["steps"]))
    return lines


def _tuning(kept: Mapping[str, Any], steps: int) -> str:
    choice = f"step {kept['step']}" if kept["step"] else "the start, as the end was no better"
    if kept["averaged"]:
        choice = f"the mean of the start and {choice}"
    _, first_score = kept["scores"][0]
    return (
        f"Tuning: of {steps} steps, kept {choice} (validation {kept['score']:.3f}, "
        f"and {first_score:.3f} at the start)."
    )


def _task_lines(stages: Mapping[str, Any]) -> Iterator[str]:
    if stages.get("head"):
        yield from _head_lines(stages["head"])
    if "self_training" in stages:
        yield _self_training(stages["self_training"])
    calibration = stages.get("calibration", {})
    if "temperature" in calibration:
        yield _calibration(calibration)
    if "thresholds" in calibration:
        yield _thresholds(calibration)
    respelling = stages.get("respelling")
    if respelling:
        yield (
            f"Respelling: {'on' if respelling['used'] else 'off'} (validation "
            f"{respelling['accuracy']:.3f} with it, {respelling['without']:.3f} without)."
        )
    if "refit" in stages:
        yield (
            f"Refit: the head has learnt from all {stages['refit']['rows']:,} rows. The source's "
            "scores are from before that."
        )


def _head_lines(head: Mapping[str, Any]) -> Iterator[str]:
    if head.get("zero_shot"):
        rows = head["unlabelled_rows"]
        centred = f", centred on {rows:,} unlabelled rows" if rows else ""
        yield f"Head: from the labels' names alone{centred}. Its probabilities are not calibrated."
        return
    line = f"Head: penalty {head['penalty']:g}"
    if head["width"]:
        line += (
            f"; it reads a domain-invariant (DI) map of width {head['width']}, at weight "
            f"{head['weight']:g}"
        )
    line += "."
    if len(head["trials"]) > 1:
        line += f" Chosen in {len(head['trials'])} trials on held-out {head['held_out']}."
    yield line
    if head.get("name_rows"):
        yield f"Label names: each is worth {head['name_rows']:g} rows."


def _self_training(record: Mapping[str, Any]) -> str:
    ranked = sorted(record["shares"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{share:.0%} {label}" for label, share in ranked[:_MOST_SHARES_SHOWN])
    if len(ranked) > _MOST_SHARES_SHOWN:
        shares += " and others"
    # A record of format 2 has only the rows and the shares.
    outcome = "kept" if record.get("used", True) else f"dropped, as {record['reason']}"
    origin = _ORIGINS_OF_SHARES[record.get("shares_from", "unlabelled")]
    return (
        f"Self-training on {record['rows']:,} unlabelled rows: {outcome}. Label shares, {origin}: "
        f"{shares}."
    )


def _calibration(record: Mapping[str, Any]) -> str:
    rows = f"{record['rows']:,} held-out rows"
    if "reason" in record:
        return f"Calibration: left as it was, as rescaling on {rows} did not lower the log loss."
    use = "divided by" if record["applied"] else "would be best divided by"
    return f"Calibration: logits {use} {record['temperature']:.2f}, from {rows}."


def _thresholds(record: Mapping[str, Any]) -> str:
    thresholds = record["thresholds"]
    line = f"Thresholds run from {min(thresholds.values()):.2g} to {max(thresholds.values()):.2g}."
    points = list(record.get("operating_points", {}).items())
    for label, point in points[:_MOST_SHARES_SHOWN]:
        line += (
            f" At {thresholds[label]:.2g}, {label} has a precision of {point['precision']:.0%} and "
            f"a recall of {point['recall']:.0%} on held-out rows."
        )
    return line
