"""What the scores come to, in plain words, for the report and for the terminal."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from arpo.evaluation import before_suite, guessing_warning, is_worse_than_guessing
from arpo.report._checks import check_lines
from arpo.report._estimates import attacked_rows
from arpo.report._labels import Scores, calibration_lines, rare_label_lines, weakest_label_lines

ROWS_OF = {"target": "target rows", "source": "held-out source rows"}
_METRIC_NAMES = {"micro_f1": "micro F1", "f1": "F1", "pearson": "Pearson's r"}
_MOST_TEXTS_NAMED = 3
_MOST_DOMAINS_NAMED = 3


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric)


def main_score(scores: Scores) -> float:
    """The clean value of the task's metric."""
    return scores[scores["metric"]]


def run_verdict(metrics: Scores) -> list[str]:
    """Sentences on a run's targets, or on its sources if it has no target."""
    role = "target" if metrics["target"] else "source"
    domains = metrics[role]
    if not domains:
        return ["The model was made from the labels' names, and no labelled row has tested it."]
    baseline = metrics["baseline"].get(role, {}) if metrics.get("baseline") else {}
    notes = list(row_lines(list(domains.values()), ROWS_OF[role]))

    task_metrics = {scores["metric"] for scores in domains.values()}
    if len(task_metrics) > 1:  # several tasks, whose scores have no mean
        lines: list[str] = []
        for name, scores in domains.items():
            lines.extend(_score_lines(name, {name: scores}, baseline, ranked={}))
        return lines + notes

    names = ", ".join(domains) if len(domains) <= _MOST_DOMAINS_NAMED else f"{len(domains)} domains"
    where = f"the target ({names})" if role == "target" else f"the source's held-out rows ({names})"
    ranked = {
        f"{name} ({key})": scores
        for key in ("target", "source")
        for name, scores in metrics[key].items()
        if scores["metric"] in task_metrics
    }
    lines = [*_score_lines(where, domains, baseline, ranked), *notes]
    repeated = metrics.get("wholly_repeated", {})
    for name, rows in repeated.items():
        lines.append(f"The target {name} has no score: all its {rows:,} rows repeat the source.")
    if role == "source" and not repeated:
        lines.append("No target was given, so a new domain is untested.")
    return lines


def audit_verdict(scores: Scores, where: str = "the audited data") -> list[str]:
    """Sentences on the scores of `arpo audit` or `arpo evaluate`."""
    lines = list(_score_lines(where, {"": scores}, baseline={}, ranked=scores.get("domains", {})))
    search = scores.get("typo_search")
    if search:
        lines.append(
            f"Of {search['rows']:,} rows, {search['before_attack']['accuracy']:.1%} are right when "
            f"clean, and {search['accuracy']:.1%} after a search for up to {search['edits']} typos."
        )
    if "checks" in scores:
        lines += check_lines(scores["checks"])
    return [*lines, *row_lines([scores])]


def row_lines(domains: Sequence[Scores], kind: str = "rows") -> Iterator[str]:
    """Sentences on the rows that were left out of the scores, cut short or unreadable."""

    def total(key: str) -> int:
        return sum(scores.get(key, 0) for scores in domains)

    if total("repeated_rows"):
        yield (
            f"Left out of the scores: {total('repeated_rows'):,} of the {kind}, for repeating a "
            "training row."
        )
    if total("cut_rows"):
        yield (
            f"{total('cut_rows'):,} of the {total('rows'):,} {kind} were cut to the length that "
            "the model reads."
        )
    if total("unreadable_rows"):
        texts = [text for scores in domains for text in scores.get("unreadable_texts", ())]
        examples = ", ".join(repr(text) for text in texts[:_MOST_TEXTS_NAMED])
        yield (
            f"Warning: {total('unreadable_rows'):,} of the {total('rows'):,} {kind} are unreadable "
            f"to the model's tokenizer, such as {examples}. Their answers are guesses."
        )


