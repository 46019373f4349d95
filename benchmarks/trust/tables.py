"""Each function takes one `Fitted` setting, and returns its row of a table, or None."""

import warnings

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

from arpo.heads import HeadRecipe, Rows
from arpo.trust import Decider, Novelty, Suspects, Traffic, answered_labels
from arpo.trust._drift import drift_test
from arpo.types import Example
from benchmarks.trust.fitted import NEW_DOMAINS

_PENALTIES = (0.003, 0.03, 0.3)  # scikit-learn's C
_LEVEL = 0.05


def deciding(fitted):
    """The share that is answered, and in brackets its accuracy."""
    if fitted.name in NEW_DOMAINS:
        return None
    is_right = _is_right(fitted)
    rival = None if fitted.name == "multi_label" else _logistic_regression(fitted)
    row = {}
    for accuracy in (0.8, 0.9, 0.95):
        with warnings.catch_warnings(action="ignore"):
            decide = Decider(fitted.task, fitted.limits, accuracy)
        decisions = decide(fitted["test/logits"], fitted["test/features"])
        is_answered = torch.tensor([decision.passed_on is None for decision in decisions])
        row[f"At {accuracy:.0%}"] = _answered(is_answered, is_right)
        row[f"Best for LR, {accuracy:.0%}"] = _best_share(*rival, accuracy) if rival else "-"
    row["LR above 0.95"] = _answered(rival[0] >= 0.95, rival[1]) if rival else "-"
    return row


def novelty(fitted):
    """AUROC against the test rows."""
    if fitted.name in NEW_DOMAINS:
        return None
    row = {}
    for part in ("foreign", "out_of_scope"):
        for score in ("novelty", "confidence"):
            row[f"{part}, by {score}"] = "-"
        if f"{part}/features" in fitted.tensors:
            features = torch.cat([fitted["test/features"], fitted[f"{part}/features"]])
            logits = torch.cat([fitted["test/logits"], fitted[f"{part}/logits"]])
            is_new = torch.arange(len(logits)) >= len(fitted["test/logits"])
            confidences = fitted.task.probabilities(logits).amax(1)
            scores = {"novelty": fitted.limits.novelty(features), "confidence": -confidences}
            for score, values in scores.items():
                row[f"{part}, by {score}"] = f"{roc_auc_score(is_new, values):.3f}"
    return row


def drift(fitted, draws=100):
    """How often the test gives an alarm, in percent, on 400 rows."""
    if fitted.name in NEW_DOMAINS:
        return None
    generator = torch.Generator().manual_seed(0)

    def drawn(rows, count):
        return rows[torch.randperm(len(rows), generator=generator)[:count]]

    def alarms(statistics, features):
        return drift_test(statistics, statistics.whiten(features)).pvalue < _LEVEL

    # One run has one set of training rows. To draw those afresh too, the model must be untuned.
    pooled = torch.cat([fitted["source/frozen"], fitted["test/frozen"]])
    classes = torch.cat([fitted["source/labels"], fitted["test/labels"]]).int().argmax(1)
    false_alarms = []
    for _ in range(draws):
        order = drawn(torch.arange(len(pooled)), len(fitted["source/frozen"]) + 400)
        statistics, _ = Novelty.fit(pooled[order[400:]], classes[order[400:]])
        false_alarms.append(alarms(statistics, pooled[order[:400]]))

    statistics = fitted.limits.novelty
    test = fitted["test/features"]
    row = {
        "Shuffled": false_alarms,
        "Test rows": [alarms(statistics, drawn(test, 400)) for _ in range(draws)],
    }
    for part in ("foreign", "out_of_scope"):
        new = fitted.tensors.get(f"{part}/features")
        row[f"10% {part}"] = []
        for _ in range(0 if new is None else draws):
            mixed = torch.cat([drawn(test, 360), drawn(new, 40)])
            row[f"10% {part}"].append(alarms(statistics, mixed))
    return {name: f"{100 * np.mean(found):.0f}" if found else "-" for name, found in row.items()}


def expected_accuracy(fitted):
    traffic = Traffic(fitted.task, fitted.limits, _LEVEL)
    logits = fitted["test/logits"]
    traffic.add([Example("")] * len(logits), logits, fitted["test/features"])
    summary = traffic.summary()
    accuracy = float(_is_right(fitted).double().mean())
    low, high = summary["interval"]
    return {
        "Effect size": f"{summary['effect_size']:.2f}",
        "Accuracy": f"{100 * accuracy:.1f}",
        "Expected": f"{100 * summary['expected_accuracy']:.1f}",
        "Interval": f"{100 * low:.0f} to {100 * high:.0f}",
        "Error": f"{100 * abs(summary['expected_accuracy'] - accuracy):.1f}",
        "Error of the held-out score": f"{100 * abs(summary['held_out_accuracy'] - accuracy):.1f}",
    }


