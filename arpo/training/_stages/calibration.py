"""The stage that makes probabilities mean what they say, and places the decision."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from arpo.data import Corpus
from arpo.errors import ConfigError, ReliabilityWarning, notify, require, unknown
from arpo.evaluation import Predictor, fit_temperature
from arpo.heads import (
    Cut,
    Rows,
    best_cut,
    checked_scaling,
    class_thresholds,
    multi_label_thresholds,
)
from arpo.training._arguments import TrainingArguments
from arpo.training._held_out import HeldOut
from arpo.training._prior import source_shares, store_fact
from arpo.training._readouts import rescale, shares_of
from arpo.training._stage import Records, Stage, StageContext

_FEWEST_ROWS = 5  # of a label, for its threshold to be moved


class Calibration(Stage):
    """Fits a temperature and each label's offset to held-out rows, and then any thresholds.

    The first two are applied to a closed-form head, if they lower the log loss under
    cross-validation. For any other head the temperature is only reported. A head that was
    self-trained in a new domain is left as it is. Multi-label text always gets thresholds.

    Args:
        threshold: Moves the decision: "f1" to the best F1, or "precision:0.9" to the most rows that
            can be found at that precision. None gives the likeliest label.
        threshold_labels: The labels that it is for. By default they are the rarest, and any with
            under half of an even share. For multi-label text they are all.

    Example:
        >>> stages = [ClosedFormHead(), Calibration(threshold="f1")]
        >>> trainer = Trainer(model, corpus, TrainingArguments(steps=0), stages=stages)
        >>> trainer.train()
        >>> list(trainer.stage_records["main"]["calibration"]["thresholds"])
        ['Bad', 'Good']
    """

    name = "calibration"

    def __init__(
        self, *, threshold: str | None = None, threshold_labels: Sequence[str] = ()
    ) -> None:
        if isinstance(threshold_labels, str):
            threshold_labels = [threshold_labels]
        require(
            threshold is not None or not threshold_labels,
            "head.threshold_labels needs head.threshold, such as f1.",
        )
        self.threshold = threshold
        self.threshold_labels = [str(label) for label in threshold_labels]
        self._precision = _stated_precision(threshold)

    def setup(self, context: StageContext) -> None:
        known = {label for corpus in context.corpora.values() for label in corpus.labels}
        if self.threshold and not known:
            raise ConfigError("head.threshold is for a task that has labels.")
        if self.threshold and any(corpus.is_zero_shot for corpus in context.corpora.values()):
            raise ConfigError("head.threshold needs labelled rows. Pass a source.")
        for label in self.threshold_labels:
            if label not in known:
                raise ConfigError(f"head.threshold_labels: {unknown('label', label, known)}")

    def after_tuning(self, context: StageContext) -> Records:
        records = {}
        for task, corpus in context.corpora.items():
            if not corpus.labels or corpus.is_zero_shot:
                continue
            adapted = context.stage_records[task].get("self_training", {})
            is_for_new_domain = adapted.get("used") and adapted["new_domain"]
            record = self.calibrate(
                context.predictor(task),
                task,
                corpus,
                context.args,
                functools.partial(context.held_out, task),
                rescales=not is_for_new_domain,
            )
            self._notify_of_shortfalls(record)
            if record:
                records[task] = record
        return records

    def calibrate(
        self,
        predictor: Predictor,
        task: str,
        corpus: Corpus,
        args: TrainingArguments,
        held_out: Callable[[], HeldOut],
        *,
        rescales: bool = True,
    ) -> dict[str, Any]:
        """Calibrates one task of any model, such as a run's baseline, and returns the record.

        `held_out` scores the model as it is when it is called.
        """
        record = {}
        if rescales:
            record = _calibrate(predictor, held_out(), args)
        if self.threshold is not None or not corpus.has_classes:
            record |= self._place_thresholds(predictor, task, held_out().pooled, corpus, args)
        return record

    def _place_thresholds(
        self, predictor: Predictor, task: str, rows: Rows, corpus: Corpus, args: TrainingArguments
    ) -> dict[str, Any]:
        """Sets the task's thresholds by held-out `rows`, and returns what the stage records."""
        labels = corpus.labels
        named = [labels.index(label) for label in self.threshold_labels if label in labels]
        is_wanted = self.threshold is not None and bool(named or not self.threshold_labels)
        cuts: dict[int, Cut] = {}
        if rows.has_classes:
            shares = shares_of(predictor)
            if not is_wanted or shares is None:
                return {}
            of_source = torch.tensor(source_shares(corpus), dtype=torch.float64)
            # With no prior the logits assume even shares, which the rows to come will not have.
            expected = shares if args.wants_prior else of_source
            wanted = named if named else _rare(expected.minimum(of_source))
            moved = _with_enough_rows(wanted, rows.labels.bincount(minlength=len(labels)))
            if not moved:
                return {"too_few_rows": [labels[label] for label in wanted]}
            logits = rows.features + shares.log()
            weights = rows.weights_at(expected)
            thresholds, cuts = class_thresholds(
                logits, rows.labels, weights, moved, self._precision
            )
        else:
            thresholds = multi_label_thresholds(rows.features.sigmoid(), rows.targets, rows.counts)
            wanted = []
            if is_wanted:
                wanted = named if named else list(range(len(labels)))
            for label in _with_enough_rows(wanted, rows.targets.sum(0)):
                scores = rows.features[:, label]
                cuts[label] = best_cut(
                    scores, rows.targets[:, label], rows.weights, self._precision
                )
                thresholds[label] = float(torch.tensor(cuts[label].value).double().sigmoid())
        store_fact(predictor.model, task, "thresholds", thresholds)

        record: dict[str, Any] = {"thresholds": dict(zip(labels, thresholds, strict=True))}
        if len(cuts) < len(wanted):
            record["too_few_rows"] = [labels[label] for label in wanted if label not in cuts]
        if cuts:
            record["operating_points"] = {
                labels[label]: {
                    "precision": round(cut.precision, 4),
                    "recall": round(cut.recall, 4),
                }
                for label, cut in cuts.items()
            }
        return record

    def _notify_of_shortfalls(self, record: dict[str, Any]) -> None:
        if "too_few_rows" in record:
            notify(
                f"head.threshold is not applied to {record['too_few_rows']}: it takes "
                f"{_FEWEST_ROWS} held-out rows of a label.",
                ReliabilityWarning,
            )
        for label, point in record.get("operating_points", {}).items():
            if self._precision is not None and point["precision"] < self._precision:
                notify(
                    f"No threshold gives {label!r} a precision of {self._precision:g} on the "
                    f"held-out rows. The most precise gives {point['precision']:.2f}, and is used.",
                    ReliabilityWarning,
                )


