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

_FEATURES = {
    "invariant": "DI (domain-invariant)",
    "specific": "DS (domain-specific)",
    "head": "Backbone",
}


def _figure(scores: Mapping[str, Any], name: str = "accuracy", prefix: str = "") -> str:
    if prefix + name not in scores:
        return "-"
    ends = scores.get(f"{prefix}interval")
    value = f"{scores[prefix + name]:.3f}"
    return f"{value} {interval(ends)}" if ends else value


def _bare(scores: Mapping[str, Any] | None) -> str:
    return f"{scores[scores['metric']]:.3f}" if scores else "-"


def _before(result: Mapping[str, Any], name: str = "accuracy") -> str:
    return f"{result['before_attack'][name]:.3f}" if "before_attack" in result else "-"


def _print_domains(metrics: Mapping[str, Any]) -> None:
    from arpo.report import score_notes

    baseline = metrics.get("baseline") or {}
    every = [*metrics["source"].values(), *metrics["target"].values()]
    names = ", ".join(dict.fromkeys(scores["metric"] for scores in every))
    is_sampled = any("before_attack" in scores and "suite_rows" in scores for scores in every)

    def cells(role: str, name: str, scores: Mapping[str, Any]) -> Iterator[object]:
        yield from (name, role, scores["rows"], _bare(baseline.get(role, {}).get(name)))
        yield _figure(scores, scores["metric"])
        if is_sampled:
            yield _before(scores, scores["metric"])
        yield _figure(scores, scores["metric"], "robust_")
        yield scores.get("suite_rows", scores["rows"]) or "-"

    columns = ["Domain", "Role", "Rows", "Baseline", "Clean", "Before", "Attacked", "Rows"]
    if not is_sampled:
        columns.remove("Before")
    print_table(
        f"Scores ({names}), with 95% intervals. Sources are scored on held-out rows.",
        columns,
        (
            list(cells(role, name, scores))
            for role in ("source", "target")
            for name, scores in metrics[role].items()
        ),
    )
    for line in score_notes(metrics):
        print_line(line)
    if is_sampled:
        print_line("Before is the clean score of the rows that were attacked.")
    print_line("")


def print_run(metrics: Mapping[str, Any], path: Path) -> None:
    from arpo.report import BUDGET_COLUMNS, budget_rows, budget_summary, run_verdict, stage_lines

    if metrics.get("budget"):
        budget = metrics["budget"]
        print_table(budget_summary(budget), BUDGET_COLUMNS, budget_rows(budget))
    if metrics["source"] or metrics["target"]:
        _print_domains(metrics)
    role = "target" if metrics["target"] else "source"
    if len(metrics[role]) == 1:  # for several domains, the verdict names the weakest
        (scores,) = metrics[role].values()
        print_rare_labels(scores, f"Rare labels of the {role}")
    print_calibration(list(metrics[role].values()), f"Calibration on the {role}")
    _print_probes(metrics["probes"])
    for line in stage_lines(metrics):
        print_line(line)
    strategy = metrics["strategy"]
    origin = (
        f" (trial {metrics['trial'] + 1} of {metrics['trials']})" if metrics["trials"] > 1 else ""
    )
    if metrics.get("steps") == 0:
        print_line("Nothing was tuned.")
    elif strategy["operators"]:
        strengths = ", ".join(
            f"{name} {value:.3g}" for name, value in strategy["operators"].items()
        )
        theta = "" if strategy["theta"] is None else f", theta {strategy['theta']:.2f}"
        print_line(f"Strategy{origin}: {strengths}; alpha {strategy['alpha']:.2f}{theta}")
        opened = [event["step"] for event in metrics["gate"] if event["opened"]]
        gate = f"opened at step {opened[0]}" if opened else "never opened, so nothing was perturbed"
        print_line(f"The gate {gate}. Cost: {metrics['objectives']['cost']:.2f} x clean training.")
    else:
        print_line(f"Strategy{origin}: no perturbation")
    print_line("")
    for line in run_verdict(metrics):
        print_line(line)
    print_line(f"Report: {path / 'report.html'}")
    print_line(f"Saved. To use it: arpo predict {shlex.quote(str(path))} FILE")


def _print_probes(probes: Mapping[str, Any] | None) -> None:
    if not probes:
        return
    targets = [name for name in ("domain", "label") if name in probes]
    columns = [f"{name.title()} (chance {probes[name]['head']['chance']:.2f})" for name in targets]
    print_table(
        "What a fresh probe can read (linear / MLP)",
        ("From", *columns),
        (
            (
                _FEATURES[key],
                *("{linear:.2f} / {mlp:.2f}".format(**probes[name][key]) for name in targets),
            )
            for key in probes[targets[0]]
        ),
    )


def _attack_rows(scores: Mapping[str, Any]) -> Iterator[tuple[object, ...]]:
    """Each attack's rows, and their figure before it and under it."""
    metric = scores["metric"]
    total = scores["rows"]
    before = _before(scores, metric)
    yield "none", total, _figure(scores, metric), ""
    yield f"all of {scores['suite']}", total, before, _figure(scores, metric, "robust_")
    for name, result in scores["attacks"].items():
        yield f"  {name}", total, before, _figure(result, metric)
    exact = "" if metric == "accuracy" else " (rows wholly right)"
    pgd = scores["embedding_pgd"] or {}
    for radius, result in pgd.get("radii", {}).items():
        yield f"embedding PGD, radius {radius}{exact}", pgd["rows"], _before(pgd), _figure(result)
    searches = {f"TextAttack {name}": result for name, result in scores["textattack"].items()}
    if "typo_search" in scores:
        searches[f"search for {scores['typo_search']['edits']} typos"] = scores["typo_search"]
    for name, result in searches.items():
        yield name + exact, result["rows"], _before(result), _figure(result)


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
            (name, domain["rows"], _figure(domain, metric), _figure(domain, metric, "robust_"))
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


def print_audit(scores: Mapping[str, Any], report: Path | None) -> None:
    from arpo.report import audit_verdict

    print_scores(scores)
    for line in audit_verdict(scores):
        print_line(line)
    print_line(
        f"Report: {report}" if report else "For a page with examples, add --report audit.html"
    )


def print_fields(fields: Mapping[str, Any]) -> None:
    table = Table(box=None, show_header=False)
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in fields.items():
        records = (
            value if isinstance(value, list) and value and isinstance(value[0], dict) else [value]
        )
        for index, record in enumerate(records):
            table.add_row("" if index else name.replace("_", " "), literal(_described(record)))
    Console().print(table)


def _described(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {str(item)[:120]}" for key, item in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
