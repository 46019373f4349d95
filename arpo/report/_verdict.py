"""What the scores come to, in plain words, for the report and for the terminal."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from arpo.evaluation import guessing_warning

Scores = Mapping[str, Any]
METRIC_NAMES = {"micro_f1": "micro F1", "f1": "F1", "pearson": "Pearson's r"}
_FEWEST_ROWS_OF_A_LABEL = 5


def leading(scores: Scores, prefix: str = "") -> float:
    return scores[prefix + scores["metric"]]


def run_verdict(metrics: Scores) -> list[str]:
    role = "target" if metrics["target"] else "source"
    domains, baseline = metrics[role], (metrics.get("baseline") or {}).get(role, {})
    if len({own["metric"] for own in domains.values()}) > 1:  # several tasks
        return [
            line
            for name, own in domains.items()
            for line in _lines(name, {name: own}, baseline, {})
        ]
    names = ", ".join(domains) if len(domains) <= 3 else f"{len(domains)} domains"
    where = f"the target ({names})" if role == "target" else f"the source's held-out rows ({names})"
    every = {
        f"{name} ({own_role})": own
        for own_role in ("target", "source")
        for name, own in metrics[own_role].items()
        if own["metric"] == next(iter(domains.values()))["metric"]
    }
    lines = list(_lines(where, domains, baseline, every))
    return lines + ["No target was given, so a new domain is untested."] * (role == "source")


def audit_verdict(scores: Scores) -> list[str]:
    lines = list(_lines("the audited data", {"": scores}, {}, scores.get("domains", {})))
    if search := scores.get("typo_search"):
        lines.append(
            f"A search for up to {search['edits']} typos leaves {search['accuracy']:.1%} of "
            f"{search['rows']:,} rows right."
        )
    return lines


def _lines(
    where: str,
    domains: Mapping[str, Scores],
    baseline: Mapping[str, Scores],
    ranked: Mapping[str, Scores],
) -> Iterator[str]:
    """The weakest domain is one of `ranked`, and all else is about `domains`."""
    every = list(domains.values())
    sizes, metric = [own["rows"] for own in every], every[0]["metric"]
    rows, score = sum(sizes), fmean(map(leading, every), sizes)

    def shown(value: float) -> str:
        return f"{value:.1%}" if metric == "accuracy" else f"{value:.3f}"

    yield f"On {where}, {METRIC_NAMES.get(metric, metric)} is {shown(score)}, over {rows:,} rows."
    if baseline.keys() >= domains.keys():
        frozen = fmean([leading(baseline[name]) for name in domains], sizes)
        # The larger variance, since a perfect score has none of its own.
        noise = 1.96 * (max(0.0, *(own * (1 - own) for own in (score, frozen))) / rows) ** 0.5
        if abs(score - frozen) > noise:
            how = "better than" if score > frozen else "worse than"
        else:
            how = "the same as" if score == frozen else "within noise of"
        yield f"That is {how} the frozen baseline, a linear head with no tuning ({shown(frozen)})."
    if "majority" in every[0]:
        guess = fmean([own["majority"] for own in every], sizes)
        yield f"Always giving the majority class would score {shown(guess)}."
    if all("suite" in own for own in every):
        faced = [own.get("suite_rows", own["rows"]) for own in every]
        attacked = fmean([leading(own, "robust_") for own in every], faced)
        yield (
            f"When each row meets the text attack that hurts it most, the model scores "
            f"{shown(attacked)}, over {'a sample of ' * (sum(faced) < rows)}{sum(faced):,} rows."
        )
    yield from _weakest_label(domains)
    if len(ranked) > 1:
        name, own = min(ranked.items(), key=lambda item: leading(item[1]))
        if leading(own) < max(map(leading, ranked.values())):
            yield f"The weakest domain is {name}: {shown(leading(own))}, over {own['rows']:,} rows."
    for name, own in domains.items():
        if warning := guessing_warning(own):
            yield f"Warning{f' on {name}' if name else ''}: {warning}"


def _weakest_label(domains: Mapping[str, Scores]) -> Iterator[str]:
    counts: dict[str, tuple[float, int]] = {}
    for scores in domains.values():
        for label, own in scores.get("classes", {}).items():
            found, rows = counts.get(label, (0.0, 0))
            counts[label] = found + (own["recall"] or 0) * own["rows"], rows + own["rows"]
    enough = {k: own for k, own in counts.items() if own[1] >= _FEWEST_ROWS_OF_A_LABEL}
    if known := enough or {label: own for label, own in counts.items() if own[1]}:
        label, (found, rows) = min(known.items(), key=lambda item: item[1][0] / item[1][1])
        if round(found) < rows:
            yield (
                f"The weakest label is {label}: the model finds {round(found):,} of its "
                f"{rows:,} rows."
            )
