"""What the scores come to, in plain words, for the report and for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from arpo.evaluation import before_suite, guessing_warning, is_worse_than_guessing
from arpo.report._labels import Scores as Scores
from arpo.report._labels import calibration_lines, rare_label_lines, weakest_label_lines

METRIC_NAMES = {"micro_f1": "micro F1", "f1": "F1", "pearson": "Pearson's r"}
ROWS_OF = {"target": "target rows", "source": "held-out source rows"}
_TEXTS_NAMED = 3


def leading(scores: Scores, prefix: str = "") -> float:
    return scores[prefix + scores["metric"]]


def run_verdict(metrics: Scores) -> list[str]:
    role = "target" if metrics["target"] else "source"
    domains = metrics[role]
    if not domains:
        return ["The model was made from the labels' names, and no labelled row has tested it."]
    baseline = (metrics.get("baseline") or {}).get(role, {})
    notes = list(row_lines(list(domains.values()), ROWS_OF[role]))
    if len({scores["metric"] for scores in domains.values()}) > 1:  # several tasks
        return [
            line
            for name, scores in domains.items()
            for line in _lines(name, {name: scores}, baseline, {})
        ] + notes
    names = ", ".join(domains) if len(domains) <= 3 else f"{len(domains)} domains"
    where = f"the target ({names})" if role == "target" else f"the source's held-out rows ({names})"
    every = {
        f"{name} ({key})": scores
        for key in ("target", "source")
        for name, scores in metrics[key].items()
        if scores["metric"] == next(iter(domains.values()))["metric"]
    }
    lines = [*_lines(where, domains, baseline, every), *notes]
    repeated = metrics.get("wholly_repeated", {})
    for name, rows in repeated.items():
        lines.append(f"The target {name} has no score: all its {rows:,} rows repeat the source.")
    if role == "source" and not repeated:
        lines.append("No target was given, so a new domain is untested.")
    return lines


def audit_verdict(scores: Scores, where: str = "the audited data") -> list[str]:
    lines = list(_lines(where, {"": scores}, {}, scores.get("domains", {})))
    if search := scores.get("typo_search"):
        lines.append(
            f"Of {search['rows']:,} rows, {search['before_attack']['accuracy']:.1%} are right when "
            f"clean, and {search['accuracy']:.1%} after a search for up to {search['edits']} typos."
        )
    return [*lines, *row_lines([scores])]


def row_lines(domains: Sequence[Scores], kind: str = "rows") -> Iterator[str]:
    """On the rows that were left out of the scores, or that the model did not read whole."""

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
        yield (
            f"Warning: {total('unreadable_rows'):,} of the {total('rows'):,} {kind} are unreadable "
            f"to the model's tokenizer, such as {', '.join(map(repr, texts[:_TEXTS_NAMED]))}. "
            "Their answers are guesses."
        )


def _lines(
    where: str,
    domains: Mapping[str, Scores],
    baseline: Mapping[str, Scores],
    ranked: Mapping[str, Scores],
) -> Iterator[str]:
    """The weakest domain is one of `ranked`, and all else is about `domains`."""
    every = list(domains.values())
    metric = every[0]["metric"]
    sizes = [scores["rows"] for scores in every]
    rows = sum(sizes)
    score = fmean(map(leading, every), sizes)

    def shown(value: float) -> str:
        return _shown(value, metric)

    yield f"On {where}, {METRIC_NAMES.get(metric, metric)} is {shown(score)}, over {rows:,} rows."
    if baseline.keys() >= domains.keys():
        frozen = fmean([leading(baseline[name]) for name in domains], sizes)
        # The larger variance, since a perfect score has none of its own.
        noise = 1.96 * (max(0.0, score * (1 - score), frozen * (1 - frozen)) / rows) ** 0.5
        if abs(score - frozen) > noise:
            how = "better than" if score > frozen else "worse than"
        else:
            how = "the same as" if score == frozen else "within noise of"
        yield f"That is {how} the frozen baseline, a linear head with no tuning ({shown(frozen)})."
    yield from _guessing_lines(domains)
    if all("suite" in scores for scores in every):
        yield _attack_line(every)
    yield from weakest_label_lines(every)
    if len(ranked) > 1:
        name, weakest = min(ranked.items(), key=lambda item: leading(item[1]))
        if leading(weakest) < max(map(leading, ranked.values())):
            yield (
                f"The weakest domain is {name}: {shown(leading(weakest))}, over "
                f"{weakest['rows']:,} rows."
            )
    yield from rare_label_lines(domains)
    yield from calibration_lines(every)


def _guessing_lines(domains: Mapping[str, Scores]) -> Iterator[str]:
    every = list(domains.values())
    if not all("majority" in scores for scores in every):
        return
    warnings = [
        f"Warning{f' on {name}' if name else ''}: {warning}"
        for name, scores in domains.items()
        if (warning := guessing_warning(scores))
    ]
    if len(every) > 1 or not warnings:  # or it would only repeat the warning
        sizes = [scores["rows"] for scores in every]
        guess = fmean([scores["majority"] for scores in every], sizes)
        shown = _shown(guess, every[0]["metric"])
        if is_worse_than_guessing(fmean(map(leading, every), sizes), guess, sum(sizes)):
            yield f"The model is worse than always giving the majority class ({shown})."
        else:
            yield f"Always giving the majority class would score {shown}."
    yield from warnings


def _attack_line(domains: Sequence[Scores]) -> str:
    metric = domains[0]["metric"]
    faced = [scores.get("suite_rows", scores["rows"]) for scores in domains]
    attacked = _shown(fmean([leading(scores, "robust_") for scores in domains], faced), metric)
    start = "When each row meets the text attack that hurts it most,"
    if sum(faced) == sum(scores["rows"] for scores in domains):
        return f"{start} the model scores {attacked}, over {sum(faced):,} rows."
    before = [scores[metric] for scores in map(before_suite, domains) if scores]
    if len(before) < len(domains):
        return f"{start} the model scores {attacked}, over a sample of {sum(faced):,} rows."
    return (
        f"{start} a sample of {sum(faced):,} rows goes from {_shown(fmean(before, faced), metric)} "
        f"to {attacked}."
    )


def _shown(value: float, metric: str) -> str:
    return f"{value:.1%}" if metric == "accuracy" else f"{value:.3f}"
