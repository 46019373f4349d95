"""Sentences on how a run came to its model, for the report and for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

_MOST_SHARES_SHOWN = 6
_BASES = {
    "unlabelled": "as those rows show them",
    "source": "as in the source",
    "cautious": "unknown in this new domain, so as even as the source allows",
    "given": "as given",
    "none": "as in training",
}


def score_notes(metrics: Mapping[str, Any]) -> Iterator[str]:
    if metrics.get("baseline"):
        yield "Baseline is a closed-form head on the frozen backbone."
    every = [*metrics["source"].values(), *metrics["target"].values()]
    if attacked := [scores for scores in every if "suite" in scores]:
        sample = max(scores.get("suite_rows", 0) for scores in attacked)
        rows = f", on at most {sample} rows of each domain" if sample else ""
        yield f"Attacked is each row's worst case under the suite {attacked[0]['suite']}{rows}."
    if metrics.get("budget"):
        yield "The sources' held-out rows also chose the candidate, which flatters their scores."
    elif metrics.get("kept") and not metrics["search"]:
        yield "The sources' held-out rows also chose which step to keep."


def stage_lines(metrics: Mapping[str, Any]) -> list[str]:
    stages = metrics.get("stages", {})
    lines = [
        f"{task}: {line}" if len(stages) > 1 else line
        for task, own in stages.items()
        for line in _of_a_task(own)
    ]
    if kept := metrics.get("kept"):
        choice = f"step {kept['step']}" if kept["step"] else "the start, as the end was no better"
        choice = f"the mean of the start and {choice}" if kept["averaged"] else choice
        lines.append(
            f"Tuning: of {metrics['steps']} steps, kept {choice} (validation {kept['score']:.3f}, "
            f"and {kept['scores'][0][1]:.3f} at the start)."
        )
    return lines


def _of_a_task(stages: Mapping[str, Any]) -> Iterator[str]:
    head = stages.get("head", {})
    if head.get("zero_shot"):
        rows = head["unlabelled_rows"]
        centred = f", centred on {rows:,} unlabelled rows" if rows else ""
        yield f"Head: from the labels' names alone{centred}. Its probabilities are not calibrated."
    elif head:
        trials = len(head["trials"])
        split = head["width"] and (
            f"; it reads a domain-invariant (DI) map of width {head['width']}, at weight "
            f"{head['weight']:g}"
        )
        how = f" Chosen in {trials} trials on held-out {head['held_out']}." if trials > 1 else ""
        yield f"Head: penalty {head['penalty']:g}{split or ''}.{how}"
        if head.get("name_rows"):
            yield f"Label names: each is worth {head['name_rows']:g} rows."
    if "self_training" in stages:
        yield _self_training(stages["self_training"])
    calibration = stages.get("calibration", {})
    if "temperature" in calibration:
        yield _calibration(calibration)
    if "thresholds" in calibration:
        yield _thresholds(calibration)
    if respelling := stages.get("respelling"):
        yield (
            f"Respelling: {'on' if respelling['used'] else 'off'} (validation "
            f"{respelling['accuracy']:.3f} with it, {respelling['without']:.3f} without)."
        )
    if "refit" in stages:
        yield (
            f"Refit: the head has learnt from all {stages['refit']['rows']:,} rows. The source's "
            "scores are from before that."
        )


def _self_training(record: Mapping[str, Any]) -> str:
    ranked = sorted(record["shares"].items(), key=lambda item: -item[1])
    shares = ", ".join(f"{share:.0%} {label}" for label, share in ranked[:_MOST_SHARES_SHOWN])
    if len(ranked) > _MOST_SHARES_SHOWN:
        shares += " and others"
    # A record of format 2 has only the rows and the shares.
    outcome = "kept" if record.get("used", True) else f"dropped, as {record['reason']}"
    basis = _BASES[record.get("shares_from", "unlabelled")]
    return (
        f"Self-training on {record['rows']:,} unlabelled rows: {outcome}. Label shares, {basis}: "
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
