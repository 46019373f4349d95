"""Sentences on how a run came to its model, for the report and for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

_MOST_SHARES_SHOWN = 6


def score_notes(metrics: Mapping[str, Any]) -> Iterator[str]:
    if metrics.get("baseline"):
        yield "Baseline is a closed-form head on the frozen backbone."
    every = [*metrics["source"].values(), *metrics["target"].values()]
    if attacked := [scores for scores in every if "suite" in scores]:
        sample = max(scores.get("suite_rows", 0) for scores in attacked)
        rows = f", on at most {sample} rows of each domain" if sample else ""
        yield f"Attacked is each row's worst case under the suite {attacked[0]['suite']}{rows}."
    if metrics.get("kept") and not metrics["search"]:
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
    if head := stages.get("head"):
        trials = len(head["trials"])
        split = head["width"] and (
            f"; it reads a domain-invariant (DI) map of width {head['width']}, at weight "
            f"{head['weight']:g}"
        )
        how = f" Chosen in {trials} trials on held-out {head['held_out']}." if trials > 1 else ""
        yield f"Head: penalty {head['penalty']:g}{split or ''}.{how}"
    if guesses := stages.get("self_training"):
        ranked = sorted(guesses["shares"].items(), key=lambda item: -item[1])
        shares = ", ".join(f"{share:.0%} {label}" for label, share in ranked[:_MOST_SHARES_SHOWN])
        more = ", ..." if len(ranked) > _MOST_SHARES_SHOWN else "."
        yield f"Self-training: of {guesses['rows']} unlabelled rows, it calls {shares}{more}"
    if own := stages.get("calibration"):
        use = "divided by" if own["applied"] else "would be best divided by"
        cuts = sorted(own.get("thresholds", {}).values())
        thresholds = f" Thresholds run from {cuts[0]:g} to {cuts[-1]:g}." if cuts else ""
        yield (
            f"Calibration: logits {use} {own['temperature']:.2f}, from {own['rows']:,} validation "
            f"rows.{thresholds}"
        )
    if respelling := stages.get("respelling"):
        yield (
            f"Respelling: {'on' if respelling['used'] else 'off'} (validation "
            f"{respelling['accuracy']:.3f} with it, {respelling['without']:.3f} without)."
        )
