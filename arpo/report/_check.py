"""The verdict and the page of `arpo check`."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from markupsafe import Markup

from arpo.report._templates import render

Check = Mapping[str, Any]

_SMALLEST_PVALUE = 0.001
_FEW_TRAINING_ROWS = 100
_NOTABLE_CHANGE = 0.05  # of a label's share
_LABELS_NAMED = 2
_LARGE_EFFECT = 0.3


class Share(NamedTuple):
    label: str
    now: float
    in_training: float

    @property
    def change(self) -> float:
        return self.now - self.in_training


def sections(check: Check) -> Iterator[Markup]:
    yield render("shared/verdict.html", lines=check_verdict(check))
    yield render("check/figures.html", check=check, pvalue=_pvalue(check))
    if check["novel_rows"]:
        yield render("check/novel_rows.html", rows=check["novel_rows"])
    yield render("check/shares.html", shares=_shares(check))


def check_verdict(check: Check) -> list[str]:
    """Returns a few sentences: whether the rows have drifted, how, and what that may cost."""
    test = f"p {_pvalue(check)}, effect size {check['effect_size']:.2f}"
    rows = f"{check['rows']:,} rows"
    low, high = check["interval"]
    accuracy = f"Expect an accuracy of {check['expected_accuracy']:.0%} ({low:.0%} to {high:.0%})."
    if not check["drifted"]:
        lines = [f"No drift found in {rows} ({test}).", accuracy]
        if check["training_rows"] < _FEW_TRAINING_ROWS:
            lines.append(f"With {check['training_rows']} training rows, only a large drift shows.")
        return lines

    lines = [
        f"Warning: the {rows} have drifted from the training rows ({test}).",
        f"{check['novel_share']:.0%} are new in kind, where {check['usual_novel_share']:.0%} "
        "would be usual.",
    ]
    for share in _shares(check)[:_LABELS_NAMED]:
        if abs(share.change) >= _NOTABLE_CHANGE:
            lines.append(
                f"{share.label!r} seems to be {share.now:.0%} of them, and was "
                f"{share.in_training:.0%} in training."
            )
    if check["effect_size"] >= _LARGE_EFFECT:
        accuracy += " So far from the training rows, only labels can tell: try --label-next 50."
    return [*lines, accuracy]


def _pvalue(check: Check) -> str:
    pvalue = check["drift_pvalue"]
    return f"< {_SMALLEST_PVALUE}" if pvalue < _SMALLEST_PVALUE else f"= {pvalue:.3f}"


def _shares(check: Check) -> list[Share]:
    """The label whose share has changed most comes first."""
    shares = [
        Share(label, share, check["training_shares"][label])
        for label, share in check["label_shares"].items()
    ]
    return sorted(shares, key=lambda share: -abs(share.change))
