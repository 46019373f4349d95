"""Results for people to read, on stdout."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from arpo.cli._console import literal
from arpo.cli._label_tables import print_calibration, print_classes, print_rare_labels
from arpo.cli._printing import interval, print_line, print_table

_FEATURE_NAMES = {
    "invariant": "DI (domain-invariant)",
    "specific": "DS (domain-specific)",
    "head": "Backbone",
}
_LONGEST_VALUE = 120


def _score(scores: Mapping[str, Any], metric: str = "accuracy", prefix: str = "") -> str:
    """A score with any interval. The prefix "robust_" selects the one under attack."""
    if prefix + metric not in scores:
        return "-"
    ends = scores.get(f"{prefix}interval")
    value = f"{scores[prefix + metric]:.3f}"
    return f"{value} {interval(ends)}" if ends else value


def _score_before_attack(scores: Mapping[str, Any], metric: str = "accuracy") -> str:
    return f"{scores['before_attack'][metric]:.3f}" if "before_attack" in scores else "-"


def _baseline_score(metrics: Mapping[str, Any], role: str, domain: str) -> str:
    if not metrics.get("baseline") or domain not in metrics["baseline"][role]:
        return "-"
    scores = metrics["baseline"][role][domain]
    return f"{scores[scores['metric']]:.3f}"


def _print_domains(metrics: Mapping[str, Any]) -> None:
    from arpo.report import score_notes

    domains = [*metrics["source"].values(), *metrics["target"].values()]
    names = ", ".join(dict.fromkeys(scores["metric"] for scores in domains))
    is_sampled = any("before_attack" in scores and "suite_rows" in scores for scores in domains)

    def row(role: str, name: str, scores: Mapping[str, Any]) -> list[object]:
        metric = scores["metric"]
        attacked_rows = scores.get("suite_rows", scores["rows"])
        cells = [name, role, scores["rows"], _baseline_score(metrics, role, name)]
        cells.append(_score(scores, metric))
        if is_sampled:
            cells.append(_score_before_attack(scores, metric))
        cells.append(_score(scores, metric, "robust_"))
        cells.append(attacked_rows if attacked_rows else "-")
        return cells

    columns = ["Domain", "Role", "Rows", "Baseline", "Clean", "Before", "Attacked", "Rows"]
    if not is_sampled:
        columns.remove("Before")
    rows = [
        row(role, name, scores)
        for role in ("source", "target")
        for name, scores in metrics[role].items()
    ]
    title = f"Scores ({names}), with 95% intervals. Sources are scored on held-out rows."
    print_table(title, columns, rows)
    for line in score_notes(metrics):
        print_line(line)
    if is_sampled:
        print_line("Before is the clean score of the rows that were attacked.")
    print_line("")


def print_run(metrics: Mapping[str, Any], path: Path) -> None:
    from arpo.report import (
        BUDGET_COLUMNS,
        budget_rows,
        budget_summary,
        coverage_lines,
        run_verdict,
        stage_lines,
    )
    from arpo.runs import REPORT

    if metrics.get("budget"):
        budget = metrics["budget"]
        print_table(budget_summary(budget), BUDGET_COLUMNS, budget_rows(budget))
    if metrics["source"] or metrics["target"]:
        _print_domains(metrics)
    role = "target" if metrics["target"] else "source"
    domains = list(metrics[role].values())
    if len(domains) == 1:  # for several domains, the verdict names the weakest
        print_rare_labels(domains[0], f"Rare labels of the {role}")
    print_calibration(domains, f"Calibration on the {role}")
    _print_probes(metrics["probes"])
    for line in stage_lines(metrics):
        print_line(line)
    _print_strategy(metrics)
    print_line("")
    for line in [*run_verdict(metrics), *coverage_lines(metrics)]:
        print_line(line)
    print_line(f"Report: {path / REPORT}")
    print_line(f"Saved. To use it: arpo predict {shlex.quote(str(path))} FILE")


def _print_strategy(metrics: Mapping[str, Any]) -> None:
    if metrics.get("steps") == 0:
        print_line("Nothing was tuned.")
        return
    strategy = metrics["strategy"]
    heading = "Strategy"
    if metrics["trials"] > 1:
        heading += f" (trial {metrics['trial'] + 1} of {metrics['trials']})"
    if not strategy["operators"]:
        print_line(f"{heading}: no perturbation")
        return
    strengths = ", ".join(f"{name} {value:.3g}" for name, value in strategy["operators"].items())
    theta = "" if strategy["theta"] is None else f", theta {strategy['theta']:.2f}"
    print_line(f"{heading}: {strengths}; alpha {strategy['alpha']:.2f}{theta}")
    opened = [event["step"] for event in metrics["gate"] if event["opened"]]
    gate = f"opened at step {opened[0]}" if opened else "never opened, so nothing was perturbed"
    print_line(f"The gate {gate}. Cost: {metrics['objectives']['cost']:.2f} x clean training.")


def _print_probes(probes: Mapping[str, Any] | None) -> None:
    from arpo.report import probe_table

    if probes:
        columns, rows = probe_table(probes, _FEATURE_NAMES)
        print_table("What a fresh probe can read (linear / MLP)", columns, rows)


def _attack_rows(scores: Mapping[str, Any]) -> Iterator[tuple[object, ...]]:
    """For each attack: its name, its number of rows, and their scores before it and under it."""
    metric = scores["metric"]
    rows = scores["rows"]
    before = _score_before_attack(scores, metric)
    yield "none", rows, _score(scores, metric), ""
    yield f"all of {scores['suite']}", rows, before, _score(scores, metric, "robust_")
    for name, result in scores["attacks"].items():
        yield f"  {name}", rows, before, _score(result, metric)

    # The other attacks are scored by accuracy, whatever the task's metric.
    note = "" if metric == "accuracy" else " (rows wholly right)"
    pgd = scores["embedding_pgd"]
    if pgd:
        for radius, result in pgd["radii"].items():
            name = f"embedding PGD, radius {radius}{note}"
            yield name, pgd["rows"], _score_before_attack(pgd), _score(result)
    searches = {f"TextAttack {name}": result for name, result in scores["textattack"].items()}
    if "typo_search" in scores:
        searches[f"search for {scores['typo_search']['edits']} typos"] = scores["typo_search"]
    for name, result in searches.items():
        yield name + note, result["rows"], _score_before_attack(result), _score(result)


def print_scores(scores: Mapping[str, Any]) -> None:
    metric = scores["metric"]
    print_table(
        f"Scores ({metric}), with 95% intervals",
        ("Attack", "Rows", "Clean", "Attacked"),
        _attack_rows(scores),
    )
    others = [
        name for name in scores if f"robust_{name}" in scores and name not in (metric, "interval")
    ]
    for name in others:
        print_line(f"{name}: {scores[name]:.3f} clean, {scores[f'robust_{name}']:.3f} attacked")
    if others:
        print_line("")
    if "domains" in scores:
        rows = [
            (name, domain["rows"], _score(domain, metric), _score(domain, metric, "robust_"))
            for name, domain in scores["domains"].items()
        ]
        print_table("By domain", ("Domain", "Rows", "Clean", "Attacked"), rows)
    print_classes(scores.get("classes", {}))
    print_rare_labels(scores)
    print_calibration([scores])
    _print_probes(scores["probes"])
    for name, result in scores["textattack"].items():
        for flip in result["flipped"]:
            print_line(f"{name} turned {flip['label']} into {flip['predicted']}:")
            print_line(f"  - {flip['text']}")
            print_line(f"  + {flip['attacked']}")


def print_evaluation(scores: Mapping[str, Any]) -> None:
    from arpo.report import audit_verdict

    print_scores(scores)
    for line in audit_verdict(scores, "this file"):
        print_line(line)


def print_audit(scores: Mapping[str, Any], report: Path | None, turned: Path | None) -> None:
    from arpo.report import audit_verdict

    print_scores(scores)
    for line in audit_verdict(scores):
        print_line(line)
    if scores["advice"]:
        print_line("")
        print_line("What would help:")
        for advice in scores["advice"].values():
            print_line(f"- {advice}")
        print_line("")
    if scores.get("turned_rows"):
        print_line(f"Wrote {scores['turned_rows']:,} turned rows to {turned}")
    if report:
        print_line(f"Report: {report}")
    else:
        print_line("For a page with examples, add --report audit.html")


def print_fields(fields: Mapping[str, Any]) -> None:
    """Prints each name beside its value. A list of dicts gets a line for each."""
    table = Table(box=None, show_header=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in fields.items():
        is_list_of_dicts = isinstance(value, list) and len(value) > 0 and isinstance(value[0], dict)
        first, *others = value if is_list_of_dicts else [value]
        table.add_row(name.replace("_", " "), literal(_described(first)))
        for record in others:
            table.add_row("", literal(_described(record)))
    Console().print(table)


def _described(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {str(item)[:_LONGEST_VALUE]}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(value)