def _calibrate(predictor: Predictor, held_out: HeldOut, args: TrainingArguments) -> dict[str, Any]:
    """Rescales the predictor's closed-form head, and returns what the stage records of that."""
    readout = predictor.model.readout(predictor.head)
    shares = shares_of(predictor)
    log_shares = torch.zeros(()) if shares is None else shares.log()
    lacks_shares = shares is None and held_out.validation.has_classes
    if readout is None or lacks_shares or not args.wants_prior:
        # A temperature alone changes no label's rank, and so needs no check.
        rows = held_out.validation
        temperature = fit_temperature(
            rows.features + log_shares, rows.targets, rows.effective_counts
        )
        if readout is not None:
            rescale(readout, 1 / temperature, torch.zeros(()))
        applied = readout is not None
        return {"rows": len(rows), "temperature": round(temperature, 3), "applied": applied}

    rows = held_out.of_this_model
    scaling = checked_scaling(rows, shares)
    if scaling is None:
        reason = "it would not lower the log loss"
        return {"rows": len(rows), "temperature": 1.0, "applied": False, "reason": reason}
    factor = float(scaling.factor)
    # The factor is for the evidence, and must leave the prior as it is.
    rescale(readout, factor, scaling.offsets + (1 - factor) * log_shares)
    return {"rows": len(rows), "temperature": round(1 / factor, 3), "applied": True}


def _stated_precision(threshold: str | None) -> float | None:
    if threshold in (None, "f1"):
        return None
    kind, _, number = str(threshold).partition(":")
    try:
        precision = float(number)
    except ValueError:
        precision = 0.0
    if kind != "precision" or not 0 < precision <= 1:
        raise ConfigError(
            f"head.threshold must be f1, or such as precision:0.9. Got {threshold!r}."
        )
    return precision


def _rare(shares: torch.Tensor) -> list[int]:
    rare = (shares < 0.5 / len(shares)).nonzero()[:, 0].tolist()
    # Of two labels with even shares, the last is more often the one that is looked for.
    rarest = len(shares) - 1 - int(shares.flip(0).argmin())
    return rare if rare else [rarest]


def _with_enough_rows(labels: Sequence[int], counts: torch.Tensor) -> list[int]:
    return [label for label in labels if counts[label] >= _FEWEST_ROWS]
