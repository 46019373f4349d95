"""The sections on one set of rows: its labels, calibration, mistakes and attacks."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from arpo.report._charts import Point, chart, heat_map
from arpo.report._html import (
    counted,
    estimate,
    join,
    long_table,
    named,
    section,
    side_by_side,
    table,
    tag,
)
from arpo.report._verdict import METRIC_NAMES, Scores

_MOST_LABELS_IN_A_MATRIX, _MOST_CONFUSIONS = 10, 8
FEATURES = {"invariant": "DI", "specific": "DS", "head": "The backbone's state"}
DI_AND_DS = (
    "DI is the domain-invariant part of the features, which should tell the label and not the "
    "domain. DS is the domain-specific part, which should tell the domain."
)
_ATTACKS = {
    "by_ear": "Words spelt by sound",
    "digits": "A digit for a letter",
    "broken_words": "Words split in two",
    "aimed": "Typos in the words that matter",
    "synonyms": "Synonyms",
    "distraction": "An unrelated sentence",
    "mentions": "Names, handles and links",
    "restyled": "Capitals and punctuation",
}


def sections(scores: Scores) -> Iterator[Markup]:
    if "classes" in scores:
        yield _labels(scores)
    if scores.get("calibration"):
        yield _calibration(scores["calibration"])
    if mistakes := scores.get("mistakes"):
        rows = [
            (
                tag("span", own["text"], class_="text"),
                named(_said(own["label"])),
                named(_said(own["predicted"])),
                f"{own['probability']:.2f}",
            )
            for own in mistakes
        ]
        about = "The wrong answers that the model was surest of. Some may be wrong labels."
        yield section(
            "Confident mistakes",
            about,
            table(("Text", "Label", "Answer", "Confidence"), rows, stacks=True),
        )
    if attacks := list(_attacks(scores)):
        about = (
            "The attacks are meant to keep the label true. Each example is a row whose answer was "
            "turned, with the changed words marked."
        )
        columns = (
            "Attack",
            "Rows",
            METRIC_NAMES.get(scores["metric"], scores["metric"].capitalize()),
            "Attacked examples",
        )
        yield section("Attacks", about, table(columns, attacks, stacks=True))


def figure(scores: Scores, prefix: str = "", metric: str | None = None) -> Markup | str:
    value = scores.get(prefix + (metric or scores["metric"]))
    return "-" if value is None else estimate(value, scores.get(f"{prefix}interval"))


def score_cells(scores: Scores) -> list[object]:
    """Clean and attacked, each with its number of rows."""
    faced = scores.get("suite_rows", scores["rows"])
    return [
        counted(tag("b", figure(scores)), scores["rows"]),
        counted(figure(scores, "robust_"), faced) if faced else "-",
    ]


def probes(scores: Scores) -> Markup:
    targets = {name: scores[name] for name in ("domain", "label") if name in scores}
    columns = [
        f"{name.title()} (chance {own['head']['chance']:.2f})" for name, own in targets.items()
    ]
    parts = next(iter(targets.values()))
    rows = [
        (
            FEATURES[key],
            *("{linear:.2f} / {mlp:.2f}".format(**own[key]) for own in targets.values()),
        )
        for key in parts
    ]
    about = (
        "The balanced accuracy of a fresh linear model / MLP on each set of features, over "
        f"{scores['rows']:,} rows."
    )
    return section(
        "Probes", f"{about} {DI_AND_DS * ('invariant' in parts)}", table(("From", *columns), rows)
    )


def _labels(scores: Scores) -> Markup:
    def rate(own: Scores, name: str, rows: int) -> Markup | str:
        if own[name] is None:
            return "-"
        return counted(estimate(own[name], own[f"{name}_interval"]), rows)

    classes = scores["classes"]
    ranked = sorted(
        classes, key=lambda label: (classes[label]["recall"] is None, classes[label]["recall"])
    )
    numbered = "confusion" in scores and len(ranked) > _MOST_LABELS_IN_A_MATRIX
    rows = [
        (
            [tag("span", f"{place}.\u00a0", class_="place") if numbered else None, named(label)],
            rate(own, "precision", own["predicted"]),
            rate(own, "recall", own["rows"]),
            rate(own, "robust_recall", own["attacked_rows"]),
        )
        for place, label in enumerate(ranked, 1)
        for own in [classes[label]]
    ]
    about = (
        "Precision is the share of the rows given a label that have it. Recall is the share of a "
        "label's rows that are found. The weakest label comes first."
    )
    matrix = _confusion(scores["confusion"], ranked) if "confusion" in scores else None
    return section(
        "Labels",
        about,
        long_table(("Label", "Precision", "Recall", "Recall, attacked"), rows),
        matrix,
    )


def _confusion(cells: Sequence[Sequence[Any]], labels: list[str]) -> Markup:
    counts = Counter({(truth, said): rows for truth, said, rows in cells})
    totals = {truth: sum(counts[truth, said] for said in labels) or 1 for truth in labels}
    shares = [[counts[truth, said] / totals[truth] for said in labels] for truth in labels]
    if len(labels) <= _MOST_LABELS_IN_A_MATRIX:
        rows = [
            [
                named(truth),
                *(
                    tag(
                        "span",
                        f"{counts[truth, said]:,}",
                        class_="cell",
                        style=f"background:rgb(0 114 178/{share * 0.55:.2f})",
                    )
                    for said, share in zip(labels, own, strict=True)
                ),
            ]
            for truth, own in zip(labels, shares, strict=True)
        ]
        return join(
            [
                tag("h3", "Confusion matrix"),
                table(["Label \u2193, answer \u2192", *map(named, labels)], rows),
            ]
        )
    mistaken = [
        (named(truth), named(said), f"{rows:,}")
        for (truth, said), rows in counts.most_common()
        if truth != said
    ][:_MOST_CONFUSIONS]
    picture = heat_map(
        "Each label's share of answers", shares, "answer", "label, by its number above"
    )
    commonest = table(("Label", "Taken for", "Rows"), mistaken) if mistaken else None
    return join([tag("h3", "Confusion matrix"), side_by_side(picture, commonest)])


def _calibration(own: Scores) -> Markup:
    total = sum(part["rows"] for part in own["bins"])
    points = [
        Point(part["confidence"], part["accuracy"], f"{part['rows']:,}", 5) for part in own["bins"]
    ]
    about = (
        f"Over {total:,} answers, the model's probability differs from how often it is right by "
        f"{100 * own['error']:.1f} percentage points on average. Dots below the line are "
        "overconfident. Each is marked with its number of answers."
    )
    if "temperature" in own:
        about += (
            f" Dividing the logits by a temperature of {own['temperature']:.2f} would leave "
            f"{100 * own['error_with_temperature']:.1f} points, cross-validated on these rows."
        )
    return section(
        "Calibration",
        about,
        side_by_side(
            chart("Reliability", {"": points}, "probability", "share right", diagonal=True)
        ),
    )


def _attacks(scores: Scores) -> Iterator[tuple[object, ...]]:
    faced, pgd = scores.get("suite_rows", scores["rows"]), scores.get("embedding_pgd") or {}
    for name, own in scores.get("attacks", {}).items():
        flips = own.get("flipped", [f for f in scores["flipped"] if f["attack"] == name])
        title = [_ATTACKS.get(name, name), " ", tag("small", name)]
        # An earlier release kept a few examples of the whole suite, not some of each attack.
        examples = _examples(flips) if flips or "flipped" in own else ""
        yield title, f"{faced:,}", figure(own, metric=scores["metric"]), examples
    others = {f"TextAttack's {name}": own for name, own in scores.get("textattack", {}).items()}
    if search := scores.get("typo_search"):
        others = {f"A search for up to {search['edits']} typos": search} | others
    exact = "" if scores["metric"] == "accuracy" else " (rows wholly right)"
    for name, own in others.items():
        yield (
            name + exact,
            f"{own['rows']:,}",
            figure(own, metric="accuracy"),
            _examples(own["flipped"][:2]),
        )
    for radius, own in pgd.get("radii", {}).items():
        yield (
            f"PGD on the embeddings, at {float(radius):.0%}{exact}",
            f"{pgd['rows']:,}",
            figure(own, metric="accuracy"),
            "",
        )


def _examples(flips: Sequence[Mapping[str, Any]]) -> list[Markup]:
    if not flips:
        return [tag("p", "It turned no row.", class_="text none")]
    return [
        tag(
            "p",
            _marked(own["text"], own["attacked"]),
            " ",
            tag(
                "small",
                f"{_said(own.get('was', own.get('label')))} \u2192 {_said(own['predicted'])}",
                class_="turn",
            ),
            class_="text",
        )
        for own in flips
    ]


def _said(answer: object) -> str:
    text = (
        f"{answer:.3g}"
        if isinstance(answer, float)
        else ", ".join(map(str, answer))
        if isinstance(answer, list)
        else str(answer)
    )
    return text[:200] or "none"


def _marked(before: str, after: str) -> Markup:
    old, new = (re.findall(r"\S+\s*", text) for text in (before, after))
    words = [word.strip() for word in old], [word.strip() for word in new]
    changes = difflib.SequenceMatcher(None, *words, autojunk=False)
    pieces = [(kind, "".join(new[start:end])) for kind, _, _, start, end in changes.get_opcodes()]
    return join(
        text if kind == "equal" else [tag("mark", text.rstrip()), " "]
        for kind, text in pieces
        if text
    )
