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
            line for name, own in domains.items() for line in _lines(name, {name: own}, baseline)
        ]
    names = ", ".join(domains) if len(domains) <= 3 else f"{len(domains)} domains"
    where = f"the target ({names})" if role == "target" else f"the source's held-out rows ({names})"
    lines = list(_lines(where, domains, baseline))
    return lines + ["No target was given, so a new domain is untested."] * (role == "source")


def audit_verdict(scores: Scores) -> list[str]:
    lines = list(_lines("these rows", {"": scores}, {}))
    if domains := scores.get("domains"):
        lines += _weakest_domain(domains)
    if search := scores.get("typo_search"):
        lines.append(
            f"A search for up to {search['edits']} typos leaves {search['accuracy']:.1%} of "
            f"{search['rows']:,} rows right."
        )
    return lines


def _lines(
    where: str, domains: Mapping[str, Scores], baseline: Mapping[str, Scores]
) -> Iterator[str]:
    every = list(domains.values())
    sizes, metric = [own["rows"] for own in every], every[0]["metric"]
    rows, score = sum(sizes), fmean(map(leading, every), sizes)

    def shown(value: float) -> str:
        return f"{value:.1%}" if metric == "accuracy" else f"{value:.3f}"

    line = f"On {where}, {METRIC_NAMES.get(metric, metric)} is {shown(score)}, over {rows:,} rows."
    if "majority" in every[0]:
        guess = fmean([own["majority"] for own in every], sizes)
        line += f" Ignoring the text and giving the majority class would score {shown(guess)}."
    yield line
    if baseline.keys() >= domains.keys():
        frozen = fmean([leading(baseline[name]) for name in domains], sizes)
        noise = 1.96 * (max(0.0, score * (1 - score)) / rows) ** 0.5
        side = "better than" if score > frozen else "worse than"
        how = (
            side
            if abs(score - frozen) > noise
            else "the same as"
            if score == frozen
            else "within noise of"
        )
        yield f"That is {how} the frozen baseline, a linear head with no tuning ({shown(frozen)})."
    if all("suite" in own for own in every):
        faced = [own.get("suite_rows", own["rows"]) for own in every]
        attacked = fmean([leading(own, "robust_") for own in every], faced)
        yield (
            f"Under the worst of the text attacks it is {shown(attacked)}, over {sum(faced):,} "
            "rows."
        )
    if len(domains) > 1:
        yield from _weakest_domain(domains)
    yield from _weakest_label(domains)
    for name, own in domains.items():
        if warning := guessing_warning(own):
            yield f"Warning{f' on {name}' if name else ''}: {warning}"


def _weakest_domain(domains: Mapping[str, Scores]) -> list[str]:
    name, own = min(domains.items(), key=lambda item: leading(item[1]))
    return [f"The weakest domain is {name}: {leading(own):.3f}, over {own['rows']:,} rows."]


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
            yield f"The weakest label is {label}: it finds {round(found):,} of its {rows:,} rows."
