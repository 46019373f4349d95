"""Each task's usual figure."""

import math
import re
import statistics
import string
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from fractions import Fraction

_NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:\d+/0*[1-9]\d*(?!\.?\d)|\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|\.\d+)"
)
_ARTICLE = re.compile(r"(?<![-+*/^=<>])\b(a|an|the)\b(?![-+*/^=<>])")
# An operator between spaces, where a number or a variable stands on each side of it.
_SPACED = re.compile(r"(\d|\b[a-z]|\)) ?([-+*/^=<>]) ?(?=\d|[a-z]\b|\()")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_PUNCTUATION = re.compile(
    rf"""(  # these change the value, and are kept
        [+^=<>]
      | (?<=\d)[.,:](?=\d) | (?<![\w.])\.(?=\d)
      | (?<=[\w)])[*/](?=[\w(])
      | (?<!\w)-(?=[$.]?\d|[a-z]\b|\() | (?:(?<=[\d)])|(?<=\b[a-z]))-(?=\d|[a-z]\b|\()
      | (?<=[\w*/^-])\( | \)(?=[\w*/^(])
    ) | [{re.escape(string.punctuation)}]""",
    re.VERBOSE,
)
_FINAL = "####"


def f1_and_matthews(
    truth: Sequence[Hashable], predicted: Sequence[Hashable]
) -> tuple[float, float]:
    """F1 is the mean over the labels, so that none has to be called the positive one."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    with warnings.catch_warnings(action="ignore"):  # of labels that were never predicted
        f1 = f1_score(truth, predicted, average="macro")
        return float(f1), float(matthews_corrcoef(truth, predicted))


def pearson(a: Sequence[float], b: Sequence[float]) -> float:
    """0 where either is constant."""
    return statistics.correlation(a, b) if len(set(a)) > 1 and len(set(b)) > 1 else 0.0


def spearman(a: Sequence[float], b: Sequence[float]) -> float:
    from scipy.stats import rankdata

    return pearson(rankdata(a).tolist(), rankdata(b).tolist())


def _words(text: str) -> list[str]:
    """SQuAD's normal form: no case, punctuation or articles. Maths keeps its signs."""
    text = _SPACED.sub(r"\1\2", _THOUSANDS.sub("", text.lower().replace("\u2212", "-")))
    return _ARTICLE.sub(" ", _PUNCTUATION.sub(r"\1", text)).split()


def exact_match(prediction: str, answer: str) -> bool:
    return _words(prediction) == _words(answer)


def token_f1(prediction: str, answer: str) -> float:
    said, right = Counter(_words(prediction)), Counter(_words(answer))
    total = said.total() + right.total()
    return 2 * (said & right).total() / total if total else 1.0


def final_answer_match(prediction: str, answer: str) -> bool:
    """Compares what follows "####" in each, or all of it without that mark.

    Where the answer is a number, it is compared by value with the first number after the
    prediction's mark, or else its last number.
    """
    prediction, answer = (text.replace("\u2212", "-") for text in (prediction, answer))
    wanted = answer.rpartition(_FINAL)[2].strip()
    _, marked, after = prediction.partition(_FINAL)
    if not _NUMBER.fullmatch(wanted):
        said = after if marked else prediction
        return exact_match(said, wanted) if _words(wanted) else said.strip() == wanted
    numbers = _NUMBER.findall(after)[:1] if marked else _NUMBER.findall(prediction)[-1:]
    return any(_value(number) == _value(wanted) for number in numbers)


def _value(number: str) -> Fraction:
    top, _, bottom = number.replace(",", "").replace("$", "").partition("/")
    return Fraction(Decimal(top)) / Fraction(Decimal(bottom or 1))


def pass_at(k: int, samples: int, passed: int) -> float:
    """The chance that k of the samples, drawn at random, include one that passed."""
    return 1 - math.comb(samples - passed, k) / math.comb(samples, k)