def _score_lines(
    where: str,
    domains: Mapping[str, Scores],
    baseline: Mapping[str, Scores],
    ranked: Mapping[str, Scores],
) -> Iterator[str]:
    """Sentences on `domains`, which share a metric. The weakest domain is sought in `ranked`."""
    all_scores = list(domains.values())
    metric = all_scores[0]["metric"]
    sizes = [scores["rows"] for scores in all_scores]
    rows = sum(sizes)
    score = fmean([main_score(scores) for scores in all_scores], sizes)

    yield f"On {where}, {metric_name(metric)} is {_shown(score, metric)}, over {rows:,} rows."
    if all(name in baseline for name in domains):
        frozen = fmean([main_score(baseline[name]) for name in domains], sizes)
        yield (
            f"That is {_compared(score, frozen, rows)} the frozen baseline, a linear head with no "
            f"tuning ({_shown(frozen, metric)})."
        )
    yield from _guessing_lines(domains)
    if all("suite" in scores for scores in all_scores):
        yield _attack_line(all_scores)
    yield from weakest_label_lines(all_scores)
    if len({main_score(scores) for scores in ranked.values()}) > 1:  # unless they all tie
        weakest = min(ranked, key=lambda name: main_score(ranked[name]))
        yield (
            f"The weakest domain is {weakest}: {_shown(main_score(ranked[weakest]), metric)}, over "
            f"{ranked[weakest]['rows']:,} rows."
        )
    yield from rare_label_lines(domains)
    yield from calibration_lines(all_scores)


def _compared(score: float, baseline: float, rows: int) -> str:
    if score == baseline:
        return "the same as"
    # The larger of the two binomial variances, since that of a perfect score is 0.
    variance = max(0.0, score * (1 - score), baseline * (1 - baseline))
    if abs(score - baseline) <= 1.96 * math.sqrt(variance / rows):
        return "within noise of"
    return "better than" if score > baseline else "worse than"


def _guessing_lines(domains: Mapping[str, Scores]) -> Iterator[str]:
    all_scores = list(domains.values())
    if not all("majority" in scores for scores in all_scores):
        return
    warnings = []
    for name, scores in domains.items():
        warning = guessing_warning(scores)
        if warning:
            warnings.append(f"Warning on {name}: {warning}" if name else f"Warning: {warning}")
    if len(domains) > 1 or not warnings:  # a single domain's warning already says this
        sizes = [scores["rows"] for scores in all_scores]
        score = fmean([main_score(scores) for scores in all_scores], sizes)
        guess = fmean([scores["majority"] for scores in all_scores], sizes)
        shown = _shown(guess, all_scores[0]["metric"])
        if is_worse_than_guessing(score, guess, sum(sizes)):
            yield f"The model is worse than always giving the majority class ({shown})."
        else:
            yield f"Always giving the majority class would score {shown}."
    yield from warnings


def _attack_line(domains: Sequence[Scores]) -> str:
    metric = domains[0]["metric"]
    sizes = [attacked_rows(scores) for scores in domains]
    rows = sum(sizes)
    attacked = _shown(fmean([scores[f"robust_{metric}"] for scores in domains], sizes), metric)
    start = "When each row meets the text attack that hurts it most,"
    if rows == sum(scores["rows"] for scores in domains):
        return f"{start} the model scores {attacked}, over {rows:,} rows."
    before = [scores[metric] for scores in map(before_suite, domains) if scores]
    if len(before) < len(domains):  # an earlier release did not store them
        return f"{start} the model scores {attacked}, over a sample of {rows:,} rows."
    clean = _shown(fmean(before, sizes), metric)
    return f"{start} a sample of {rows:,} rows goes from {clean} to {attacked}."


def _shown(value: float, metric: str) -> str:
    return f"{value:.1%}" if metric == "accuracy" else f"{value:.3f}"