def label_next(fitted, draws=10):
    """The balanced accuracy of a head that is fitted again, with the rows as a second domain.

    The rows are chosen from one half of the test rows, and the other half is scored.
    """
    if fitted.name not in NEW_DOMAINS:
        return None
    scaler = StandardScaler().fit(fitted["source/features"])
    source, new = (_standard(scaler, fitted[f"{part}/features"]) for part in ("source", "test"))
    source_labels, labels = (_classes(fitted, part) for part in ("source", "test"))
    best_two = fitted["test/logits"].softmax(1).topk(2).values
    margins = best_two[:, 0] - best_two[:, 1]

    def accuracy(chosen, scored):
        targets = torch.cat([source_labels, labels[chosen]])
        domains = (torch.arange(len(targets)) >= len(source)).long()
        rows = Rows(
            torch.cat([source, new[chosen]]), targets, targets, domains, len(targets.unique())
        )
        head = HeadRecipe(penalty=3.0).fit(rows, targets.bincount().double() / len(targets))
        return balanced_accuracy_score(labels[scored], head.maps(new[scored]).argmax(1))

    def varied(candidates, seed):
        clusters = KMeans(50, n_init=1, random_state=seed).fit(new[candidates])
        return candidates[clusters.transform(new[candidates]).argmin(0)]

    scores = {}
    for seed in range(draws):
        pool, scored = torch.randperm(len(new), generator=torch.manual_seed(seed)).chunk(2)
        unsure = pool[margins[pool].argsort()]
        choices = {
            "None": pool[:0],
            "50 unsure": unsure[:50],
            "50 varied": varied(pool, seed),
            "50 unsure and varied": varied(unsure[:150], seed),
            "50 at random": pool[:50],
            "80 at random": pool[:80],
        }
        for name, chosen in choices.items():
            scores.setdefault(name, []).append(accuracy(chosen, scored))
    return {name: f"{100 * np.mean(values):.1f}" for name, values in scores.items()}


def wrong_labels(fitted, draws=3):
    """The percent of the swapped labels that are among as many rows as were swapped."""
    from cleanlab.rank import get_label_quality_scores

    if fitted.name in (*NEW_DOMAINS, "multi_label") or fitted.name.endswith("8shot"):
        return None
    features = _standard(StandardScaler().fit(fitted["source/frozen"]), fitted["source/frozen"])
    classes = len(fitted.task.labels)
    regression = LogisticRegression(C=_best_penalty(fitted) * features.shape[1], max_iter=200)
    found = {"arpo": [], "cleanlab": []}
    for seed in range(draws):
        generator = torch.Generator().manual_seed(seed)
        labels = _classes(fitted, "source")
        swapped = torch.randperm(len(labels), generator=generator)[: len(labels) // 20]
        steps = torch.randint(1, classes, swapped.shape, generator=generator)
        labels[swapped] = (labels[swapped] + steps) % classes

        shares = labels.bincount(minlength=classes).double() / len(labels)
        rows = Rows(features, labels, labels, torch.zeros_like(labels), classes)
        held_out = HeadRecipe().fit(rows, shares).out_of_fold
        logits = held_out.features + shares.log()
        suspects = Suspects.among(fitted.task, logits, held_out.targets)
        with warnings.catch_warnings(action="ignore"):
            probabilities = cross_val_predict(regression, features, labels, method="predict_proba")
        qualities = get_label_quality_scores(labels.numpy(), probabilities)
        ranked = {"arpo": held_out.positions[suspects.rows], "cleanlab": qualities.argsort()}
        for name, order in ranked.items():
            found[name].append(np.isin(swapped, order[: len(swapped)]).mean())
    return {name: f"{100 * np.mean(shares):.1f}" for name, shares in found.items()}


def _is_right(fitted):
    return (answered_labels(fitted.task, fitted["test/logits"]) == fitted["test/labels"]).all(1)


def _classes(fitted, part):
    return fitted[f"{part}/labels"].int().argmax(1)


def _standard(scaler, features):
    """On the scale of a `Readout`, where a row's mean length is 1."""
    return torch.from_numpy(scaler.transform(features)).double() / features.shape[1] ** 0.5


def _best_penalty(fitted):
    """Logistic regression's C, by the log loss of four folds of the source."""
    features = StandardScaler().fit_transform(fitted["source/frozen"])
    search = LogisticRegressionCV(Cs=_PENALTIES, cv=4, scoring="neg_log_loss", max_iter=200)
    with warnings.catch_warnings(action="ignore"):
        return float(np.ravel(search.fit(features, _classes(fitted, "source")).C_)[0])


def _logistic_regression(fitted):
    """Returns its confidence in each test row, and whether it is right."""
    scaler = StandardScaler().fit(fitted["source/frozen"])
    regression = LogisticRegression(C=_best_penalty(fitted), max_iter=200)
    regression.fit(scaler.transform(fitted["source/frozen"]), _classes(fitted, "source"))
    probabilities = regression.predict_proba(scaler.transform(fitted["test/frozen"]))
    confidences, answers = torch.from_numpy(probabilities).max(1)
    return confidences, answers == _classes(fitted, "test")


def _answered(is_answered, is_right):
    if not is_answered.any():
        return "0"
    accuracy = is_right[is_answered].double().mean()
    return f"{100 * is_answered.double().mean():.0f} ({100 * accuracy:.1f})"


def _best_share(confidences, is_right, accuracy):
    """The most that any cut-off answers at that accuracy. Finding it takes the test's labels."""
    counts = torch.arange(1, len(is_right) + 1)
    holds = is_right[confidences.argsort(descending=True)].cumsum(0) / counts >= accuracy
    return f"{100 * (counts * holds).max() / len(counts):.0f}"
