"""The sections on one set of rows: its labels, calibration, mistakes and attacks."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from arpo.evaluation import before_suite
from arpo.report._charts import heat_map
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
from arpo.report._labels import rare_labels
from arpo.report._probabilities import calibration_section, rare_label_section
from arpo.report._verdict import METRIC_NAMES, Scores

_MOST_LABELS_IN_A_MATRIX, _MOST_CONFUSIONS = 10, 8
FEATURES = {"invariant": "DI", "specific": "DS", "head": "The backbone's state"}
DI_AND_DS = (
    "DI is the domain-invariant part of the features, which should tell the label and not the "
    "domain. DS is the domain-specific part, which should tell the domain."
)
ARROW = "An arrow starts at the clean figure of the very rows that were attacked."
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
    if rare_labels(scores):
        yield rare_label_section(scores)
    if scores.get("calibration"):
        yield calibration_section(scores)
    if mistakes := scores.get("mistakes"):
        rows = [
            (
                tag("span", mistake["text"], class_="text"),
                named(_said(mistake["label"])),
                named(_said(mistake["predicted"])),
                f"{mistake['probability']:.2f}",
            )
            for mistake in mistakes
        ]
        about = "The wrong answers that the model was surest of. Some may be wrong labels."
        yield section(
            "Confident mistakes",
            about,
            table(("Text", "Label", "Answer", "Confidence"), rows, stacks=True),
        )
    if attacks := list(_attacks(scores)):
        about = (
            f"The metric is {METRIC_NAMES.get(scores['metric'], scores['metric'])}, of the same "
            "rows clean and attacked. The attacks are meant to keep the label true. Each example "
            "is a row whose answer was turned, with the changed words marked."
        )
        columns = "Attack", "Rows", "Clean", "Attacked", "Attacked examples"
        yield section("Attacks", about, table(columns, attacks, stacks=True))


def figure(scores: Scores, prefix: str = "", metric: str | None = None) -> Markup | str:
    value = scores.get(prefix + (metric or scores["metric"]))
    return "-" if value is None else estimate(value, scores.get(f"{prefix}interval"))


def is_sampled(scores: Scores) -> bool:
    """Whether only some rows were attacked, and their clean figures are known."""
    return "before_attack" in scores and scores.get("suite_rows", scores["rows"]) < scores["rows"]


def score_cells(scores: Scores) -> list[object]:
    """Clean and attacked, each with its number of rows."""
    clean = counted(tag("b", figure(scores)), scores["rows"])
    faced = scores.get("suite_rows", scores["rows"])
    if not faced:
        return [clean, "-"]
    before = scores.get("before_attack", {}) if faced < scores["rows"] else {}
    return [clean, _from_clean(figure(scores, "robust_"), before.get(scores["metric"]), faced)]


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
    def rate(figures: Scores, name: str) -> Markup:
        return estimate(figures[name], figures[f"{name}_interval"])

    def cells(figures: Scores) -> list[object]:
        given = figures["predicted"]
        rows = figures["rows"]
        faced = figures["attacked_rows"]
        before = figures.get("recall_before_attack") if faced < rows else None
        return [
            counted(rate(figures, "precision"), given) if given else "-",
            counted(rate(figures, "recall"), rows) if rows else "-",
            _from_clean(rate(figures, "robust_recall"), before, faced) if faced else "-",
        ]

    classes = scores["classes"]
    ranked = sorted(
        classes, key=lambda label: (classes[label]["recall"] is None, classes[label]["recall"])
    )
    numbered = "confusion" in scores and len(ranked) > _MOST_LABELS_IN_A_MATRIX
    rows = [
        (
            [tag("span", f"{place}.\u00a0", class_="place") if numbered else None, named(label)],
            *cells(classes[label]),
        )
        for place, label in enumerate(ranked, 1)
    ]
    about = (
        "Precision is the share of the rows given a label that have it. Recall is the share of a "
        "label's rows that are found. The weakest label comes first."
    )
    if is_sampled(scores):
        about += f" {ARROW}"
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


def _attacks(scores: Scores) -> Iterator[tuple[object, ...]]:
    metric = scores["metric"]
    faced = scores.get("suite_rows", scores["rows"])
    before = _before(before_suite(scores), metric)
    for name, result in scores.get("attacks", {}).items():
        # An earlier release kept a few examples of the whole suite, not some of each attack.
        flips = result.get("flipped", [f for f in scores["flipped"] if f["attack"] == name])
        examples = _examples(flips) if flips or "flipped" in result else ""
        title = [_ATTACKS.get(name, name), " ", tag("small", name)]
        yield title, f"{faced:,}", before, figure(result, metric=metric), examples
    others = {}
    if search := scores.get("typo_search"):
        others[f"A search for up to {search['edits']} typos"] = search
    for name, result in scores.get("textattack", {}).items():
        others[f"TextAttack's {name}"] = result
    exact = "" if metric == "accuracy" else " (rows wholly right)"
    for name, result in others.items():
        yield (
            name + exact,
            f"{result['rows']:,}",
            _before(result.get("before_attack"), "accuracy"),
            figure(result, metric="accuracy"),
            _examples(result["flipped"][:2]),
        )
    pgd = scores.get("embedding_pgd") or {}
    for radius, result in pgd.get("radii", {}).items():
        yield (
            f"PGD on the embeddings, at {float(radius):.0%}{exact}",
            f"{pgd['rows']:,}",
            _before(pgd.get("before_attack"), "accuracy"),
            figure(result, metric="accuracy"),
            "",
        )


def _before(scores: Scores | None, metric: str) -> str:
    return f"{scores[metric]:.3f}" if scores else "-"


def _from_clean(attacked: object, before: float | None, rows: int) -> Markup:
    """A sample's figure under attack, after that of the same rows before it."""
    arrow = None if before is None else tag("span", f"{before:.3f}\u00a0\u2192 ", class_="before")
    return counted([arrow, attacked], rows)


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
